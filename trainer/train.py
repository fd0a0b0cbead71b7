"""`liverecall train`: fit on files, publish a version, and leave a checkpoint for the trainer to go on from."""

from collections.abc import Iterable

from liverecall.errors import InputFileError, ModelStoreError
from liverecall.events.event import Event
from liverecall.events.files.descriptions import Descriptions
from liverecall.events.item_update import ItemUpdate
from liverecall.model.store.model_store import ModelStore
from liverecall.model.version import Version
from liverecall.settings import HOUR
from liverecall.trainer import checkpoint
from liverecall.trainer.fit import Progress, fit, no_progress, read
from liverecall.trainer.learner import Learner, TrainingConfig
from liverecall.trainer.validation import validate
from liverecall.trainer.versions import make_refresh, make_weights


def train(
    store: ModelStore,
    config: TrainingConfig,
    batches: Iterable[list[Event]],
    total: int,
    items: Descriptions,
    users: Descriptions,
    progress: Progress = no_progress,
) -> Version:
    with store.training():
        learner = Learner(config)
        learner.preload(items, users)
        read(learner, batches, total, progress)
        if not learner.events:
            raise InputFileError("the log has no event of a type that counts: see --count-types and --ignore-types")
        fit(learner, progress)
        for item in list(learner.awaited):
            learner.describe(item, ItemUpdate())
        learner.optimiser.make_room()
        network = learner.network.snapshot()
        if not network.finite():
            raise ModelStoreError("training diverged, so nothing is published: lower --learning-rate")
        weights = make_weights(learner, network, validate(learner, network))
        learner.changed.clear()
        refresh = make_refresh(learner)
        # A log's last hours are seldom complete. There, the saved histories tell which clicks were taken in.
        checkpoint.save(store.folder, learner, checkpoint.Reading(skip_until=learner.trained_until - 3 * HOUR))
        return Version(store.publish(weights, refresh, config.schedule.keep_weights).name, weights, refresh)
