"""Settings for training and for the periodic trainer."""

from pydantic import Field

from liverecall.settings import Duration, Settings


class TrainingSettings(Settings):
    """Training"""

    epochs: int = Field(default=5, ge=1)
    """The most passes that `train` makes. It stops earlier when validation no longer improves."""
    budget: int = Field(default=2_400_000, ge=1)
    """The most examples that `train` goes through in all its passes. A longer log is learned from its newest."""
    batch_size: int = Field(default=256, ge=1)
    """Examples in a step."""
    negatives: int = Field(default=1024, ge=1)
    """Draws from the traffic of their time that a step's targets compete with."""
    negatives_power: float = Field(default=0.5, ge=0, le=1)
    """Those draws follow popularity to this power: 1 as traffic does, 0 uniformly."""
    learning_rate: float = Field(default=0.003, gt=0)
    """The tower's Adam rate."""
    embedding_rate: float = Field(default=0.15, gt=0)
    """The embeddings' Adagrad rate."""
    next_items: int = Field(default=1, ge=1, le=20)
    """How many following clicks each position learns to predict."""
    held_out: float = Field(default=0.02, ge=0, lt=1)
    """The share of users that is never trained on and validates new weights."""
    max_items: int = Field(default=2_000_000, ge=10)
    """The catalogue's size. Near it, the least popular items retire."""
    max_tokens: int = Field(default=200_000, ge=10)
    """The number of distinct attribute values. Near it, the least used retire."""
    max_users: int = Field(default=300_000, ge=10)
    """How many users' histories the trainer holds. Past it, it learns from a sample of users."""
    seed: int = 0
    """The seed of all randomness in training."""


class ScheduleSettings(Settings):
    """The trainer's schedule"""

    refresh_index_every: Duration = Field(default="1m")
    """How often popularity and new items are published."""
    retrain_every: Duration = Field(default="10m")
    """How often the weights learn from the new events."""
    min_examples: int = Field(default=200, ge=1)
    """A round with fewer new examples than this waits for more."""
    max_examples: int = Field(default=150_000, ge=1)
    """The most examples from one `retrain_every`. Past it, rounds learn from a sample of users, and stay short."""
    passes: int = Field(default=2, ge=1)
    """The most times that a round goes through its new examples."""
    keep_weights: int = Field(default=12, ge=2)
    """How many sets of weights stay in the store, and so how far a rollback reaches."""
