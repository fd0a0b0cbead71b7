"""Each item's share of recent clicks, with the meaning of "recent" learned from the clicks themselves."""

import numpy as np
from numpy.typing import NDArray

from liverecall.model.vocabulary import Ints, grown
from liverecall.settings import MINUTE
from liverecall.trainer.state import State

HALF_LIVES = 1.25 * MINUTE * 4.0 ** np.arange(9)  # from 75 seconds to 57 days
_MEMORY = 20_000  # clicks over which the mixture's weights are averaged
_LEAST_WEIGHT = 0.002

Doubles = NDArray[np.float64]


class Popularity:
    """A mixture of time-decayed shares, one for each half-life, and of a uniform share as the floor.

    Each minute's clicks are first predicted and then counted, and online EM moves the mixture's weights
    toward whichever half-lives predicted them. News settles on minutes, a shop on weeks.
    """

    def __init__(self) -> None:
        self.counts: Doubles = np.zeros((1, len(HALF_LIVES)))  # by item row, as of `origin`
        self.totals: Doubles = np.zeros(len(HALF_LIVES))
        self.evidence: Doubles = np.ones(len(HALF_LIVES) + 1)
        self.clock = self.origin = 0

    @property
    def weights(self) -> Doubles:
        weights: Doubles = self.evidence / self.evidence.sum() + _LEAST_WEIGHT
        return weights / float(weights.sum())

    @property
    def half_life(self) -> float:
        """The mixture's median half-life, in milliseconds."""
        cumulative = np.cumsum(self.weights[:-1])
        return float(HALF_LIVES[np.searchsorted(cumulative, cumulative[-1] / 2)])

    def state_dict(self) -> State:
        return dict(vars(self))

    def load_state_dict(self, state: State) -> None:
        vars(self).update(state)

    def add(self, rows: Ints, times: Ints, items: int) -> None:
        """Count clicks, none of them later than the present, in a catalogue that holds `items`."""
        self.counts = grown(self.counts, int(rows.max(initial=0)) + 1)
        order = np.argsort(times, kind="stable")
        for minute in np.split(order, np.flatnonzero(np.diff(times[order] // MINUTE)) + 1):
            if len(minute):
                self._learn(rows[minute], items)
                self._count(rows[minute], times[minute])

    def assume(self, shares: Doubles, now: int) -> None:
        """Start from known shares, with the weight of about one click an item."""
        self.counts = np.repeat(np.maximum(shares * len(shares), 0.1 * (shares > 0))[:, None], len(HALF_LIVES), 1)
        self.totals, self.clock, self.origin = self.counts.sum(axis=0), max(now, 0), max(now, 0)

    def shares(self, rows: int, items: int) -> Doubles:
        """The probability of each of the first `rows` rows being clicked next."""
        self.counts = grown(self.counts, rows)
        weights = self.weights
        counted: Doubles = self.counts[:rows] @ (weights[:-1] / self.totals.clip(1e-300))
        return counted + float(weights[-1]) / max(items, 1)

    def lasting(self, rows: int) -> Doubles:
        """Each row's clicks at the longest half-life, as of now."""
        self.counts = grown(self.counts, rows)
        return self.counts[:rows, -1] * float(np.exp2((self.origin - self.clock) / HALF_LIVES[-1]))

    def rewind(self, present: int) -> None:
        """Call the newest counted time by an earlier name. What has decayed stays so."""
        self.origin, self.clock = self.origin - (self.clock - present), present

    def retire(self, rows: Ints) -> None:
        self.counts[rows] = 0
        self.totals = self.counts.sum(axis=0)

    def _learn(self, rows: Ints, items: int) -> None:
        likelihood = np.full((len(rows), len(self.evidence)), 1 / max(items, 1))
        likelihood[:, :-1] = self.counts[rows] / self.totals.clip(1e-300)
        likelihood *= self.weights
        credit = (likelihood / likelihood.sum(axis=1, keepdims=True)).sum(axis=0)
        self.evidence = self.evidence * np.exp(-len(rows) / min(_MEMORY, 50 + self.evidence.sum() * 2)) + credit

    def _count(self, rows: Ints, times: Ints) -> None:
        newest = int(times[-1])
        if not self.clock:  # what was counted before there was a present counts as of now
            self.origin = newest
        self.clock = max(self.clock, newest)
        if self.clock - self.origin > 500 * HALF_LIVES[0]:  # newer clicks weigh more, up to what a double holds
            decay = np.exp2((self.origin - self.clock) / HALF_LIVES)
            self.counts *= decay
            self.totals, self.origin = self.totals * decay, self.clock
        weights = np.exp2((times - self.origin)[:, None] / HALF_LIVES)
        np.add.at(self.counts, rows, weights)
        self.totals += weights.sum(axis=0)
