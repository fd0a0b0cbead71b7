"""Examples for the blend: a list's candidates as they were served, and the click that then came.

The list is made before the click is learned or counted, so no input has seen its answer.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from liverecall.engine.engine import apply_events
from liverecall.engine.live_model import LiveModel, ServingStep
from liverecall.engine.session_cache import Request
from liverecall.events import history_store
from liverecall.events.event import FORGET, Click, Event
from liverecall.events.history import HistoryPolicy
from liverecall.model.catalogue import Catalogue
from liverecall.model.settings import ListSettings
from liverecall.model.version import Version
from liverecall.trainer.blend import MAX_EXAMPLES, BlendLearner
from liverecall.trainer.examples import ExampleCollector

_LISTS_PER_PERIOD, _ONCE_FULL = 300, 100  # the most that are made for each refresh, and once they only replace others
# Loading a version costs more than a few lists. So with enough examples, quiet periods get lists only now and then.
_ENOUGH, _QUIET, _ONE_IN = 5000, 10, 4
_MOST_QUEUED = 3000  # events and versions
_MOST_WAITING = 5000
_CACHE_MB = 16


class _List(Struct):
    """The candidates that were made for a click."""

    click: Click
    request: Request
    target: str | None = None  # the item that the user clicked next
    items: np.ndarray | None = None
    features: NDArray[np.float16] | None = None


class BlendExamples:
    """Lists are made later than they are asked for, from the versions of that time. By then most are known to have no
    next click, and the rest can share the tower's calls."""

    def __init__(
        self, blend: BlendLearner, policy: HistoryPolicy, collector: ExampleCollector, catalogue: Catalogue, period: int
    ) -> None:
        self._blend, self._policy, self._collector, self._period = blend, policy, collector, period
        self._model = LiveModel(policy, ListSettings(), _CACHE_MB, catalogue)
        self._queue: list[tuple[list[Version], list[_List]]] = []
        self._queued = self._now = 0
        self._waiting: OrderedDict[str, _List] = OrderedDict()  # by user, until their next click
        self._asked = (-1, 0)  # the last period in which lists were asked for, and how many

    def follow(self, version: Version) -> None:
        """Make lists as workers will from this version."""
        if not self._queue or self._queue[-1][1]:
            self._queue.append(([], []))
        self._queue[-1][0].append(replace(version, catalogue=[]))  # the catalogue is the trainer's own
        self._queued += 1 + sum(len(update.names) for update in version.counts) // 20
        if self._queued >= _MOST_QUEUED:
            self.flush()

    def observe(self, events: Sequence[Event]) -> None:
        """Call before the collector has these events."""
        policy, asked, self._now = self._policy, self._ask(events), events[0].click.time
        for event in events:
            click, made = event.click, self._waiting.get(event.user)
            if made and click.type == FORGET:
                del self._waiting[event.user]
            elif made and policy.counts(click.type) and click != made.click and click.time >= made.click.time:
                del self._waiting[event.user]
                if policy.linked(made.click, click) or self._collector.learns_returns:
                    made.target = click.item
                    self._add(made)
            if made := asked.get(id(event)):
                self._waiting[event.user] = made
                self._queue[-1][1].append(made)
        while len(self._waiting) > _MOST_WAITING:
            self._waiting.popitem(last=False)
        if self._queued >= _MOST_QUEUED:
            self.flush()

    def flush(self) -> None:
        """Make the lists that have a next click, or may still get one."""
        queue, self._queue, self._queued = self._queue, [], 0
        wanted: list[tuple[list[Version], list[_List]]] = []
        for versions, lists in queue:
            if not wanted or wanted[-1][1]:
                wanted.append(([], []))
            wanted[-1][0].extend(versions)
            wanted[-1][1].extend(filter(self._worth_making, lists))
        steps = [ServingStep(versions, [made.request for made in lists]) for versions, lists in wanted]
        for recommender, step, (_, lists) in zip(self._model.in_turn(steps), steps, wanted):
            if recommender and lists:
                for made, (rows, features) in zip(lists, recommender.candidates(step.requests)):
                    made.items, made.features = recommender.index.table.names[rows], features.astype(np.float16)
                    self._add(made)

    def _worth_making(self, made: _List) -> bool:
        request, policy = made.request, self._policy
        if made.target:
            return made.target not in policy.seen(request.summary, request.sequence.long, request.sequence.session)
        hopeful = self._collector.learns_returns or made.click.time > self._now - 3 * policy.gap
        return hopeful and self._waiting.get(request.user) is made

    def _add(self, made: _List) -> None:
        if made.target and made.items is not None and made.features is not None:
            self._blend.add(made.features, made.items == made.target)

    def _ask(self, events: Sequence[Event]) -> dict[int, _List]:
        period, collector, asked = events[0].click.time // self._period, self._collector, {}
        count = self._asked[1] if period <= self._asked[0] else 0
        most = _LISTS_PER_PERIOD if len(self._blend) < MAX_EXAMPLES else _ONCE_FULL
        if count >= most or not (self._queue or self._model.recommender):
            return {}
        if len(self._blend) >= _ENOUGH and self._asked[1] < _QUIET and period % _ONE_IN:
            return {}
        events = [event for event in events if collector.holds(event.user)][: most - count]
        self._asked, self._queued = (period, count + len(events)), self._queued + len(events)
        self._queue = self._queue or [([], [])]
        histories = history_store.load([event.user for event in events], collector.histories.read)
        for run in apply_events(events, histories, collector.profiles, self._policy, every=True).runs:
            whole = run.request.sequence
            for last, event in enumerate(run.events if whole.session else (), run.request.first):
                sequence = structs.replace(whole, session=whole.session[: last + 1])
                asked[id(event)] = _List(event.click, structs.replace(run.request, sequence=sequence, first=last))
        return asked
