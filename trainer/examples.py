"""Events into examples, through the same histories that the worker keeps."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from liverecall.events import history_store
from liverecall.events.attributes import Attributes
from liverecall.events.event import Click, Event
from liverecall.events.history import UNCHANGED, History, HistoryPolicy, Outcome
from liverecall.model.features import UserSequence
from liverecall.trainer.settings import TrainingSettings
from liverecall.trainer.state import State

VALIDATION_EXAMPLES = 1200
_PROFILES_PER_HISTORY = 10  # profiles are small, and idle users have them too


class TrainingSequence(Struct, array_like=True):
    """A user's sequence whose clicks from `first` on are each to be predicted from those before."""

    user: str
    sequence: UserSequence
    first: int

    @property
    def size(self) -> int:
        return len(self.sequence.session) - self.first


class _Saved(Struct):
    records: dict[bytes, tuple[int, bytes]]
    profiles: dict[str, Attributes]
    sequences: list[TrainingSequence]
    validation: list[TrainingSequence]
    share: float
    visits: list[int]


def sample_rank(key: bytes) -> float:
    """A user's fixed place in [0, 1): the low ones are held out, and the high ones leave the sample first."""
    return xxh3_64_intdigest(key) / 2**64


class ExampleCollector:
    def __init__(self, policy: HistoryPolicy, settings: TrainingSettings) -> None:
        self._policy, self._settings = policy, settings
        self.histories = history_store.MemoryHistoryStore()
        self.profiles: dict[str, Attributes] = {}
        self.share = 1.0  # of users whose histories are held
        self.sequences: list[TrainingSequence] = []
        self.validation: list[TrainingSequence] = []
        self.size = 0  # examples in `sequences`
        self.visits = [0, 0]  # clicks that continued a visit, and clicks that began a further one
        self._open: dict[str, TrainingSequence] = {}

    def observe(self, events: Sequence[Event], now: int, learned_until: int) -> tuple[list[Event], list[Click]]:
        """The clicks that are new, and those of them that count toward popularity."""
        policy, fresh, distinct = self._policy, [], []
        ranks = {event.user: sample_rank(history_store.user_key(event.user)) for event in events}
        histories = history_store.load(
            (user for user, place in ranks.items() if place < self.share), self.histories.read
        )
        for event in events:
            click, history = event.click, histories.get(event.user)
            if history is None:  # outside the sample, where a resend or a bot would go unnoticed: not counted
                if policy.counts(click.type):
                    fresh.append(event)
                continue
            # A user's repeats count once, so that nobody makes an item popular alone.
            repeat = click.item in [held.item for held in history.clicks]
            entry = self._open.pop(event.user, None) or self._start_sequence(event.user, history)
            previous = history.clicks[-1] if history.clicks else None
            outcome = policy.apply(history, event)
            if outcome is Outcome.FORGOTTEN:
                self._forget(event.user)
            elif outcome in UNCHANGED or outcome is Outcome.HIDDEN:
                if entry.size > 0:
                    self._open[event.user] = entry
            else:
                fresh.append(event)
                if not repeat:
                    distinct.append(click)
                if previous and outcome is not Outcome.LATE and click.time > learned_until:
                    self._add_example(entry, click, policy.linked(previous, click), ranks[event.user])
                    if outcome is Outcome.EXTENDED:
                        self._open[event.user] = entry
        for user, history in histories.items():
            self.histories.write(history_store.save(user, history), now)
        self._bound(now)
        return fresh, distinct

    def state_dict(self) -> State:
        return msgspec.structs.asdict(
            _Saved(self.histories.records, self.profiles, self.sequences, self.validation, self.share, self.visits)
        )

    def load_state_dict(self, state: State) -> None:
        saved = msgspec.structs.astuple(msgspec.convert(state, _Saved))
        self.histories.records, self.profiles, self.sequences, self.validation, self.share, self.visits = saved
        self.size = examples_in(self.sequences)

    def set_profile(self, user: str, profile: Attributes) -> None:
        if profile and sample_rank(history_store.user_key(user)) < self.share:
            self.profiles[user] = profile
        else:
            self.profiles.pop(user, None)

    def take(self) -> list[TrainingSequence]:
        sequences, self.sequences, self.size = self.sequences, [], 0
        self._open.clear()
        return sequences

    def _start_sequence(self, user: str, history: History) -> TrainingSequence:
        sequence = UserSequence.of(history, self._policy, self.profiles.get(user, ""))
        return TrainingSequence(user, sequence, first=len(sequence.session))

    def _add_example(self, entry: TrainingSequence, click: Click, linked: bool, place: float) -> None:
        self.visits[not linked] += 1
        # The next visit follows other laws than the next click, and is learned only where visits are mostly
        # single clicks, which would otherwise leave little to learn from.
        if not linked and self.visits[1] < 2 * self.visits[0]:
            return
        held_out = place < self._settings.held_out * self.share
        if not entry.size:
            (self.validation if held_out else self.sequences).append(entry)
        entry.sequence.session.append(click)
        self.size += not held_out

    def _forget(self, user: str) -> None:
        self.sequences = [entry for entry in self.sequences if entry.user != user]
        self.validation = [entry for entry in self.validation if entry.user != user]
        self.size = examples_in(self.sequences)

    def _bound(self, now: int) -> None:
        self.histories.expire(now - self._policy.window - self._policy.gap)
        held = len(self.histories.records)
        if max(held, len(self.profiles) / _PROFILES_PER_HISTORY) > self._settings.max_users:
            self.share *= 0.8
            gone = [
                key
                for key in self.histories.records
                if key[:1] == history_store.USER and sample_rank(key) >= self.share
            ]
            self.histories.write(dict.fromkeys(gone), now)
            self.profiles = {
                u: p for u, p in self.profiles.items() if sample_rank(history_store.user_key(u)) < self.share
            }
        elif max(held, len(self.profiles)) < self._settings.max_users / 4:
            self.share = min(self.share * 1.001, 1.0)
        surplus = examples_in(self.validation) - VALIDATION_EXAMPLES
        while self.validation and surplus >= self.validation[0].size:
            surplus -= self.validation.pop(0).size


def examples_in(sequences: Iterable[TrainingSequence]) -> int:
    return sum(entry.size for entry in sequences)
