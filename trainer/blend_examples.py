"""Examples for the blend: a list's candidates as they were served, and the click that then came.

The list is made before the click is learned or counted, so no input has seen its answer.
"""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from liverecall.engine.engine import apply_events
from liverecall.engine.live_model import LiveModel
from liverecall.events import history_store
from liverecall.events.event import FORGET, Click, Event
from liverecall.events.history import HistoryPolicy
from liverecall.model.catalogue import Catalogue
from liverecall.model.search.counts import CountsUpdate
from liverecall.model.settings import ListSettings
from liverecall.model.version import Version
from liverecall.trainer.blend import BlendLearner
from liverecall.trainer.examples import ExampleCollector

_LISTS_PER_PERIOD = 300  # the most that are made for each refresh
_ENOUGH, _ONE_IN = 4000, 4  # with this many examples, lists are made in only one period of so many
_MOST_WAITING = 5000
_CACHE_MB = 16


class _Waiting(Struct):
    """A list whose user has not clicked since."""

    click: Click
    items: np.ndarray
    features: NDArray[np.float16]


class BlendExamples:
    def __init__(
        self, blend: BlendLearner, policy: HistoryPolicy, collector: ExampleCollector, catalogue: Catalogue, period: int
    ) -> None:
        self._blend, self._policy, self._collector, self._period = blend, policy, collector, period
        self._model = LiveModel(policy, ListSettings(), _CACHE_MB, catalogue)
        self._version: Version | None = None  # a newer one than the model's, which is loaded only if a list is made
        self._counts: list[CountsUpdate] = []
        self._waiting: OrderedDict[str, _Waiting] = OrderedDict()
        self._made = (-1, 0)  # the last period in which lists were made, and how many
        self.thorough = False  # whether to make lists in every period, however many examples there are

    def follow(self, version: Version) -> None:
        """Make lists as workers will from this version."""
        self._counts += version.counts
        self._version = Version(version.name, version.weights, version.refresh, [], self._counts)
        if len(self._counts) > 4 * _ONE_IN:
            self._load()

    def observe(self, events: Sequence[Event]) -> None:
        """Call before the collector has these events."""
        policy, lists = self._policy, self._lists(events)
        for event in events:
            click, waiting = event.click, self._waiting.get(event.user)
            if waiting and click.type == FORGET:
                del self._waiting[event.user]
            elif waiting and policy.counts(click.type) and click != waiting.click and click.time >= waiting.click.time:
                del self._waiting[event.user]
                if policy.linked(waiting.click, click) or self._collector.learns_returns:
                    self._blend.add(waiting.features, waiting.items == click.item)
            if made := lists.get(id(event)):
                self._waiting[event.user] = made
        while len(self._waiting) > _MOST_WAITING:
            self._waiting.popitem(last=False)

    def _lists(self, events: Sequence[Event]) -> dict[int, _Waiting]:
        period, collector = events[0].click.time // self._period, self._collector
        made = self._made[1] if period <= self._made[0] else 0
        if period % _ONE_IN and len(self._blend) >= _ENOUGH and not self.thorough:
            return {}
        if not (events := [event for event in events if collector.holds(event.user)][: _LISTS_PER_PERIOD - made]):
            return {}
        self._load()
        if not (recommender := self._model.recommender):
            return {}
        self._made = (period, made + len(events))
        histories = history_store.load([event.user for event in events], collector.histories.read)
        runs = apply_events(events, histories, collector.profiles, self._policy, every=True).runs
        # Only some of a user's clicks come by here, so nothing that the tower computed for them still holds.
        recommender.encoder.cache.clear()
        runs = [run for run in runs if run.request.sequence.session]
        found = recommender.candidates([run.request for run in runs]) if runs else ()
        return {
            id(event): _Waiting(event.click, recommender.index.table.names[rows], features.astype(np.float16))
            for event, (rows, features) in zip([event for run in runs for event in run.events], found)
        }

    def _load(self) -> None:
        if self._version:
            self._model.load(self._version)
            self._version, self._counts = None, []
