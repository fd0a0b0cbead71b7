"""Building a version from a learner, and publishing it. `train`, the trainer, replay and the demo all do it here."""

import logging

import numpy as np

from liverecall.errors import ModelStoreError
from liverecall.model.catalogue import CatalogueChanges
from liverecall.model.item_filter import ItemFilter
from liverecall.model.item_table import ItemTable
from liverecall.model.network import Network
from liverecall.model.search.calibration import calibrate, recheck
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.search.index import EXACT_UP_TO, HOT, Index, SearchPlan
from liverecall.model.search.topk import NOTHING
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.model.version import Refresh, Version, Weights, WeightsInfo
from liverecall.trainer.learner import Learner
from liverecall.trainer.validation import ValidationResult, validate

log = logging.getLogger(__name__)


def build_weights(
    learner: Learner, validated: tuple[Network, ValidationResult] | None = None, previous: Weights | None = None
) -> Weights:
    """Index a snapshot of the learner's network: the one that was `validated`, or else a new one.

    Weights that differ little from the `previous` ones keep their FAISS cells, and their plan if it still holds.
    """
    network, validation = validated or (network := learner.snapshot(), validate(learner, network))
    with np.errstate(divide="ignore"):
        log_popularity = np.log(learner.counter.shares()).astype(np.float32)
    table, queries = ItemTable(network, learner.items.catalogue, ItemFilter(ListSettings())), validation.queries
    info = WeightsInfo(learner.trained_until, learner.events, validation.figures(), learner.config.history.model_dump())
    close = previous if previous and previous.info.calibrated_at > 0.9 * learner.events else None
    faiss_index = FaissIndex.empty()
    if len(network.vocabularies.items.rows) > EXACT_UP_TO and len(queries):
        like = close.faiss_index if close else None
        faiss_index = FaissIndex.build(table.vectors, log_popularity, HOT, network.tower.normalised, like)
    index = Index(table, faiss_index, log_popularity.clip(NOTHING), _described_share(learner), SearchPlan())
    plan = recheck(close.info.plan, index, queries) if close else None
    info.margin, info.probes, info.index_recall, info.eligible = plan or calibrate(index, queries)
    info.calibrated_at = close.info.calibrated_at if close and plan else learner.events
    return Weights(network, log_popularity, faiss_index, info, queries, learner.blend.blend)


def build_version(learner: Learner, weights: Weights, name: str = "") -> Version:
    """These weights, with what has changed in the catalogue and the counts since the last version."""
    learner.counter.touch(learner.items.take_admitted())
    refresh = Refresh(_described_share(learner))
    version = Version(name, weights, refresh, learner.items.take_changes(), [learner.counter.take_update()])
    learner.blend_examples.follow(version)
    return version


def start_over(learner: Learner) -> None:
    """Make the next version whole, for a reader that has had none."""
    learner.counter.start_over()
    learner.items.unpublished |= dict.fromkeys(learner.items.catalogue.items)


def publish(
    store: ModelStore,
    learner: Learner,
    new: Weights | None,
    held: Weights | None,
    lists: ListSettings | None,
    read_until: float | None = None,
) -> Version | None:
    """Store a refresh, and `new` weights if there are some. `held` are those that served before.

    Without `lists`, the rules that an export follows stay as they are. A refresh is only as new as the clicks in it:
    those that had come by `read_until`, if more have come since.
    """
    if not (serving := new if new and not store.pinned else serving_weights(store, held or new)):
        return None
    version = build_version(learner, serving)
    version.refresh.rules = lists.model_dump() if lists else store.rules()
    version.refresh.created = read_until or version.refresh.created
    store_catalogue(store, learner, version.catalogue)
    if version.counts[0].whole:
        store.counts.start_over(version.counts)
    else:
        store.counts.append(version.counts, lambda: [learner.counter.counts.take()])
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


def store_catalogue(store: ModelStore, learner: Learner, changes: list[CatalogueChanges]) -> None:
    catalogue = learner.items.catalogue
    store.catalogue.append(changes, lambda: list(catalogue.changes(catalogue.items)))


def _described_share(learner: Learner) -> float:
    clicks = learner.counter.lasting()
    return round(float(clicks @ learner.items.described[: len(clicks)] / max(clicks.sum(), 1e-300)), 6)
