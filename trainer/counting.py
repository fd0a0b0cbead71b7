"""Counting clicks and pairs, with the meaning of "recent" learned from the clicks themselves."""

from collections.abc import Sequence
from enum import IntEnum

import msgspec
import numpy as np
from msgspec import Struct
from numba import njit

from liverecall.events.event import Click
from liverecall.model.search.counts import (
    COLUMN_HALF_LIVES,
    ENGAGED,
    FOLLOWING,
    HALF_LIVES,
    LASTING,
    PASSING,
    Counts,
    CountsUpdate,
    CountTotals,
    Doubles,
    counts_of,
)
from liverecall.model.search.neighbours import CONTEXT
from liverecall.model.vocabulary import Ints, Vocabulary
from liverecall.settings import HOUR, MINUTE
from liverecall.trainer.state import State

_MEMORY = 20_000  # clicks over which the mixture's weights are averaged
_LEAST_WEIGHT = 0.002
_LONGEST_SPAN = int(500 * HALF_LIVES[0])  # from the origin; newer clicks weigh more, up to what a double holds
_ACROSS_VISITS = 0.3  # the strength of a pair whose clicks lie in different visits


class Role(IntEnum):
    PASSING = 0  # a user's first click
    CONFIRMED = 1  # that click again, once they have clicked a second item
    OPENING = 2  # the first click of a later visit
    FOLLOWING = 3


class CountedClick(Struct, gc=False):
    """A click on an item that is new to its user, so that nobody makes an item or a pair popular alone."""

    click: Click
    role: Role
    context: Sequence[str] = ()  # the distinct items that the user clicked before, the newest first


_COLUMNS = np.zeros((len(Role), len(COLUMN_HALF_LIVES)))  # what a click in each role adds
_COLUMNS[Role.CONFIRMED :, ENGAGED] = _COLUMNS[Role.FOLLOWING, FOLLOWING] = _COLUMNS[Role.PASSING, PASSING] = 1
_COLUMNS[Role.CONFIRMED, PASSING] = -1


class Counter:
    """Popularity is a mixture of time-decayed shares, one for each half-life, and of a uniform share as the floor.

    Each minute's clicks are first predicted and then counted, and online EM moves the mixture's weights
    toward whichever half-lives predicted them. News settles on minutes, a shop on weeks.
    """

    def __init__(self, items: Vocabulary) -> None:
        self._items, self.counts = items, Counts(items.names)
        self._evidence: Doubles = np.ones(len(HALF_LIVES) + 1)
        self._changed: set[int] | None = None  # rows since the last update; None if the next must be whole

    @property
    def now(self) -> int:
        return self.counts.totals.now

    @property
    def half_life(self) -> float:
        """The mixture's median half-life, in milliseconds."""
        cumulative = np.cumsum(self.counts.totals.mixture[:-1])
        return float(HALF_LIVES[np.searchsorted(cumulative, cumulative[-1] / 2)])

    def add(self, counted: Sequence[CountedClick], now: int) -> None:
        """Count clicks in time order. None counts as later than `now`."""
        counts, totals, rows_of = self.counts, self.counts.totals, self._items.rows
        if not (counted := [one for one in counted if one.click.item in rows_of]):
            return
        counts.make_room()
        rows, roles = self._items.find([one.click.item for one in counted]), np.array([one.role for one in counted])
        times = np.array([one.click.time for one in counted]).clip(max=now)
        if not totals.now:  # what was counted before there was a present counts as of now
            totals.origin = int(times.max())
        totals.now, sums = max(totals.now, int(times.max())), np.array(totals.clicks)
        if (span := totals.now - totals.origin) > _LONGEST_SPAN:
            counts.decay(span)
            sums *= np.exp2(-span / COLUMN_HALF_LIVES)
            totals.origin, totals.decayed = totals.now, totals.decayed + span
        tables = (counts.clicks, counts.first_click, sums, self._evidence)
        mixture = _add(*tables, rows, times, roles, totals.origin, len(rows_of))
        totals.clicks, totals.mixture = sums.tolist(), mixture.tolist()
        # Which items go together changes more slowly than which are popular.
        totals.pair_half_life = max(4 * float(np.exp(np.log(HALF_LIVES) @ mixture[:-1] / mixture[:-1].sum())), HOUR)

        contexts = np.zeros((len(counted), CONTEXT), np.int64)
        filled = np.arange(CONTEXT) < np.array([len(one.context) for one in counted])[:, None]
        contexts[filled] = earlier = self._items.find([item for one in counted for item in one.context])
        strengths = np.where(roles == Role.FOLLOWING, 1, _ACROSS_VISITS).astype(np.float32)
        dropped = counts.neighbours.count(rows, times, contexts, strengths, totals.pair_half_life)
        if self._changed is not None:
            self._changed.update(rows.tolist(), earlier.tolist(), dropped.tolist())

    def shares(self, span: float = 0) -> Doubles:
        """Each row's popularity; zero for rows that stand for no item."""
        self.counts.totals.items = len(self._items.rows)
        shares = self.counts.shares(span)
        shares[self._items.vacant] = 0
        return shares

    def lasting(self) -> Doubles:
        """Each row's clicks at the longest half-life, as of now, whoever made them."""
        self.counts.make_room()
        clicks = self.counts.clicks[: len(self._items)]
        return (clicks[:, LASTING] + clicks[:, PASSING.stop - 1]) / float(self.counts.one_click()[LASTING])

    def assume(self, shares: Doubles, now: int) -> None:
        self.counts = counts_of(self._items.names, np.maximum(shares, 0.1 * (shares > 0) / len(shares)), now)

    def rewind(self, present: int) -> None:
        """Call the newest counted time by an earlier name. What has decayed stays so."""
        totals = self.counts.totals
        totals.origin, totals.now = totals.origin - (totals.now - present), present

    def retire(self, rows: Ints) -> None:
        if len(rows):
            self.counts.retire(rows)
            self.counts.totals.clicks = self.counts.clicks.sum(axis=0).tolist()
            self.touch(rows.tolist())

    def touch(self, rows: list[int]) -> None:
        """Put these rows in the next update."""
        if self._changed is not None:
            self._changed.update(rows)

    def take_update(self) -> CountsUpdate:
        changed, self._changed = self._changed, set()
        self.counts.totals.items = len(self._items.rows)
        return self.counts.take(None if changed is None else np.array(sorted(changed), np.int64))

    def start_over(self) -> None:
        """Make the next update whole, for a reader that has had none."""
        self._changed = None

    def state_dict(self) -> State:
        whole = self.counts.take(neighbours=1 << 30)
        return whole.arrays | {"count_totals": whole.totals, "evidence": self._evidence}

    def load_state_dict(self, state: State) -> None:
        totals, self._evidence = msgspec.convert(state["count_totals"], CountTotals), state["evidence"]
        self.counts.apply(CountsUpdate(True, totals, self._items.names[: len(state["rows"])], state))


