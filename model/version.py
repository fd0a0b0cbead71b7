"""What a trainer publishes: weights now and then, and a small refresh of popularity and new items often."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct, field

from liverecall.events.attributes import Attributes
from liverecall.model.network import Network
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.vocabulary import Floats


class WeightsInfo(Struct):
    """How a set of weights came about."""

    trained_until: int  # the event time up to which clicks were learned
    events: int  # clicks taken in since training began
    validation: dict[str, float] = {}
    index_recall: float | None = None  # the share of exact search's lists that the index finds
    margin: float = 1e9  # see Index.search
    probes: int = 16  # FAISS cells searched
    created: float = field(default_factory=time.time)


@dataclass
class Weights:
    network: Network
    log_popularity: Floats  # by item row, when the weights were made
    faiss_index: FaissIndex
    info: WeightsInfo
    name: str = ""  # once stored
    store: str = ""

    @cached_property
    def vectors(self) -> Floats:
        return item_vectors(self.network)

    @cached_property
    def names(self) -> np.ndarray:
        return np.array(self.network.vocabularies.items.names, dtype=object)


class Refresh(Struct):
    """Items are named by their ids, so a refresh fits any weights, and a rollback keeps it."""

    items: list[str]  # those most in demand, the most popular first
    log_popularity: list[float]
    changed: dict[str, Attributes]  # items that the serving weights do not know, or know with other attributes
    half_life: float
    created: float = field(default_factory=time.time)


@dataclass
class Version:
    name: str
    weights: Weights
    refresh: Refresh


def item_vectors(network: Network) -> Floats:
    return network.item_vectors(slice(None), network.vocabularies.item_tokens).numpy()
