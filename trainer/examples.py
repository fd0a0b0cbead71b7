"""Events into examples, through the same histories that the worker keeps."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from liverecall.events import ledger
from liverecall.events.attributes import Attributes
from liverecall.events.event import Click, Event
from liverecall.events.history import UNCHANGED, History, Outcome, Rules
from liverecall.model.features import Stretch
from liverecall.trainer.settings import TrainingSettings

VALIDATION_EXAMPLES = 1200
_PROFILES_PER_HISTORY = 10  # profiles are small, and idle users have them too


class Lesson(Struct, array_like=True):
    """A stretch whose clicks from `first` on are each to be predicted from those before."""

    user: str
    stretch: Stretch
    first: int

    @property
    def size(self) -> int:
        return len(self.stretch.session) - self.first


def lot(key: bytes) -> float:
    """A user's fixed place in [0, 1): the low ones are held out, and the high ones leave the sample first."""
    return xxh3_64_intdigest(key) / 2**64


class Collector:
    def __init__(self, rules: Rules, settings: TrainingSettings) -> None:
        self._rules, self._settings = rules, settings
        self.ledger = ledger.MemoryLedger()
        self.profiles: dict[str, Attributes] = {}
        self.share = 1.0  # of users whose histories are held
        self.lessons: list[Lesson] = []
        self.validation: list[Lesson] = []
        self.size = 0  # examples in `lessons`
        self.visits = [0, 0]  # clicks that continued a visit, and clicks that began a further one
        self._open: dict[str, Lesson] = {}

    def observe(self, events: Sequence[Event], now: int, learned_until: int) -> tuple[list[Click], list[Click]]:
        """The clicks that are new, and those of them that count toward popularity."""
        rules, fresh, votes = self._rules, [], []
        lots = {event.user: lot(ledger.user_key(event.user)) for event in events}
        histories = ledger.load((user for user, place in lots.items() if place < self.share), self.ledger.read)
        for event in events:
            click, history = event.click, histories.get(event.user)
            if history is None:  # outside the sample, where a resend or a bot would go unnoticed: no vote
                if rules.counts(click.type):
                    fresh.append(click)
                continue
            # A user's repeats are one vote, so that nobody makes an item popular alone.
            repeat = click.item in [held.item for held in history.clicks]
            lesson = self._open.pop(event.user, None) or self._lesson(event.user, history)
            previous = history.clicks[-1] if history.clicks else None
            outcome = rules.apply(history, event)
            if outcome is Outcome.FORGOTTEN:
                self._forget(event.user)
            elif outcome in UNCHANGED or outcome is Outcome.HIDDEN:
                if lesson.size > 0:
                    self._open[event.user] = lesson
            else:
                fresh.append(click)
                if not repeat:
                    votes.append(click)
                if previous and outcome is not Outcome.LATE and click.time > learned_until:
                    self._teach(lesson, click, rules.linked(previous, click), lots[event.user])
                    if outcome is Outcome.EXTENDED:
                        self._open[event.user] = lesson
        for user, history in histories.items():
            self.ledger.write(ledger.save(user, history), now)
        self._bound(now)
        return fresh, votes

    def describe(self, user: str, profile: Attributes) -> None:
        if profile and lot(ledger.user_key(user)) < self.share:
            self.profiles[user] = profile
        else:
            self.profiles.pop(user, None)

    def take(self) -> list[Lesson]:
        lessons, self.lessons, self.size = self.lessons, [], 0
        self._open.clear()
        return lessons

    def _lesson(self, user: str, history: History) -> Lesson:
        stretch = Stretch.of(history, self._rules, self.profiles.get(user, ""))
        return Lesson(user, stretch, first=len(stretch.session))

    def _teach(self, lesson: Lesson, click: Click, linked: bool, place: float) -> None:
        self.visits[not linked] += 1
        # The next visit follows other laws than the next click, and is learned only where visits are mostly
        # single clicks, which would otherwise leave little to learn from.
        if not linked and self.visits[1] < 2 * self.visits[0]:
            return
        held_out = place < self._settings.held_out * self.share
        if not lesson.size:
            (self.validation if held_out else self.lessons).append(lesson)
        lesson.stretch.session.append(click)
        self.size += not held_out

    def _forget(self, user: str) -> None:
        self.lessons = [lesson for lesson in self.lessons if lesson.user != user]
        self.validation = [lesson for lesson in self.validation if lesson.user != user]
        self.size = examples_in(self.lessons)

    def _bound(self, now: int) -> None:
        self.ledger.expire(now - self._rules.window - self._rules.gap)
        held = len(self.ledger.records)
        if max(held, len(self.profiles) / _PROFILES_PER_HISTORY) > self._settings.max_users:
            self.share *= 0.8
            gone = [key for key in self.ledger.records if key[:1] == ledger.USER and lot(key) >= self.share]
            self.ledger.write(dict.fromkeys(gone), now)
            self.profiles = {u: p for u, p in self.profiles.items() if lot(ledger.user_key(u)) < self.share}
        elif max(held, len(self.profiles)) < self._settings.max_users / 4:
            self.share = min(self.share * 1.001, 1.0)
        surplus = examples_in(self.validation) - VALIDATION_EXAMPLES
        while self.validation and surplus >= self.validation[0].size:
            surplus -= self.validation.pop(0).size


def examples_in(lessons: Iterable[Lesson]) -> int:
    return sum(lesson.size for lesson in lessons)
