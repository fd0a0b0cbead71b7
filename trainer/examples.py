"""Events into examples, through the same histories that the worker keeps."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from liverecall.events import history_store
from liverecall.events.attributes import Attributes
from liverecall.events.event import Click, Event
from liverecall.events.history import UNCHANGED, History, HistoryPolicy, Outcome
from liverecall.model.features import UserSequence
from liverecall.model.search.neighbours import CONTEXT
from liverecall.trainer.counting import CountedClick, Role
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


def sample_rank(user: bytes) -> float:
    """A user's fixed place in [0, 1): the low ones are held out, and the high ones leave the sample first."""
    return xxh3_64_intdigest(history_store.USER + user) / 2**64


class ExampleCollector:
    def __init__(self, policy: HistoryPolicy, settings: TrainingSettings) -> None:
        self._policy, self._settings = policy, settings
        self.histories = history_store.MemoryHistoryStore()
        self.profiles: dict[str, Attributes] = {}
        self.share = 1.0  # of users that there is memory for
        self.max_share = self.held_share = 1.0  # that there is time for, and whose histories are held
        self.max_examples = math.inf  # in `sequences`
        self._learned_share = 1.0  # of users whose clicks become examples, if they are held
        self.sequences: list[TrainingSequence] = []
        self.validation: list[TrainingSequence] = []
        self.size = 0  # examples in `sequences`
        self.visits = [0, 0]  # clicks that continued a visit, and clicks that began a further one
        self._validation_grew = False
        self._open: dict[str, TrainingSequence] = {}

    @property
    def learns_returns(self) -> bool:
        """The next visit follows other laws than the next click, and is learned only where visits are mostly
        single clicks, which would otherwise leave little to learn from."""
        return self.visits[1] >= 2 * self.visits[0]

    def holds(self, user: str) -> bool:
        """Whether the user is in the sample."""
        return self.held_share == 1 or sample_rank(user.encode()) < self.held_share

    def observe(self, events: Sequence[Event], now: int, learned_until: int) -> tuple[list[Event], list[CountedClick]]:
        """The clicks that are new, and those of them that are to be counted."""
        policy, fresh, counted, forgotten = self._policy, [], [], set()
        histories = history_store.load(filter(self.holds, dict.fromkeys([e.user for e in events])), self.histories.read)
        for event in events:
            click, history = event.click, histories.get(event.user)
            if history is None:  # outside the sample, where a resend or a bot would go unnoticed: not counted
                if policy.counts(click.type):
                    fresh.append(event)
                continue
            countable = _countable(click, history, policy)
            entry = self._open.pop(event.user, None) or self._start_sequence(event.user, history)
            previous = history.clicks[-1] if history.clicks else None
            outcome = policy.apply(history, event)
            if outcome is Outcome.FORGOTTEN:
                self._forget(event.user)
                forgotten.add(event.user)
            elif outcome in UNCHANGED or outcome is Outcome.HIDDEN:
                if entry.size > 0:
                    self._open[event.user] = entry
            else:
                fresh.append(event)
                counted += countable
                if previous and outcome is not Outcome.LATE and click.time > learned_until:
                    self._add_example(entry, click, policy.linked(previous, click))
                    if outcome is Outcome.EXTENDED:
                        self._open[event.user] = entry
        for user, history in histories.items():
            self.histories.write(history_store.save(user, history, user in forgotten), now)
        self._bound(now)
        return fresh, counted

    def state_dict(self) -> State:
        records = {key: entry for kind in self.histories.records.values() for key, entry in kind.items()}
        return msgspec.structs.asdict(
            _Saved(records, self.profiles, self.sequences, self.validation, self.share, self.visits)
        )

    def load_state_dict(self, state: State) -> None:
        saved = msgspec.structs.astuple(msgspec.convert(state, _Saved))
        records, self.profiles, self.sequences, self.validation, self.share, self.visits = saved
        for key, (written, record) in records.items():
            self.histories.write({key: record}, written)
        self.size, self.held_share = examples_in(self.sequences), self.share

    def set_profile(self, user: str, profile: Attributes) -> None:
        if profile and sample_rank(user.encode()) < self.share:
            self.profiles[user] = profile
        else:
            self.profiles.pop(user, None)

    def take(self) -> list[TrainingSequence]:
        sequences, self.sequences, self.size = self.sequences, [], 0
        self._open.clear()
        self._learned_share = 1.0
        return sequences

    def _start_sequence(self, user: str, history: History) -> TrainingSequence:
        sequence = UserSequence.of(history, self._policy, self.profiles.get(user, ""))
        return TrainingSequence(user, sequence, first=len(sequence.session))

    def _add_example(self, entry: TrainingSequence, click: Click, linked: bool) -> None:
        self.visits[not linked] += 1
        if not linked and not self.learns_returns:
            return
        if (rank := sample_rank(entry.user.encode())) >= self._learned_share:
            return
        held_out = rank < self._settings.held_out * self.held_share
        if not entry.size:
            (self.validation if held_out else self.sequences).append(entry)
        entry.sequence.session.append(click)
        self.size += not held_out
        self._validation_grew |= held_out

    def _forget(self, user: str) -> None:
        self._keep_examples(lambda other: other != user)

    def _keep_examples(self, of: Callable[[str], bool]) -> None:
        self.sequences = [entry for entry in self.sequences if of(entry.user)]
        self.validation = [entry for entry in self.validation if of(entry.user)]
        self.size = examples_in(self.sequences)

    def _thin(self, share: float, now: int) -> None:
        """Nothing is kept of those who leave the sample, since their `forget` would go unheard."""
        self.held_share, records = share, self.histories.records
        keys = chain(records[history_store.USER], records[history_store.DORMANT])
        self.histories.write(dict.fromkeys([key for key in keys if sample_rank(key[1:]) >= share]), now)
        self._open = {user: entry for user, entry in self._open.items() if self.holds(user)}
        self._keep_examples(self.holds)

    def _bound(self, now: int) -> None:
        self.histories.expire(now, self._policy)
        active, dormant = (self.histories.records[kind] for kind in (history_store.USER, history_store.DORMANT))
        while len(dormant) > self._settings.max_users:
            dormant.popitem(last=False)
        if max(len(active), len(self.profiles) / _PROFILES_PER_HISTORY) > self._settings.max_users:
            self.share *= 0.8
            self.profiles = {
                user: held for user, held in self.profiles.items() if sample_rank(user.encode()) < self.share
            }
        elif max(len(active), len(self.profiles)) < self._settings.max_users / 4:
            self.share = min(self.share * 1.001, 1.0)
        if (share := min(self.share, self.max_share)) < self.held_share:
            self._thin(share, now)
        self.held_share = share
        while self.size > self.max_examples:
            self._learned_share = share = min(self._learned_share, self.held_share) * 0.8
            self.sequences = [entry for entry in self.sequences if sample_rank(entry.user.encode()) < share]
            self.size = examples_in(self.sequences)
        surplus = examples_in(self.validation) - VALIDATION_EXAMPLES if self._validation_grew else 0
        self._validation_grew = False
        while self.validation and surplus >= self.validation[0].size:
            surplus -= self.validation.pop(0).size


def _countable(click: Click, history: History, policy: HistoryPolicy) -> list[CountedClick]:
    """What a click would add to the counts, given its user's history before it."""
    clicks = history.clicks
    if not clicks:
        return [CountedClick(click, Role.OPENING if history.summary else Role.PASSING)]
    if click.item in (items := [held.item for held in clicks]):
        return []
    second_item = not history.summary and items[0] == items[-1] and len(set(items)) == 1
    confirmed = [CountedClick(clicks[0], Role.CONFIRMED)] if second_item else []
    if click.time < clicks[-1].time:
        return [*confirmed, CountedClick(click, Role.OPENING)]
    if not policy.linked(clicks[-1], click):
        return [*confirmed, CountedClick(click, Role.OPENING, list(dict.fromkeys(items[:-4:-1])))]
    visit = items if policy.resumed(history) else items[history.start :]
    return [*confirmed, CountedClick(click, Role.FOLLOWING, list(dict.fromkeys(visit[: -3 * CONTEXT : -1]))[:CONTEXT])]


def examples_in(sequences: Iterable[TrainingSequence]) -> int:
    return sum(entry.size for entry in sequences)
