"""The present in event time, told so that no single client can move it."""

from collections.abc import Sequence
from statistics import median_high

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from liverecall.events.event import Event
from liverecall.events.wire import MAX_AHEAD
from liverecall.settings import MINUTE

_VOTERS, _QUORUM = 41, 5
_REWIND_AFTER = 500  # events in a row that are well behind


class Clock(Struct):
    """The median of the newest times of the users who were heard from last."""

    now: int = 0  # 0 until enough users have been heard
    votes: dict[int, int] = {}  # by a hash of the user, the newest last
    behind: int = 0

    def hear(self, events: Sequence[Event]) -> None:
        """`events` come in the order of arrival. Only lasting evidence turns the clock back, and never far."""
        heard: dict[int, int] = {}
        for event in reversed(events):
            heard.setdefault(xxh3_64_intdigest(event.user.encode()), event.click.time)
            if len(heard) == _VOTERS:
                break
        earlier = [vote for vote in self.votes.items() if vote[0] not in heard]
        self.votes = dict([*earlier, *reversed(heard.items())][-_VOTERS:])
        if len(self.votes) >= _QUORUM:
            median = median_high(self.votes.values())
            self.behind = self.behind + len(events) if 10 * MINUTE < self.now - median <= MAX_AHEAD else 0
            if median > self.now or self.behind >= _REWIND_AFTER:
                self.now, self.behind = median, 0
