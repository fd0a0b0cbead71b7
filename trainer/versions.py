"""A learner's state, as the weights and refreshes that workers load."""

from itertools import islice

import numpy as np

from liverecall.model.item_filter import ItemFilter
from liverecall.model.network import Network
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.search.index import HOT, Index, agreement, nothing_seen
from liverecall.model.settings import ListSettings
from liverecall.model.version import Refresh, Weights, WeightsInfo, item_vectors
from liverecall.model.vocabulary import Floats
from liverecall.trainer.learner import Learner
from liverecall.trainer.validation import ValidationResult

MAX_CHANGED = 16_384  # more new items than this wait for the next weights
_RECALL_GOAL = 0.99
_LARGE, _LARGE_GOAL = 250_000, 0.98  # with more items than this, the last point of recall costs a third more search
_MARGINS = (-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 4.0, 1e9)
_PROBES = (1, 2, 4, 8, 16, 32, 64, 128)
_ENOUGH_QUERIES = 20


def make_refresh(learner: Learner) -> Refresh:
    vocabularies, shares = learner.vocabularies, learner.shares()
    rows = np.argpartition(-shares, HOT)[:HOT] if len(shares) > HOT else np.arange(len(shares))
    rows = rows[shares[rows] > 0]
    rows = rows[np.lexsort((rows, -shares[rows]))]
    items = [vocabularies.items.names[row] for row in rows.tolist()]
    changed = [*islice(reversed(learner.changed), MAX_CHANGED), *filter(learner.changed.__contains__, items)]
    described = {item: vocabularies.attributes[vocabularies.items.rows[item]] for item in changed}
    return Refresh(items, np.log(shares[rows]).round(4).tolist(), described, learner.popularity.half_life)


def make_weights(learner: Learner, network: Network, validation: ValidationResult) -> Weights:
    """Index a snapshot of the learner's network."""
    with np.errstate(divide="ignore"):
        log_popularity = np.log(learner.shares()).astype(np.float32)
    faiss_index = FaissIndex.build(item_vectors(network), log_popularity, HOT)
    info = WeightsInfo(learner.trained_until, learner.events, validation.figures())
    weights = Weights(network, log_popularity, faiss_index, info)
    refresh = make_refresh(learner)
    refresh.changed = {}
    _calibrate(Index(weights, refresh, ItemFilter(ListSettings())), validation.probes)
    return weights


def _calibrate(index: Index, queries: Floats) -> None:
    """Search as little as still finds nearly all of what exact search does, and record how much that is."""
    info, seen = index.weights.info, nothing_seen(len(queries))
    if not len(queries):
        return
    exact, goal = index.search_exactly(queries, seen, 50), _LARGE_GOAL if len(index.bias) > _LARGE else _RECALL_GOAL

    def recall() -> float:
        return agreement(index.search(queries, seen, 50), exact)

    if len(queries) >= _ENOUGH_QUERIES:
        for info.probes in _PROBES:
            if (reachable := recall()) >= goal + 0.005:
                break
        for info.margin in _MARGINS:
            if recall() >= min(goal, reachable - 0.002):
                break
    info.index_recall = recall()