def state_of_format_1(items: int, clicks: Doubles, totals: Doubles, evidence: Doubles, now: int, origin: int) -> State:
    """Format 1 counted all clicks alike, and no pairs."""
    counts, padding = Counts([""] * items), len(COLUMN_HALF_LIVES) - len(totals)
    counts.clicks = np.pad(clicks, [(0, 0), (0, padding)])
    counts.totals = CountTotals([*totals.tolist(), *[0.0] * padding], _mixture(evidence).tolist(), now, origin)
    return counts.take().arrays | {"count_totals": msgspec.to_builtins(counts.totals), "evidence": evidence}


@njit(cache=True)
def _mixture(evidence: Doubles) -> Doubles:
    weights = evidence / evidence.sum() + _LEAST_WEIGHT
    mixture: Doubles = weights / weights.sum()
    return mixture


@njit(cache=True)
def _add(
    clicks: Doubles,
    first_click: Ints,
    totals: Doubles,
    evidence: Doubles,
    rows: Ints,
    times: Ints,
    roles: Ints,
    origin: int,
    items: int,
) -> Doubles:
    start, engaged = 0, len(HALF_LIVES)
    while start < len(rows):
        end, weights, credit, predicted = start, _mixture(evidence), np.zeros(len(evidence)), 0
        while end < len(rows) and (times[end] // MINUTE == times[start] // MINUTE or roles[end] == Role.CONFIRMED):
            if roles[end] >= Role.OPENING:
                likelihood = weights / items
                likelihood[:-1] = weights[:-1] * clicks[rows[end], :engaged] / np.maximum(totals[:engaged], 1e-300)
                credit, predicted = credit + likelihood / likelihood.sum(), predicted + 1
            end += 1
        evidence[:] = evidence * np.exp(-predicted / min(_MEMORY, 50 + evidence.sum() * 2)) + credit
        for click in range(start, end):
            row, added = rows[click], _COLUMNS[roles[click]] * np.exp2((times[click] - origin) / COLUMN_HALF_LIVES)
            added = np.maximum(added, -clicks[row])  # rounding, or a first click that was never counted
            clicks[row] += added
            totals += added
            first_click[row] = first_click[row] or times[click]
        start = end
    return _mixture(evidence)
