"""The engine keeps histories: a batch of events in, records out, and for each event a list from the recommender."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
from msgspec import Struct

from liverecall.engine.live_model import LiveModel
from liverecall.engine.recommender import Recommender
from liverecall.engine.session_cache import Request
from liverecall.engine.settings import EngineSettings
from liverecall.events import history_store
from liverecall.events.attributes import Attributes
from liverecall.events.event import Click, Event
from liverecall.events.history import UNCHANGED, History, HistoryPolicy, Outcome, Transition
from liverecall.events.settings import HistorySettings
from liverecall.events.wire import Recall
from liverecall.model.features import UserSequence
from liverecall.model.settings import ListSettings
from liverecall.model.vocabulary import Floats

_APPENDED = (Outcome.EXTENDED, Outcome.OPENED)
Profiles = Callable[[list[str]], list[Attributes]]


@dataclass
class Result:
    writes: history_store.Writes = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)  # one for each event
    forgotten: list[str] = field(default_factory=list)  # users whose lists go, before `recalls` are published
    recalls: list[Recall] = field(default_factory=list)  # each user's in order
    answered: list[Event] = field(default_factory=list)  # one for each list
    interests: Floats = field(default_factory=lambda: np.zeros((0, 0, 0), np.float32))
    # Each applied event, with the click before it if the two are a pair: one visit, and an item new to the user.
    applied: list[tuple[Event, Click | None]] = field(default_factory=list)
    recommender: Recommender | None = None  # that made the lists
    seconds: dict[str, float] = field(default_factory=dict)


class _SessionRun(Struct):
    """Consecutive clicks of one session, and the events among them that get a list."""

    request: Request
    events: list[Event]


class Engine:
    def __init__(self, history: HistorySettings, settings: EngineSettings, lists: ListSettings) -> None:
        self.policy, self._settings = HistoryPolicy(history), settings
        self.model = LiveModel(self.policy, lists, settings.cache_mb)

    def uncache(self) -> None:
        """Drop what the tower computed, since records may have changed behind it."""
        with self.model.lock:
            if self.model.recommender:
                self.model.recommender.encoder.cache.clear()

    def process(self, events: Sequence[Event], read: history_store.Reader, profiles: Profiles) -> Result:
        """Apply events in order. Without a version, only the records change."""
        result, began = Result(), perf_counter()
        histories = history_store.load(dict.fromkeys([event.user for event in events]), read)
        stored = dict(zip(histories, profiles(list(histories))))
        with self.model.lock:
            result.recommender = recommender = self.model.recommender
            runs = self._apply(events, histories, stored, result)
            result.seconds["state"] = perf_counter() - began
            if recommender and runs:
                lists, began = recommender.recommend([run.request for run in runs]), perf_counter()
                result.answered, result.interests = [event for run in runs for event in run.events], lists.interests
                result.recalls = recommender.recalls(lists.top, result.answered)
                result.seconds.update(lists.seconds, lists=perf_counter() - began)
        return result

    def _apply(
        self, events: Sequence[Event], histories: dict[str, History], profiles: dict[str, str], result: Result
    ) -> list[_SessionRun]:
        policy, every, outcomes = self.policy, self._settings.publish == "every", result.outcomes
        runs: dict[str, list[_SessionRun]] = {}
        for event in events:
            user, history = event.user, histories[event.user]
            outcomes.append(outcome := policy.apply(history, event))
            if outcome in UNCHANGED:
                continue
            mine = runs.setdefault(user, [])
            if outcome is Outcome.FORGOTTEN:
                mine.clear()
                result.forgotten.append(user)
                if result.recommender:
                    result.recommender.encoder.cache.drop(user)
                continue
            if not result.recommender:
                continue
            paired = outcome in _APPENDED and policy.transition(history) is Transition.PAIR
            result.applied.append((event, history.clicks[-2] if paired else None))
            if outcome is Outcome.EXTENDED and mine and mine[-1].request.sequence.session:
                run = mine[-1]
                run.request.sequence.session.append(event.click)
                run.events.append(event)
                if not every:
                    run.request.first += 1
                    del run.events[0]
            else:
                sequence = UserSequence.of(history, policy, profiles[user])
                last = len(sequence.session) - 1
                request = Request(user, sequence, last, last if outcome is Outcome.EXTENDED else 0, history.hidden)
                if not every:
                    mine.clear()
                mine.append(_SessionRun(request, [event]))
        for user in runs:
            result.writes |= history_store.save(user, histories[user])
        return [run for mine in runs.values() for run in mine]
