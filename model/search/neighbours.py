"""For each item, the items that were clicked near it, with time-decayed weights, in a bounded amount of memory."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from liverecall.model.vocabulary import Floats, Ints, grown

# A pair has four weights: "clicked next" and "clicked nearby", each at a short and at a long half-life.
NEXT_FAST, NEXT_SLOW, NEAR_FAST, NEAR_SLOW = range(4)
WEIGHTS = 4
SLOWER = 16  # the long half-life over the short
CONTEXT = 10  # earlier clicks that a click is paired with
MAX_PAIRS = 8_000_000  # 160 MB
_MAX_LENGTH = 512  # a longer row loses its weaker half, which leaves new neighbours room to prove themselves


class NeighbourRows(NamedTuple):
    """Item i's neighbours are others[starts[i]:][:lengths[i]]. Weights are as of the item's origin."""

    starts: Ints
    lengths: Ints
    capacities: Ints
    origins: Ints
    totals: Floats  # [items, WEIGHTS], including what was dropped
    others: NDArray[np.int32]  # 0 for an item that has retired
    weights: Floats  # [pairs, WEIGHTS]


class Neighbours:
    def __init__(self) -> None:
        self.rows = NeighbourRows._make(
            [*np.zeros((4, 1), np.int64), _no_weights(1), np.zeros(0, np.int32), _no_weights(0)]
        )
        self._end = 0  # of the pairs in use

    def make_room(self, items: int) -> None:
        if items > len(self.rows.starts):
            self.rows = NeighbourRows._make([*(grown(part, items) for part in self.rows[:5]), *self.rows[5:]])

    def count(self, items: Ints, times: Ints, contexts: Ints, strengths: Floats, half_life: float) -> Ints:
        """Pair each click with its [CONTEXT] earlier items, the newest first. Returns the rows dropped for room."""
        done, dropped = 0, [items[:0]]
        while True:
            done, self._end = _count(self.rows, self._end, done, items, times, contexts, strengths, half_life)
            if done == len(items):
                return np.concatenate(dropped)
            dropped.append(self._drop_idle())
            self._compact(0)

    def take(self, rows: Ints, most: int = _MAX_LENGTH) -> dict[str, np.ndarray]:
        """These rows, with no more than the `most` strongest neighbours of each."""
        mine, lengths = self.rows, self.rows.lengths[rows].clip(max=most)
        places = _strongest(mine, rows, lengths)
        by_item = {"lengths": lengths, "origins": mine.origins[rows], "totals": mine.totals[rows]}
        return by_item | {"others": mine.others[places], "weights": mine.weights[places]}

    def put(self, rows: Ints, taken: dict[str, np.ndarray]) -> None:
        lengths, pairs = taken["lengths"], len(taken["others"])
        self.rows.lengths[rows] = 0
        if self._end + pairs > len(self.rows.others):
            self._compact(pairs)
        mine, added = self.rows, slice(self._end, self._end + pairs)
        mine.starts[rows], self._end = self._end + np.cumsum(lengths) - lengths, added.stop
        mine.lengths[rows] = mine.capacities[rows] = lengths
        mine.origins[rows], mine.totals[rows] = taken["origins"], taken["totals"]
        mine.others[added], mine.weights[added] = taken["others"], taken["weights"]

    def retire(self, rows: Ints) -> None:
        mine, retired = self.rows, np.zeros(len(self.rows.starts), np.bool_)
        retired[rows], mine.lengths[rows], mine.totals[rows] = True, 0, 0
        mine.weights[gone := retired[mine.others]] = 0
        mine.others[gone] = 0

    def _drop_idle(self) -> Ints:
        """Past half of the memory, the items that were counted longest ago lose their neighbours."""
        mine = self.rows
        newest_first = np.argsort(-mine.origins, kind="stable")
        idle = newest_first[(np.cumsum(mine.lengths[newest_first]) > MAX_PAIRS // 2) & (mine.lengths[newest_first] > 0)]
        mine.lengths[idle], mine.totals[idle] = 0, 0
        return idle

    def _compact(self, spare: int) -> None:
        mine = self.rows
        places = _strongest(mine, np.arange(len(mine.lengths)), mine.lengths)
        size, self._end = max(2 * (len(places) + spare), 50_000), len(places)
        others, weights = np.zeros(size, np.int32), _no_weights(size)
        others[: self._end], weights[: self._end] = mine.others[places], mine.weights[places]
        starts = np.cumsum(mine.lengths) - mine.lengths
        self.rows = mine._replace(starts=starts, capacities=mine.lengths.copy(), others=others, weights=weights)


def _no_weights(rows: int) -> Floats:
    return np.zeros((rows, WEIGHTS), np.float32)


@njit(cache=True, nogil=True)
def growth(rows: NeighbourRows, item: int, time: int, half_life: float) -> tuple[float, float]:
    """What one pair at this time weighs in the item's row, at the short half-life and at the long."""
    half_lives = (time - rows.origins[item]) / half_life
    return 2.0 ** min(half_lives, 60.0), 2.0 ** min(half_lives / SLOWER, 60.0)


