"""What a trainer publishes: weights now and then, and often a small refresh of the catalogue and the counts."""

import time
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, field

from liverecall.model.catalogue import CatalogueChanges
from liverecall.model.network import Network
from liverecall.model.search.blend import Blend
from liverecall.model.search.counts import CountsUpdate
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.search.index import SearchPlan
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
    calibrated_at: int = 0  # `events` then
    created: float = field(default_factory=time.time)

    @property
    def plan(self) -> SearchPlan:
        return SearchPlan(self.margin, self.probes, self.index_recall, self.eligible)


@dataclass
class Weights:
    network: Network
    log_popularity: Floats  # by item row, when the weights were made
    faiss_index: FaissIndex
    info: WeightsInfo
    queries: Floats  # [some, K, d] held-out users' interests, to calibrate an index with
    blend: Blend | None = None  # format 1 has none
    name: str = ""  # once stored
    store: str = ""


class Refresh(Struct):
    """What a version says beside its weights, catalogue and counts."""

    described_share: float = 0.0  # of clicks, that fall on items which their owner has described
    rules: dict[str, Any] = {}  # the trainer's list settings
    created: float = field(default_factory=time.time)


@dataclass
class Version:
    name: str
    weights: Weights
    refresh: Refresh
    # What its reader did not have yet. Items are named by their ids, so both fit any weights, and outlive a rollback.
    catalogue: list[CatalogueChanges]
    counts: list[CountsUpdate]
    segments: tuple[int, int] = (0, 0)  # how far in the store's two logs those go
