"""`liverecall train`: fit on files, publish a version, and leave a checkpoint for the trainer to go on from."""

from collections.abc import Iterable

from liverecall.errors import InputFileError, ModelStoreError
from liverecall.events.event import Event
from liverecall.events.files.descriptions import Descriptions
from liverecall.model.catalogue import Catalogue
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.model.version import Weights
from liverecall.settings import HOUR
from liverecall.trainer import checkpoint
from liverecall.trainer.fit import Progress, fit, no_progress, read
from liverecall.trainer.learner import Learner, TrainingConfig
from liverecall.trainer.versions import build_weights, publish


def train(
    store: ModelStore,
    config: TrainingConfig,
    batches: Iterable[list[Event]],
    total: int,
    items: Descriptions,
    users: Descriptions,
    progress: Progress = no_progress,
) -> Weights:
    with store.training():
        learner = Learner(config, catalogue=Catalogue(store.read_catalogue()[0]))
        learner.preload(items, users)
        read(learner, batches, total, progress)
        if not learner.events:
            raise InputFileError("the log has no event of a type that counts: see --count-types and --ignore-types")
        fit(learner, progress)
        learner.items.admit_described(learner.items.catalogue.items)
        if not learner.network.finite():
            raise ModelStoreError("training diverged, so nothing is published: lower --learning-rate")
        weights = build_weights(learner)
        # A log's last hours are seldom complete. There, the saved histories tell which clicks were taken in.
        checkpoint.save(store, learner, checkpoint.ReadPosition(skip_until=learner.trained_until - 3 * HOUR))
        publish(store, learner, weights, None, ListSettings())
        return weights