@njit(cache=True, nogil=True)
def _count(
    rows: NeighbourRows,
    end: int,
    first: int,
    items: Ints,
    times: Ints,
    contexts: Ints,
    strengths: Floats,
    half_life: float,
) -> tuple[int, int]:
    """Goes on until room may run out. Returns how many clicks are done, and where the pairs end."""
    for click in range(first, len(items)):
        if end + 2 * (CONTEXT + 1) * _MAX_LENGTH > len(rows.others):
            return click, end
        item, time, strength = items[click], times[click], strengths[click]
        for back, earlier in enumerate(contexts[click]):
            if item and earlier:
                near, wide = strength / (back + 1), strength / (back + 1) ** 0.5
                end = _add(rows, end, earlier, item, time, half_life, strength * (back == 0), near, wide)
                end = _add(rows, end, item, earlier, time, half_life, 0.0, near / 2, wide)
    return len(items), end


@njit(cache=True, nogil=True)
def _add(
    rows: NeighbourRows,
    end: int,
    item: int,
    other: int,
    time: int,
    half_life: float,
    after: float,
    near: float,
    wide: float,
) -> int:
    start, length = rows.starts[item], rows.lengths[item]
    fast, slow = growth(rows, item, time, half_life)
    if fast > 1.2:  # newer pairs weigh more, so that a row is decayed only now and then
        decay = np.array([1 / fast, 1 / slow, 1 / fast, 1 / slow], np.float32)
        rows.weights[start : start + length] *= decay
        rows.totals[item] *= decay
        rows.origins[item], fast, slow = time, 1.0, 1.0
    place = start
    while place < start + length and rows.others[place] != other:
        place += 1
    if place == start + length:
        if length == rows.capacities[item]:
            kept = _strongest_of(rows, item, length if length < _MAX_LENGTH else length // 2)
            start, length = end, len(kept)
            rows.others[start : start + length] = rows.others[kept]
            rows.weights[start : start + length] = rows.weights[kept]
            rows.starts[item], rows.capacities[item] = start, min(max(2 * length, 4), _MAX_LENGTH)
            end += rows.capacities[item]
        place, rows.lengths[item] = start + length, length + 1
        rows.others[place], rows.weights[place] = other, 0
    for kind, weight in enumerate((after * fast, after * slow, near * fast, wide * slow)):
        rows.weights[place, kind] += weight
        rows.totals[item, kind] += weight
    return end


@njit(cache=True, nogil=True)
def _strongest_of(rows: NeighbourRows, item: int, count: int) -> Ints:
    start, length = rows.starts[item], rows.lengths[item]
    if count == length:
        return np.arange(start, start + length)
    weights = rows.weights[start : start + length]
    strength = 4 * (weights[:, NEXT_FAST] + weights[:, NEAR_FAST]) + weights[:, NEXT_SLOW] + weights[:, NEAR_SLOW]
    places: Ints = start + np.argsort(-strength)[:count]
    return places


@njit(cache=True, nogil=True)
def _strongest(rows: NeighbourRows, items: Ints, counts: Ints) -> Ints:
    places, done = np.empty(counts.sum(), np.int64), 0
    for item, count in zip(items, counts):
        if count:
            places[done : done + count] = _strongest_of(rows, item, count)
            done += count
    return places
