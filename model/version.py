"""What a trainer publishes: weights now and then, and a small refresh of popularity and new items often."""

import time
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, field

from liverecall.model.catalogue import CatalogueChanges
from liverecall.model.network import Network
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.vocabulary import Floats


class WeightsInfo(Struct):
    """How a set of weights came about."""

    trained_until: int  # the event time up to which clicks were learned
    events: int  # clicks taken in since training began
    validation: dict[str, float] = {}
    history: dict[str, Any] = {}  # the history settings that they were trained under
    # How their index was calibrated: see SearchPlan.
    index_recall: float | None = None
    margin: float = 1e9
    probes: int = 16
    eligible: int = 0
    created: float = field(default_factory=time.time)


@dataclass
class Weights:
    network: Network
    log_popularity: Floats  # by item row, when the weights were made
    faiss_index: FaissIndex
    info: WeightsInfo
    queries: Floats  # [some, K, d] held-out users' interests, to calibrate an index with
    name: str = ""  # once stored
    store: str = ""


class Refresh(Struct):
    """Items are named by their ids, so a refresh fits any weights, and a rollback keeps it."""

    items: list[str] = []  # those most in demand, the most popular first
    log_popularity: list[float] = []
    new_items: list[str] = []  # that the serving weights do not know
    half_life: float = 0.0
    described_share: float = 0.0  # of clicks, that fall on items which their owner has described
    rules: dict[str, Any] = {}  # the trainer's list settings
    created: float = field(default_factory=time.time)


@dataclass
class Version:
    name: str
    weights: Weights
    refresh: Refresh
    catalogue: list[CatalogueChanges]  # what its reader did not have yet
    catalogue_segment: int = 0  # how far in the store's catalogue that goes
