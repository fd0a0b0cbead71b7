"""The sources of one version's candidates, in the rows of one item table."""

import numpy as np

from liverecall.model.item_table import ItemTable
from liverecall.model.search.blend_inputs import Counted, Items
from liverecall.model.search.candidates import Candidates, OwnPast, empty_pool, gather
from liverecall.model.search.counts import LASTING, PUBLISHED_NEIGHBOURS, Counts, CountsUpdate
from liverecall.model.search.index import Index
from liverecall.model.search.topk import NOTHING, Seen, TopK
from liverecall.model.vocabulary import Floats, Ints, grown


class CountSources:
    """Joins counts to a table, which gets a row for every counted item."""

    def __init__(self, table: ItemTable, counts: Counts) -> None:
        self.table, self.counts = table, counts
        self._to_table, self._from_table = np.zeros((2, 1), np.int64)
        self._pool, self._room = empty_pool(0, 0, 0, 0), (0, 0)
        self._join(np.arange(len(counts.names)), counts.names)

    def apply(self, update: CountsUpdate) -> None:
        self.counts.apply(update)
        self._join(update.arrays["rows"], update.names)

    def log_popularity(self) -> Floats:
        """By the table's rows. An item that is not counted is as popular as the least popular that is."""
        shares = self.counts.shares()
        shares[0] = shares.min()
        log_popularity: Floats = np.log(shares.astype(np.float32).clip(1e-30))[self._from_table[: len(self.table)]]
        log_popularity[0] = NOTHING
        return log_popularity

    def candidates(
        self, index: Index, lists: range, tower: TopK, queries: Floats, seen: Seen, own: OwnPast
    ) -> Candidates:
        """For these of a batch's lists."""
        table, fields = self.table, self.table.network.vocabularies.token_fields
        if (most := tower.rows.shape[1] + own.longest) > self._room[1] or len(self._from_table) > self._room[0]:
            self._room = (len(self._from_table), 2 * most)
            self._pool = empty_pool(self._room[0], len(fields), PUBLISHED_NEIGHBOURS, self._room[1])
        items = Items(
            table.vectors,
            table.item_tokens,
            fields,
            index.popularity,
            index.log_popularity,
            index.bias,
            index.order,
            table.in_weights,
        )
        counts = (self._counted, self.counts.neighbours.rows)
        return Candidates(*gather(lists.start, lists.stop, tower, queries, seen, own, items, *counts, self._pool))

    def _join(self, rows: Ints, names: list[str]) -> None:
        found = self.table.add(names)
        self._to_table = grown(self._to_table, len(self.counts.names))
        self._from_table = grown(self._from_table, len(self.table))
        before = self._to_table[rows]
        self._from_table[before[self._from_table[before] == rows]] = 0
        self._to_table[rows], self._from_table[found] = found, rows
        self._from_table[0] = 0
        counts, totals, one_click = self.counts, self.counts.totals, self.counts.one_click()
        scales, joined = (
            1 / np.append(np.array(totals.clicks) + 3 * one_click, one_click[LASTING]),
            (self._to_table, self._from_table),
        )
        self._counted = Counted(*joined, counts.clicks, scales, counts.first_click, totals.now, totals.pair_half_life)
