"""What the trainer has counted of each item: clicks at many half-lives, and neighbours.

Rows are the trainer's. Each version brings the rows that changed, so a worker holds a copy that no weights own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from liverecall.model.search.neighbours import Neighbours
from liverecall.model.vocabulary import Ints, grown
from liverecall.settings import DAY, MINUTE

Doubles = NDArray[np.float64]

HALF_LIVES = 1.25 * MINUTE * 4.0 ** np.arange(9)  # from 75 seconds to 57 days
# The columns of `Counts.clicks`: clicks by users who have clicked more than one item; those of them that went on with
# a visit; and clicks by passers-by, who have not.
ENGAGED, FOLLOWING, PASSING = slice(0, 9), slice(9, 12), slice(12, 14)
LASTING = ENGAGED.stop - 1  # the longest half-life
COLUMN_HALF_LIVES = np.concatenate([HALF_LIVES, HALF_LIVES[[1, 3, 6]], HALF_LIVES[[3, 8]]])
_PASSERS_BY_REACH = 30  # they can make an item as popular as the one in this place, and no more
PUBLISHED_NEIGHBOURS = 160


class CountTotals(Struct):
    """What holds for all rows."""

    clicks: Sequence[float] = (0.0,) * len(COLUMN_HALF_LIVES)
    mixture: Sequence[float] = (0.1,) * (len(HALF_LIVES) + 1)  # the weight of each half-life, and of a uniform share
    now: int = 0  # the newest counted time
    origin: int = 0  # clicks are as of this time, and newer ones weigh more
    decayed: int = 0  # by how many milliseconds all rows have been decayed so far
    items: int = 0
    pair_half_life: float = float(DAY)  # the short one


@dataclass
class CountsUpdate:
    whole: bool  # it replaces all earlier ones
    totals: CountTotals
    names: list[str]  # empty for a row that stands for no item
    arrays: dict[str, np.ndarray]  # `rows`, and what they hold


class Counts:
    def __init__(self, names: list[str] | None = None) -> None:
        self.names, self.totals = names or [""], CountTotals()
        self.clicks: Doubles = np.zeros((1, len(COLUMN_HALF_LIVES)))
        self.first_click = np.zeros(1, np.int64)
        self.neighbours = Neighbours()

    def make_room(self) -> None:
        self.clicks, self.first_click = grown(self.clicks, len(self.names)), grown(self.first_click, len(self.names))
        self.neighbours.make_room(len(self.names))

    def shares(self, span: float = 0) -> Doubles:
        """By row, about the probability of being clicked next; or, given a `span`, at any time within the last such."""
        totals, mixture = np.array(self.totals.clicks), np.array(self.totals.mixture)
        if shortest := min(int(np.searchsorted(HALF_LIVES, span / 4)), LASTING):
            mixture[shortest], mixture[:shortest] = mixture[: shortest + 1].sum(), 0
        weights = np.zeros((len(totals), 2))
        weights[ENGAGED, 0] = mixture[:-1] / totals[ENGAGED].clip(1e-300)
        weights[PASSING, 1] = [mixture[:5].sum(), mixture[5:].sum()] / (totals[PASSING] + totals[[3, LASTING]]).clip(
            1e-300
        )
        self.make_room()
        engaged, passing = (weights.T @ self.clicks[: len(self.names)].T).clip(0)
        engaged += mixture[-1] / max(self.totals.items, 1)
        # Passers-by fill part of the gap up to a limit, which is never less than one engaged click's share.
        place = max(len(engaged) - min(_PASSERS_BY_REACH, self.totals.items // 3 + 1), 0)
        limit = max(np.partition(engaged, place)[place], 1 / (1 + totals[LASTING] / self.one_click()[LASTING]))
        shares: Doubles = engaged + (limit - engaged).clip(0) * passing / (limit + passing)
        return shares

    def one_click(self) -> Doubles:
        """What a click at present weighs in each column."""
        weights: Doubles = np.exp2(np.minimum((self.totals.now - self.totals.origin) / COLUMN_HALF_LIVES, 900))
        return weights

    def decay(self, span: int) -> None:
        self.clicks *= np.exp2(-span / COLUMN_HALF_LIVES)

    def retire(self, rows: Ints) -> None:
        self.clicks[rows] = self.first_click[rows] = 0
        self.neighbours.retire(rows)

    def take(self, rows: Ints | None = None, neighbours: int = PUBLISHED_NEIGHBOURS) -> CountsUpdate:
        """These rows, or all, for a copy to `apply`."""
        self.make_room()
        taken = np.arange(len(self.names)) if rows is None else rows
        arrays = {"rows": taken, "clicks": self.clicks[taken], "first_click": self.first_click[taken]}
        names, pairs = [self.names[row] for row in taken.tolist()], self.neighbours.take(taken, neighbours)
        return CountsUpdate(rows is None, structs.replace(self.totals), names, arrays | pairs)

    def apply(self, update: CountsUpdate) -> None:
        rows, names = update.arrays["rows"], self.names
        names += [""] * (int(rows.max(initial=0)) + 1 - len(names))
        self.make_room()
        if reused := [row for row, name in zip(rows.tolist(), update.names) if names[row] not in ("", name)]:
            self.retire(np.array(reused))
        if span := update.totals.decayed - self.totals.decayed:
            self.decay(span)
        for row, name in zip(rows.tolist(), update.names):
            names[row] = name
        self.totals = structs.replace(update.totals)
        self.clicks[rows], self.first_click[rows] = update.arrays["clicks"], update.arrays["first_click"]
        self.neighbours.put(rows, update.arrays)


def counts_of(names: list[str], shares: Doubles, now: int) -> Counts:
    """Counts that give known shares, with the weight of about one click an item."""
    counts = Counts(names)
    counts.make_room()
    counts.clicks[: len(names), ENGAGED] = shares[:, None] * len(names)
    clicks = [float(len(names))] * ENGAGED.stop + [0.0] * (len(COLUMN_HALF_LIVES) - ENGAGED.stop)
    mixture = [1 / len(HALF_LIVES)] * len(HALF_LIVES) + [1e-12]
    counts.totals = CountTotals(clicks, mixture, max(now, 0), max(now, 0), items=int(np.count_nonzero(shares)))
    return counts


def counts_from(updates: list[CountsUpdate]) -> Counts:
    """From updates that include a whole one."""
    counts, whole = Counts(), max(place for place, update in enumerate(updates) if update.whole)
    for update in updates[whole:]:
        counts.apply(update)
    return counts
