"""`liverecall train`: fit on files, publish a version, and leave a checkpoint for the trainer to go on from."""

from collections.abc import Iterable

from liverecall.errors import InputFileError, ModelStoreError
from liverecall.events.change import Change
from liverecall.events.descriptions import Descriptions
from liverecall.events.event import Event
from liverecall.model.store import ModelStore
from liverecall.model.version import Version
from liverecall.settings import HOUR
from liverecall.trainer import checkpoint
from liverecall.trainer.fit import Progress, fit, quiet, read
from liverecall.trainer.learner import Learner, Recipe
from liverecall.trainer.publishing import make_refresh, make_weights
from liverecall.trainer.validation import validate


def train(
    store: ModelStore,
    recipe: Recipe,
    batches: Iterable[list[Event]],
    total: int,
    items: Descriptions,
    users: Descriptions,
    progress: Progress = quiet,
) -> Version:
    with store.training():
        learner = Learner(recipe)
        learner.expect(items, users)
        read(learner, batches, total, progress)
        if not learner.events:
            raise InputFileError("the log has no event of a type that counts: see --count-types and --ignore-types")
        fit(learner, progress)
        for item in list(learner.awaited):
            learner.describe(item, Change())
        learner.optimiser.make_room()
        network = learner.network.snapshot()
        if not network.finite():
            raise ModelStoreError("training diverged, so nothing is published: lower --learning-rate")
        weights = make_weights(learner, network, validate(learner, network))
        learner.changed.clear()
        refresh = make_refresh(learner)
        # A log's last hours are seldom complete. There, the saved histories tell which clicks were taken in.
        checkpoint.save(store.folder, learner, checkpoint.Reading(skip_until=learner.trained_until - 3 * HOUR))
        return Version(store.publish(weights, refresh, recipe.schedule.keep_weights).name, weights, refresh)
