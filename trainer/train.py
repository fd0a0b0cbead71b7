"""`liverecall train`: fit on files, publish a version, and leave a checkpoint for the trainer to go on from."""

from collections.abc import Iterable

from liverecall.events.event import Event
from liverecall.events.files.descriptions import Descriptions
from liverecall.model.catalogue import Catalogue
from liverecall.model.store.model_store import ModelStore
from liverecall.model.version import Weights
from liverecall.settings import HOUR
from liverecall.trainer import checkpoint
from liverecall.trainer.fit import Progress, no_progress
from liverecall.trainer.from_log import learn_log
from liverecall.trainer.learner import Learner, TrainingConfig
from liverecall.trainer.versions import publish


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
        weights = learn_log(learner, batches, total, progress, described=True)
        # A log's last hours are seldom complete. There, the saved histories tell which clicks were taken in.
        checkpoint.save(store, learner, checkpoint.ReadPosition(skip_until=learner.trained_until - 3 * HOUR))
        publish(store, learner, weights, None, None)
        return weights
