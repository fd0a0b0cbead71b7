"""The engine: a batch of events in, records and lists out. It knows nothing of Kafka."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
from msgspec import Struct

from liverecall.engine.session_cache import Request
from liverecall.engine.session_encoder import SessionEncoder
from liverecall.engine.settings import EngineSettings
from liverecall.events import history_store
from liverecall.events.attributes import Attributes
from liverecall.events.event import Click, Event
from liverecall.events.history import UNCHANGED, History, HistoryPolicy, Outcome, Transition
from liverecall.events.settings import HistorySettings
from liverecall.events.wire import Recall, Trigger
from liverecall.model.features import UserSequence
from liverecall.model.search.index import Index, nothing_seen
from liverecall.model.search.topk import Seen, TopK
from liverecall.model.vocabulary import Floats

_APPENDED = (Outcome.EXTENDED, Outcome.OPENED)
Profiles = Callable[[list[str]], list[Attributes]]


@dataclass
class LoadedModel:
    """A version, ready to search."""

    name: str
    index: Index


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
    seconds: dict[str, float] = field(default_factory=dict)


class _SessionRun(Struct):
    """Consecutive clicks of one session, and the events among them that get a list."""

    request: Request
    hidden: dict[str, int]
    events: list[Event]


class Engine:
    def __init__(self, history: HistorySettings, settings: EngineSettings, top_n: int) -> None:
        self.policy, self._settings, self._top_n = HistoryPolicy(history), settings, top_n
        self.served: LoadedModel | None = None
        self.encoder: SessionEncoder | None = None

    def prepare(self, served: LoadedModel, encoder: SessionEncoder | None) -> SessionEncoder:
        """`runner`, if it suits this version. Compiling another is slow, so another thread may call this."""
        network = served.index.weights.network
        if encoder and encoder.settings == network.settings:
            return encoder
        return SessionEncoder(network, self.policy.session_max, self._settings.cache_mb << 20)

    def switch(self, served: LoadedModel, encoder: SessionEncoder | None = None) -> None:
        """Serve another version from the next batch on. Only new weights empty the cache."""
        self.encoder = encoder or self.prepare(served, self.encoder)
        if not self.served or self.served.index.weights is not served.index.weights:
            self.encoder.load(served.index.weights.network)
        self.served = served

    def uncache(self, user: str | None = None) -> None:
        """Drop what the tower computed for one user, or for all."""
        if self.encoder and user:
            self.encoder.cache.drop(user)
        elif self.encoder:
            self.encoder.cache.clear()

    def process(self, events: Sequence[Event], read: history_store.Reader, profiles: Profiles) -> Result:
        """Apply events in order. Without a version, only the records change."""
        result, began = Result(), perf_counter()
        histories = history_store.load(dict.fromkeys([event.user for event in events]), read)
        stored = dict(zip(histories, profiles(list(histories))))
        runs = self._apply(events, histories, stored, result)
        result.seconds["state"] = perf_counter() - began
        if runs:
            self._answer(runs, result)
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
                self.uncache(user)
                continue
            if not self.served:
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
                request = Request(user, sequence, last, last if outcome is Outcome.EXTENDED else 0)
                if not every:
                    mine.clear()
                mine.append(_SessionRun(request, history.hidden, [event]))
        for user in runs:
            result.writes |= history_store.save(user, histories[user])
        return [run for mine in runs.values() for run in mine]

    def _answer(self, runs: list[_SessionRun], result: Result) -> None:
        assert self.served
        assert self.encoder
        index, began = self.served.index, perf_counter()
        runs.sort(key=lambda run: bool(run.request.sequence.session))  # a user's first event may be no click
        requests = [run.request for run in runs if run.request.sequence.session]
        interests = no_interests(index, len(runs) - len(requests))
        result.interests = np.concatenate([interests, self.encoder.interests(requests)]) if requests else interests
        stepped = perf_counter()
        top = index.search(result.interests, self._seen(runs, index), self._top_n)
        searched = perf_counter()
        result.answered = [event for run in runs for event in run.events]
        result.recalls = recalls(self.served, top, result.answered)
        result.seconds.update(tower=stepped - began, search=searched - stepped, lists=perf_counter() - searched)

    def _seen(self, runs: list[_SessionRun], index: Index) -> Seen:
        """What each list leaves out. A run's lists share one stretch of rows, and differ in where it ends."""
        items: list[str] = []
        starts: list[int] = []
        ends: list[int] = []
        for run in runs:
            sequence, count = run.request.sequence, len(run.events)
            starts += [len(items)] * count
            items += run.hidden
            items += (seen := self.policy.seen(sequence.long, sequence.session))
            ends += range(len(items) - count + 1, len(items) + 1) if seen else [len(items)] * count
        return Seen(index.rows(items), np.array(starts), np.array(ends))


def no_interests(index: Index, users: int) -> Floats:
    """The interests of someone with no clicks, for whom only popularity speaks."""
    tower = index.weights.network.tower
    return np.zeros((users, tower.interests, tower.width), np.float32)


def recalls(served: LoadedModel, top: TopK, events: Sequence[Event | None]) -> list[Recall]:
    names, interests = served.index.names(top.rows).tolist(), top.interests.tolist()
    scores = top.scores.astype(np.float64).round(3).tolist()
    for short in np.flatnonzero(top.rows[:, -1] == 0).tolist():
        length = np.count_nonzero(top.rows[short])
        del names[short][length:], scores[short][length:], interests[short][length:]
    return [
        Recall(
            event.user, *lists, served.name, Trigger(event.click.item, event.click.time, event.partition, event.offset)
        )
        if event
        else Recall(None, *lists, served.name, None)
        for event, lists in zip(events, zip(names, scores, interests))
    ]


def fallback(served: LoadedModel, top_n: int) -> Recall:
    """The list for someone with no clicks."""
    return recalls(served, served.index.search(no_interests(served.index, 1), nothing_seen(1), top_n), [None])[0]
