"""A generated catalogue of any size, with skewed demand, and a model trained on its clicks."""

import time
from pathlib import Path

import numpy as np

from liverecall.events.event import Click, Event
from liverecall.events.files.descriptions import Descriptions
from liverecall.model.catalogue import Catalogue
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.settings import DAY, MINUTE, SECOND
from liverecall.trainer import checkpoint
from liverecall.trainer.learner import TrainingConfig
from liverecall.trainer.schedule import Schedule
from liverecall.trainer.settings import TrainingSettings
from liverecall.trainer.train import train
from liverecall.trainer.versions import publish

_CATEGORIES, _ITEMS_PER_BRAND = 500, 50
_CONFIG = TrainingConfig(training=TrainingSettings(epochs=1))
LAUNCH = 1_700_000_000_000  # when the training log ends


class SyntheticShop:
    """The nth item draws 1/n of the first one's demand. A visit keeps to its category on four clicks of five.

    The size alone fixes the catalogue, and the seed its clicks.
    """

    def __init__(self, items: int, seed: int = 0) -> None:
        random, self._random = np.random.default_rng(items), np.random.default_rng(seed)
        self._category = np.sort(random.integers(_CATEGORIES, size=items))
        self._brand = random.integers(items // _ITEMS_PER_BRAND, size=items)
        self._demand = np.append(0, np.cumsum(1 / (random.permutation(items) + 1)))
        self._category_starts = self._demand[np.searchsorted(self._category, np.arange(_CATEGORIES + 1))]

    def events(self, count: int, since: int, span: int, users: int = 100_000) -> list[Event]:
        """Visits of four clicks on average, that begin within `span`."""
        random, places = self._random, np.arange(count)
        opens = (random.random(count) < 0.25) | (places == 0)
        visit = np.maximum.accumulate(places * opens)
        turn = np.maximum.accumulate(places * (opens | (random.random(count) < 0.2)))
        category = self._category[self._drawn(random.random(count) * self._demand[-1])][turn]
        items = self._drawn(random.uniform(self._category_starts[category], self._category_starts[category + 1]))
        times = since + random.integers(span, size=count)[visit] + (places - visit) * 30 * SECOND
        who, order = random.integers(users, size=count)[visit], np.argsort(times, kind="stable")
        rows = zip(who[order].tolist(), times[order].tolist(), items[order].tolist())
        return [Event(f"user-{user}", Click(moment, f"item-{item}")) for user, moment, item in rows]

    @staticmethod
    def trained(items: int, folder: Path) -> Path:
        """The model store for this size, which is made the first time."""
        if not (store := folder / str(items)).exists():
            SyntheticShop(items).train(store)
        return store

    def train(self, models: Path, events: int = 500_000) -> None:
        rows = enumerate(zip(self._brand.tolist(), self._category.tolist()))
        items = Descriptions(
            {
                f"item-{item}": f"brand={brand}\ncategory={kind}\nlot={item * 7919 % 1000}\nregion={kind % 5}"
                for item, (brand, kind) in rows
            }
        )
        log = self.events(events, LAUNCH - DAY, DAY - 20 * MINUTE)
        train(ModelStore(models), _CONFIG, [log], events, items, Descriptions())

    def time_trainer(self, models: Path, events: int = 60_000) -> dict[str, float]:
        """A round on ten minutes of new clicks, and then a refresh, each until it is in the store."""
        store = ModelStore(models)
        resumed = checkpoint.load(store, _CONFIG, Catalogue(store.read_catalogue()[0]))
        assert resumed
        learner, seconds = resumed[0], {}
        schedule = Schedule(learner, store.require().weights, LAUNCH)
        for step, count, since, span in (("round", events, 0, 10), ("refresh", events // 10, 10, 1)):
            fresh, began = self.events(count, LAUNCH + since * MINUTE, span * MINUTE), time.perf_counter()
            learner.observe(fresh)
            update = schedule.tick(LAUNCH + (since + span) * MINUTE)
            assert update
            assert bool(update.weights) == (step == "round")
            publish(store, learner, update.weights, schedule.best, ListSettings())
            if update.weights:
                checkpoint.save(store, *resumed)
            seconds[f"trainer's {step}, s"] = time.perf_counter() - began
        return seconds

    def _drawn(self, points: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._demand, points, "right") - 1
