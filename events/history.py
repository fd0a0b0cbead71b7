"""One user's record: the window's clicks in time order, and a summary of older ones.

The session, the seen items and the recognition of resends are views of it.
"""

from bisect import bisect_left, bisect_right
from enum import Enum, IntEnum
from operator import attrgetter

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from liverecall.errors import StateError
from liverecall.events import summary as summaries
from liverecall.events.attributes import unpack
from liverecall.events.event import FORGET, Click, Event, event_type
from liverecall.events.settings import HistorySettings
from liverecall.events.summary import Summary, last_time

FORMAT = 2  # format 1 ends at `lead`
_PASSER_BY_CLICKS = 5
_NEVER = 1 << 30
_time, _item = attrgetter("time"), attrgetter("item")


class Outcome(Enum):
    """What an event did to its user's record."""

    EXTENDED = "extended"  # one more click at the end of the session
    OPENED = "opened"  # the first click of a new session
    LATE = "late"  # took its place before a newer click
    HIDDEN = "hidden"  # keeps its item out of the lists
    FORGOTTEN = "forgotten"
    DUPLICATE = "duplicate"
    TOO_LATE = "too_late"
    IGNORED = "ignored"

    __hash__ = object.__hash__  # Enum's own is Python code, and outcomes are counted per event


UNCHANGED = frozenset({Outcome.DUPLICATE, Outcome.TOO_LATE, Outcome.IGNORED})


class Transition(IntEnum):
    """How a click follows the same user's previous one."""

    NONE = 0  # it follows nothing, or is no click
    PAIR = 1  # the same visit, and an item that the user has not touched within the window
    REPEAT = 2  # the same visit, but an item that they have
    RETURN = 3  # another visit


class History(Struct, array_like=True, omit_defaults=True, gc=False):
    format: int
    clicks: list[Click] = []
    start: int = 0  # clicks[start:] is the session, clicks[:start] the long-term part
    base: int = 0  # the oldest click's position in its session, so that trimming moves no cut
    offsets: dict[int, int] = {}  # the last offset applied from each partition of the clicks topic
    hidden: dict[str, int] = {}  # items to keep out of the lists, and since when
    floor: int = -1  # events up to this time were forgotten
    lead: int = 0  # how far `floor` lies past the `forget` itself, where a click's clock was ahead
    summary: Summary = {}  # of the clicks that have been trimmed away
    link: str = ""  # reserved for logins: the user whom this visitor's events go to
    aliases: list[str] = []  # reserved for logins: the visitors merged into this user

    def encode(self) -> bytes:
        return _encode(self)

    @staticmethod
    def decode(record: bytes | None) -> "History":
        if record is None:
            return History(FORMAT)
        try:
            history = _decode(record)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise StateError(f"a user record is damaged or from a newer release: {error}") from None
        if not 1 <= history.format <= FORMAT:
            raise StateError(f"a user record has format {history.format}, not {FORMAT}: upgrade liverecall")
        history.format = FORMAT
        if not 0 <= history.start < max(len(history.clicks), 1):
            raise StateError("a user record is damaged: its session lies outside its clicks")
        if (clicks := history.clicks) and not clicks[0].time <= clicks[history.start].time <= clicks[-1].time:
            raise StateError("a user record is damaged: its clicks are out of order")
        return history

    def attribute_sets(self) -> dict[str, list[str]]:
        """The distinct values of each attribute in the long-term part, newest first."""
        sets: dict[str, dict[str, None]] = {}
        for click in reversed(self.clicks[: self.start]):
            for name, values in {"item_id": [click.item], **unpack(click.attributes)}.items():
                sets.setdefault(name, {}).update(dict.fromkeys(values))
        return {name: list(values) for name, values in sets.items()}


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(History).decode


