"""How far the trainer is behind its clicks, and how large a sample of users it can keep up with.

Only offsets and the trainer's own clock count, since a record's time is its producer's to choose.
"""

from collections import deque
from typing import NamedTuple

_SMALL_BACKLOG = 10_000  # events that are no reason to thin, however long they have waited
_SPARE = 1.2  # a trainer that is behind must read this much faster than clicks come, since rounds take time too
_THINNER, _WIDER, _LEAST_SHARE = 0.6, 1.1, 0.01
_MOST_MARKS = 1000


class _Totals(NamedTuple):
    time: float
    read: int
    written: int


class Lag:
    def __init__(self, now: float, patience: float) -> None:
        self.read_until = now  # all that the topic held at this time has been read
        self.events = 0
        self._patience, self._polled = patience, now
        self._marks: deque[tuple[float, dict[int, int]]] = deque()  # the topic's ends at some times
        self._totals: _Totals | None = None  # now
        self._judged: _Totals | None = None  # when `share` last was

    def follow(self, now: float, positions: dict[int, int], ends: dict[int, int]) -> None:
        """Call after each poll. What a poll hears of the ends may be as old as the poll before."""
        if len(self._marks) >= _MOST_MARKS:
            self._marks = deque(list(self._marks)[::2])
        self._marks.append((self._polled, ends))
        while self._marks and all(positions[partition] >= end for partition, end in self._marks[0][1].items()):
            self.read_until = self._marks.popleft()[0]
        self.events = sum(max(end - positions[partition], 0) for partition, end in ends.items())
        read = sum(positions.values())
        self._polled, self._totals = now, _Totals(now, read, read + self.events)

    def resume(self) -> None:
        """Call after a round, which says nothing of how fast the trainer reads."""
        self._judged = None

    def share(self, present: float, limit: float) -> float:
        """The new `limit` on the share of users in the sample, whose `present` share may be below it."""
        now, before = self._totals, self._judged or self._totals
        if not now or not before or now.time - before.time < self._patience / 4:
            self._judged = before
            return limit
        self._judged = now
        if self.events <= _SMALL_BACKLOG:
            return min(limit * _WIDER, 1.0)
        losing = now.read - before.read < _SPARE * (now.written - before.written)
        late = now.time - self.read_until > self._patience
        return max(present * _THINNER, _LEAST_SHARE) if losing and late else limit
