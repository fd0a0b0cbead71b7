"""Settings for the worker."""

from pydantic import Field

from liverecall.settings import Duration, Settings


class WorkerSettings(Settings):
    """The worker"""

    state_cache_mb: int = Field(default=128, ge=8)
    """Memory for RocksDB's block cache, indexes included."""
    threads: int = Field(default=1, ge=1)
    """Cores that torch and FAISS may use. More workers are the better use of more cores."""
    standbys: int = Field(default=1, ge=0)
    """How many other workers keep a copy of each partition's state."""
    session_timeout: Duration = Field(default="10s")
    """How long a silent worker keeps its partitions."""
