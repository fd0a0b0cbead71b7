"""The item index of one version: `score(u, i) = max_k V_k·v_i + log p(i)`, best first."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from liverecall.model.item_filter import UNCAPPED
from liverecall.model.item_table import ItemTable
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.search.topk import NOTHING, Seen, TopK, empty_top, push_block, push_found
from liverecall.model.vocabulary import Floats, Ints, grown

HOT = 4096  # the most popular items, which are searched exactly
EXACT_UP_TO = 16_384  # with no more items than this, FAISS saves nothing
DESCRIBED_SHARE = 0.9  # of clicks; from there on, an undescribed item is listed only once it is confirmed
_FIRST_CUTS, _BLOCK = (0, 256, 512), 1024
_TILE = 98_304  # affinities at a time, so that they stay in the processor's cache
_FEW_GROUPS = 128


class SearchPlan(NamedTuple):
    """How far a search goes."""

    margin: float = 1e9  # see Index.search
    probes: int = 0  # FAISS cells searched; 0 to do without FAISS
    recall: float | None = None  # the share of exact search's lists that this was found to give
    eligible: int = 0  # how many items could be listed then


class _Block(NamedTuple):
    rows: Ints
    bias: Floats
    vectors: Floats  # [d, items]


class Index:
    """The table's items under one refresh's popularity."""

    def __init__(
        self,
        table: ItemTable,
        faiss_index: FaissIndex,
        log_popularity: Floats,
        described_share: float,
        plan: SearchPlan,
    ) -> None:
        self.table, self.faiss_index, self.cap = table, faiss_index, table.filter.cap
        self.log_popularity, self._confirmed_only = log_popularity, described_share >= DESCRIBED_SHARE
        self.popularity = np.exp(log_popularity)
        self.bias = self.log_popularity.copy()  # NOTHING for an item that may not be listed
        self._allowed, self._marks = np.zeros((2, len(table)), np.bool_)
        self._bitmap: NDArray[np.uint8] | None = None  # of the rows that FAISS may return
        self._bars = np.zeros(0, np.float32)
        self._read_table(slice(len(table)))
        self.use(plan)

    def use(self, plan: SearchPlan) -> None:
        """Choose the items that are searched exactly. Stock plays no part, so that its changes cost little."""
        self.plan, popularity = plan, self.log_popularity
        rows, self._in_tail = np.flatnonzero(self._allowed), np.zeros(len(popularity), np.bool_)
        first = self._best_of_each_group(rows)
        rows = np.setdiff1d(rows, first, assume_unique=True) if len(first) else rows
        if plan.probes and len(self.faiss_index) and len(rows) > EXACT_UP_TO:
            cold = rows[np.argpartition(-popularity[rows], HOT)[HOT:]]
            self._in_tail[cold[cold < self.table.in_weights]] = True
            rows = rows[~self._in_tail[rows]]
        self.order = np.concatenate([first, _by_popularity(rows, popularity)])
        self._tail_top = float(popularity[self._in_tail].max(initial=NOTHING))
        starts = [start for start in (*_FIRST_CUTS, *range(_BLOCK, len(self.order), _BLOCK)) if start < len(self.order)]
        self._cuts = [*starts, len(self.order)]
        # For each block, the highest popularity of anything after it.
        tops = np.maximum.reduceat(popularity[self.order], starts) if starts else popularity[:0]
        self._later_tops = np.maximum.accumulate(np.append(tops, self._tail_top)[:0:-1])[::-1].tolist()
        self._block_of: NDArray[np.int32] | None = None  # by row, once an update needs it
        self._blocks: dict[int, _Block] = {}  # made when a search first reaches them

    def update(self, rows: Ints) -> None:
        """Follow a change to these rows of the table."""
        self._read_table(rows := rows[rows < len(self.bias)])
        if self._block_of is None:
            self._block_of = np.full(len(self.bias), -1, np.int32)
            self._block_of[self.order] = np.repeat(np.arange(len(self._later_tops)), np.diff(self._cuts))
        for number in set(self._block_of[rows].tolist()):
            self._blocks.pop(number, None)
        unplaced = rows[self._allowed[rows] & (self._block_of[rows] < 0)]
        if (unplaced >= self.table.in_weights).any() or (self.log_popularity[unplaced] > self._tail_top).any():
            self.use(self.plan)
        else:
            self._in_tail[unplaced] = True

    @property
    def eligible(self) -> int:
        return int(np.count_nonzero(self.bias > NOTHING))

    def rows(self, items: Iterable[str]) -> Ints:
        rows = self.table.rows(items)
        if len(self.table) > len(self.bias):  # some were added for a later refresh
            rows[rows >= len(self.bias)] = 0
        return rows

    def search(self, queries: Floats, seen: Seen, count: int) -> TopK:
        """The best `count` items for each of [B, K, d].

        Items are met in order of popularity. A user's search ends once the best affinity in the last block, plus
        the plan's margin, could not lift the next most popular item into their list. Only those whose search
        outlasts the exactly searched items ask FAISS.
        """
        top, users = self._empty_top(len(queries), count), np.arange(len(queries))
        for number, later in enumerate(self._later_tops if len(users) else ()):
            if number not in self._blocks:
                self._blocks[number] = self._block(self.order[self._cuts[number] : self._cuts[number + 1]])
            if not len(users := self._push(top, users, queries, self._blocks[number], seen, later + self.plan.margin)):
                break
        if self._tail_top > NOTHING and len(users):
            self._search_tail(top, users, queries, seen)
        return _padded(top, count)

    def search_exactly(self, queries: Floats, seen: Seen, count: int) -> TopK:
        top = self._empty_top(len(queries), count)
        self._push_all(top, np.arange(len(queries)), queries, seen, np.append(self.order, self._tail_rows()))
        return _padded(top, count)

    def _search_tail(self, top: TopK, users: Ints, queries: Floats, seen: Seen) -> None:
        if self._bitmap is None:
            self._bitmap = np.packbits(self._in_tail & (self.bias > NOTHING), bitorder="little")
        found = self.faiss_index.search(queries[users], top.rows.shape[1] * 5 // 4, self.plan.probes, self._bitmap)
        full = top.rows[users, -1] > 0  # the others may need items that are nowhere near their interests
        rest = (self.table.vectors, self.bias, seen, self._marks, self.table.groups, self.cap)
        push_found(top, users[full], queries, found[full], *rest)
        if not full.all():
            self._push_all(top, users[~full], queries, seen, self._tail_rows())

    def _tail_rows(self) -> Ints:
        return np.flatnonzero(self._in_tail & (self.bias > NOTHING))

    def _read_table(self, rows: Ints | slice) -> None:
        popularity = self.log_popularity[rows]
        self._allowed[rows] = allowed = self.table.allowed(rows, self._confirmed_only) & (popularity > NOTHING)
        self.bias[rows] = np.where(allowed & self.table.available[rows], popularity, NOTHING)
        self._bitmap = None
        self._most_listed = len(self.bias)
        if self.cap:
            sizes = np.bincount(self.table.groups[: len(self.bias)][self.bias > NOTHING], minlength=1)
            self._most_listed = int(sizes[UNCAPPED] + sizes[UNCAPPED + 1 :].clip(max=self.cap).sum())
            if len(self._bars) <= (groups := int(self.table.groups.max()) + 1):
                self._bars = np.full_like(grown(self._bars, groups + 1), NOTHING)

    def _empty_top(self, users: int, count: int) -> TopK:
        """No longer than a cap lets a list be, since a list that never fills would never end its search."""
        return empty_top(users, max(min(count, self._most_listed), 1))

    def _best_of_each_group(self, rows: Ints) -> Ints:
        """Under a cap on few values a list needs items of every group, however unpopular. They go first."""
        groups = self.table.groups[rows] if self.cap else rows[:0]
        present = np.flatnonzero(np.bincount(groups))
        if not 0 < len(present) <= _FEW_GROUPS:
            return rows[:0]
        # Items without the attribute are not capped, and may have to fill the rest of a list.
        each = np.where(present == UNCAPPED, _BLOCK // 2, max(_FIRST_CUTS[1] // len(present), 2 * self.cap))
        best = [_by_popularity(rows[groups == group], self.log_popularity)[:most] for group, most in zip(present, each)]
        return _by_popularity(np.concatenate(best), self.log_popularity)

    def _block(self, rows: Ints) -> _Block:
        return _Block(rows, self.bias[rows], self.table.vectors.take(rows, axis=0).T)

    def _push_all(self, top: TopK, users: Ints, queries: Floats, seen: Seen, rows: Ints) -> None:
        for start in range(0, len(rows) if len(users) else 0, _BLOCK):
            self._push(top, users, queries, self._block(rows[start : start + _BLOCK]), seen, 0.0)

    def _push(self, top: TopK, users: Ints, queries: Floats, block: _Block, seen: Seen, reach: float) -> Ints:
        """Returns as `push_block` does."""
        _, interests, width = queries.shape
        if len(users) > (step := max(_TILE // (len(block.rows) * interests), 16)):
            tiles = (users[start : start + step] for start in range(0, len(users), step))
            return np.concatenate([self._push(top, some, queries, block, seen, reach) for some in tiles])
        affinities = np.dot(queries.take(users, 0).reshape(-1, width), block.vectors)
        rules = (self._marks, self.table.groups, self.cap, self._bars)
        return push_block(top, users, affinities, block.rows, block.bias, seen, *rules, reach)


def _by_popularity(rows: Ints, log_popularity: Floats) -> Ints:
    """Ties go by row. Positive floats sort as their bits do, and sorting integers is ten times as quick."""
    keys = np.maximum(1 - log_popularity[rows], np.float32(0)).view(np.int32).astype(np.int64) << 32 | rows
    return np.sort(keys) & 0xFFFFFFFF


def _padded(top: TopK, count: int) -> TopK:
    if (missing := count - top.rows.shape[1]) == 0:
        return top
    return TopK(*(np.hstack(parts) for parts in zip(top, empty_top(len(top.rows), missing))))
