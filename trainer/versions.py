"""Building a version from a learner, and publishing it. `train`, the trainer, replay and the demo all do it here."""

import logging
from itertools import islice

import numpy as np

from liverecall.errors import ModelStoreError
from liverecall.model.item_filter import ItemFilter
from liverecall.model.item_table import ItemTable
from liverecall.model.network import Network
from liverecall.model.search.calibration import calibrate
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.search.index import EXACT_UP_TO, HOT, Index, SearchPlan
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.model.version import Refresh, Version, Weights, WeightsInfo
from liverecall.trainer.learner import Learner
from liverecall.trainer.validation import ValidationResult, validate

log = logging.getLogger(__name__)

MAX_NEW_ITEMS = 16_384  # in a refresh; more than this wait for the next weights


def build_weights(learner: Learner, validated: tuple[Network, ValidationResult] | None = None) -> Weights:
    """Index a snapshot of the learner's network: the one that was `validated`, or else a new one."""
    network, validation = validated or (network := learner.snapshot(), validate(learner, network))
    with np.errstate(divide="ignore"):
        log_popularity = np.log(learner.shares()).astype(np.float32)
    table = ItemTable(network, learner.items.catalogue, ItemFilter(ListSettings()))
    large = len(network.vocabularies.items.rows) > EXACT_UP_TO
    faiss_index = FaissIndex.build(table.vectors, log_popularity, HOT) if large else FaissIndex.empty()
    info = WeightsInfo(learner.trained_until, learner.events, validation.figures(), learner.config.history.model_dump())
    weights = Weights(network, log_popularity, faiss_index, info, validation.queries)
    calibrate(index := Index(table, weights, _refresh(learner, weights), SearchPlan()), weights.queries)
    info.margin, info.probes, info.index_recall, info.eligible = index.plan
    return weights


def build_version(learner: Learner, weights: Weights, name: str = "") -> Version:
    """These weights under the present popularity, with what has changed in the catalogue since the last version."""
    return Version(name, weights, _refresh(learner, weights), learner.items.take_changes())


def publish(
    store: ModelStore, learner: Learner, new: Weights | None, held: Weights | None, lists: ListSettings
) -> Version | None:
    """Store a refresh, and `new` weights if there are some. `held` are those that served before."""
    if not (serving := new if new and not store.pinned else serving_weights(store, held or new)):
        return None
    version = build_version(learner, serving)
    version.refresh.rules = lists.model_dump()
    store.catalogue.append(version.catalogue, learner.items.catalogue)
    version.name = store.publish(new, version.refresh, learner.config.schedule.keep_weights).name
    return version


def serving_weights(store: ModelStore, held: Weights | None) -> Weights | None:
    """The weights that the store points to, which a rollback may have changed. `held` if they are damaged."""
    try:
        pointer = store.pointer()
        return store.weights_of(pointer, held) if pointer else None
    except ModelStoreError as error:
        log.error("%s", error)
        return held


def _refresh(learner: Learner, serving: Weights) -> Refresh:
    names, shares = learner.vocabularies.items.names, learner.shares()
    rows = np.argpartition(-shares, HOT)[:HOT] if len(shares) > HOT else np.arange(len(shares))
    rows = rows[shares[rows] > 0]
    rows = rows[np.argsort(-shares[rows], kind="stable")]
    clicks = learner.popularity.lasting(len(names))
    return Refresh(
        [names[row] for row in rows.tolist()],
        np.log(shares[rows]).round(4).tolist(),
        list(islice(reversed(learner.items.unknown_to(serving)), MAX_NEW_ITEMS)),
        learner.popularity.half_life,
        round(float(clicks @ learner.items.described[: len(names)] / max(clicks.sum(), 1e-300)), 6),
    )
