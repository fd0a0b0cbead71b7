"""The engine keeps histories: a batch of events in, records out, and for each event a list from the recommender."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter

from msgspec import Struct

from liverecall.engine.live_model import LiveModel
from liverecall.engine.recommender import Lists, Recommender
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

_APPENDED = (Outcome.EXTENDED, Outcome.OPENED)
Profiles = Callable[[list[str]], list[Attributes]]


class SessionRun(Struct):
    """Consecutive clicks of one session, and the events among them that get a list."""

    request: Request
    events: list[Event]


@dataclass
class Applied:
    """What events did to their users' histories."""

    outcomes: list[Outcome] = field(default_factory=list)  # one for each event
    changed: list[str] = field(default_factory=list)  # users
    forgotten: list[str] = field(default_factory=list)  # users whose lists go, before new ones are published
    runs: list[SessionRun] = field(default_factory=list)  # each user's in order
    # Each event that changed a history, with the click before it if the two are a pair.
    pairs: list[tuple[Event, Click | None]] = field(default_factory=list)

    @property
    def requests(self) -> list[Request]:
        return [run.request for run in self.runs]


@dataclass
class Result:
    applied: Applied
    writes: history_store.Writes
    seconds: dict[str, float]
    recommender: Recommender | None = None
    answered: list[Event] = field(default_factory=list)  # one for each list
    recalls: list[Recall] = field(default_factory=list)
    lists: Lists | None = None  # the same as arrays


class Engine:
    def __init__(self, history: HistorySettings, settings: EngineSettings, lists: ListSettings) -> None:
        self.policy, self._every = HistoryPolicy(history), settings.publish == "every"
        self.model = LiveModel(self.policy, lists, settings.cache_mb)

    def uncache(self) -> None:
        """Drop what the tower computed, since records may have changed behind it."""
        with self.model.lock:
            if self.model.recommender:
                self.model.recommender.encoder.cache.clear()

    def process(self, events: Sequence[Event], read: history_store.Reader, profiles: Profiles) -> Result:
        """Apply events in order. Without a version, only the records change."""
        return self.answer(self.apply(events, read, profiles))

    def apply(self, events: Sequence[Event], read: history_store.Reader, profiles: Profiles) -> Result:
        began, writes = perf_counter(), history_store.Writes()
        histories = history_store.load([event.user for event in events], read)
        stored = dict(zip(histories, profiles(list(histories))))
        wanted = self._every if self.model.recommender else None
        applied = apply_events(events, histories, stored, self.policy, wanted)
        forgotten = set(applied.forgotten)
        for user in applied.changed:
            writes |= history_store.save(user, histories[user], user in forgotten)
        return Result(applied, writes, {"state": perf_counter() - began})

    def answer(self, result: Result) -> Result:
        """Add the lists that applying some events called for."""
        applied = result.applied
        with self.model.lock:
            result.recommender = recommender = self.model.recommender
            if recommender:
                for user in applied.forgotten:
                    recommender.encoder.cache.drop(user)
            if recommender and applied.runs:
                result.lists, began = recommender.recommend(applied.requests), perf_counter()
                result.answered = [event for run in applied.runs for event in run.events]
                result.recalls = recommender.recalls(result.lists.top, result.answered)
                result.seconds.update(result.lists.seconds, lists=perf_counter() - began)
        return result


def apply_events(
    events: Sequence[Event],
    histories: dict[str, History],
    profiles: Mapping[str, Attributes],
    policy: HistoryPolicy,
    every: bool | None,
) -> Applied:
    """Change the histories, and ask for a list after `every` event, after each user's last (False), or never (None)."""
    applied, runs = Applied(), dict[str, list[SessionRun]]()
    for event in events:
        user, history = event.user, histories[event.user]
        applied.outcomes.append(outcome := policy.apply(history, event))
        if outcome in UNCHANGED:
            continue
        mine = runs.setdefault(user, [])
        if outcome is Outcome.FORGOTTEN:
            mine.clear()
            applied.forgotten.append(user)
            continue
        if every is None:
            continue
        paired = outcome in _APPENDED and policy.transition(history) is Transition.PAIR
        applied.pairs.append((event, history.clicks[-2] if paired else None))
        if outcome is Outcome.EXTENDED and mine and mine[-1].request.sequence.session:
            run = mine[-1]
            run.request.sequence.session.append(event.click)
            run.events.append(event)
            if not every:
                run.request.first += 1
                del run.events[0]
        else:
            sequence = UserSequence.of(history, policy, profiles.get(user, ""))
            last = len(sequence.session) - 1
            cached = last if outcome is Outcome.EXTENDED else 0
            if not every:
                mine.clear()
            mine.append(SessionRun(Request(user, sequence, last, cached, history.hidden, history.summary), [event]))
    applied.changed, applied.runs = list(runs), [run for mine in runs.values() for run in mine]
    return applied