class HistoryPolicy:
    """How an event changes a history."""

    def __init__(self, settings: HistorySettings) -> None:
        self.gap, self.session_max = settings.session_gap, settings.session_max
        self.window, self.history_max = settings.window, settings.history_max
        self.exclude_seen = settings.exclude_seen
        self.idle = self.window + self.gap  # after this long without an event, a user's window and list expire
        self.memory = max(settings.memory, self.window)
        self.purchase_types = frozenset(map(event_type, settings.purchase_types))
        self._counted = frozenset(map(event_type, settings.count_types))
        self._ignored = frozenset(map(event_type, settings.ignore_types)) - self._counted
        self._hiding = frozenset(map(event_type, settings.exclude_types)) - self._counted

    def counts(self, kind: str) -> bool:
        """Whether events of this type are clicks."""
        if self._counted:
            return kind in self._counted
        return kind not in self._ignored and kind not in self._hiding and kind != FORGET

    def linked(self, earlier: Click, later: Click) -> bool:
        """Whether two consecutive clicks share a session, its greatest length aside."""
        return later.time - earlier.time < self.gap or (later.session == earlier.session != "")

    def resumed(self, history: History) -> bool:
        """Whether the session only began because the one before was full."""
        return history.start > 0 and self.linked(history.clicks[history.start - 1], history.clicks[history.start])

    def first_seen(self, long: int) -> int:
        """Of `long` long-term clicks and then the session's, the place from which their items count as seen."""
        return {"window": 0, "session": long, "none": _NEVER}[self.exclude_seen]

    def seen(self, summary: Summary, long: list[Click], session: list[Click]) -> list[str]:
        """The items that a list leaves out as seen, the session's last."""
        first = self.first_seen(len(long))
        items = [click.item for click in (long + session)[first:]]
        if summary and session and self.exclude_seen == "window":  # more than `history_max` may lie in the window
            return [*summaries.since(summary, session[0].time - self.window), *items]
        return items

    def transition(self, history: History) -> Transition:
        """How the newest click follows the one before."""
        clicks, click = history.clicks, history.clicks[-1]
        if len(clicks) == 1:
            return Transition.NONE
        if not self.linked(clicks[-2], click):
            return Transition.RETURN
        since = click.time - self.window
        recent = clicks[bisect_left(clicks, since, key=_time) if clicks[0].time < since else 0 : -1]
        trimmed = click.item in history.summary and last_time(history.summary[click.item]) >= since
        return Transition.REPEAT if trimmed or click.item in map(_item, recent) else Transition.PAIR

    def dormant(self, history: History) -> History | None:
        """What is kept of a user who has been idle for a window: nothing of a passer-by, and no click of anyone."""
        if self.memory == self.window or self._passer_by(history):
            return None
        summary = summaries.with_clicks(history.summary, history.clicks, self.purchase_types)
        return replace(history, clicks=[], start=0, base=0, summary=summary)

    def apply(self, history: History, event: Event) -> Outcome:
        click = event.click
        if click.time <= history.floor - history.lead * (click.type == FORGET):
            return Outcome.TOO_LATE
        if click.type == FORGET:
            held = (
                *map(_time, history.clicks[-1:]),
                *history.hidden.values(),
                *map(last_time, history.summary.values()),
            )
            history.floor = max(click.time, history.floor, *held)
            history.lead = history.floor - click.time
            history.clicks, history.hidden, history.offsets, history.summary = [], {}, {}, {}
            history.start = history.base = 0
            return Outcome.FORGOTTEN
        if self.counts(click.type):
            outcome = Outcome.DUPLICATE if self.is_resend(history, event) else self.insert(history, click)
        elif click.type in self._hiding:
            outcome = self._hide(history, event)
        else:
            return Outcome.IGNORED
        if event.offset >= 0 and outcome not in UNCHANGED:
            history.offsets[event.partition] = event.offset
        return outcome

    def _hide(self, history: History, event: Event) -> Outcome:
        if event.click.item in history.hidden:
            return Outcome.DUPLICATE
        history.hidden = dict([*history.hidden.items(), (event.click.item, event.click.time)][-self.history_max :])
        if len(history.clicks) - history.start > self.session_max:  # stored under a higher setting
            self._cut(history)
        return Outcome.HIDDEN

    @staticmethod
    def is_resend(history: History, event: Event) -> bool:
        click, clicks = event.click, history.clicks
        if click.id and any(held.id == click.id for held in clicks):
            return True
        if not clicks or click.time > clicks[-1].time:
            return False
        # The offset recognises a redelivery even after its click has been trimmed away. It is asked only
        # here, past the test for a newer click, so that a recreated topic's low offsets lose nothing new.
        if 0 <= event.offset <= history.offsets.get(event.partition, -1):
            return True
        ties = clicks[bisect_left(clicks, click.time, key=_time) : bisect_right(clicks, click.time, key=_time)]
        return any(held.item == click.item and held.type == click.type for held in ties)

    def insert(self, history: History, click: Click) -> Outcome:
        clicks = history.clicks
        if not clicks or click.time >= clicks[-1].time:
            extends = 0 < len(clicks) - history.start < self.session_max and self.linked(clicks[-1], click)
            if clicks and click.time - clicks[-1].time > self.idle and self._passer_by(history):
                clicks.clear()  # as if the record had expired, which it has unless an old log is being sent
                history.base = 0
            clicks.append(click)
            if extends:
                return Outcome.EXTENDED
            history.start = len(clicks) - 1
            self._trim(history)
            return Outcome.OPENED
        place = bisect_right(clicks, click.time, key=_time)
        full = history.start >= self.history_max
        if place == 0 and (full or click.time < clicks[history.start].time - self.window):
            summary = summaries.with_clicks(history.summary, [click], self.purchase_types)
            if summary == history.summary or click.time < clicks[history.start].time - self.memory:
                return Outcome.TOO_LATE
            history.summary = summary
            return Outcome.LATE
        clicks.insert(place, click)
        self._cut(history)
        return Outcome.LATE

    def _passer_by(self, history: History) -> bool:
        """One visit of a few clicks, without a purchase or a dislike."""
        clicks = history.clicks
        if history.summary or history.hidden or len(clicks) >= _PASSER_BY_CLICKS:
            return False
        return all(map(self.linked, clicks, clicks[1:])) and self.purchase_types.isdisjoint(c.type for c in clicks)

    def _cut(self, history: History) -> None:
        """Find where the newest session starts."""
        last = len(history.clicks) - 1
        history.start = max(last - self._position(history, last), 0)
        self._trim(history)

    def _position(self, history: History, index: int) -> int:
        """A click's position in its session."""
        clicks, first = history.clicks, index
        while first and self.linked(clicks[first - 1], clicks[first]):
            first -= 1
        return (index - first + (0 if first else history.base)) % self.session_max

    def _trim(self, history: History) -> None:
        clicks, start = history.clicks, history.start
        horizon = clicks[start].time - self.window
        if clicks[0].time < horizon or start > self.history_max:
            drop = max(bisect_left(clicks, horizon, key=_time), start - self.history_max)
            history.summary = summaries.with_clicks(history.summary, clicks[:drop], self.purchase_types)
            history.base = self._position(history, drop)
            history.start -= drop
            del clicks[:drop]
        history.summary = summaries.since(history.summary, clicks[history.start].time - self.memory)
