"""The item index of one version: `score(u, i) = max_k V_k·v_i + log p(i)`, best first."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from liverecall.model.features import FeatureExtractor
from liverecall.model.item_filter import BLOCKED, ItemFilter
from liverecall.model.search.topk import NOTHING, Seen, TopK, push_block, push_found
from liverecall.model.version import Refresh, Weights
from liverecall.model.vocabulary import Floats, Ints

HOT = 4096  # the most popular items, which are searched exactly
_CUTS = (0, 256, 512, 1024, 2048, 3072, HOT)
_TILE = 98_304  # affinities at a time, so that they stay in the processor's cache


class _Block(NamedTuple):
    rows: Ints
    bias: Floats
    top_bias: float
    vectors: Floats  # [d, items]


class Index:
    """Rows are the weights' own, followed by the items that only the refresh knows."""

    def __init__(self, weights: Weights, refresh: Refresh, item_filter: ItemFilter) -> None:
        network, vocabularies = weights.network, weights.network.vocabularies
        self.weights, self.created, self._cap = weights, refresh.created, item_filter.cap
        self._known = vocabularies.items
        unknown = [item for item in dict.fromkeys([*refresh.changed, *refresh.items]) if item not in self._known.rows]
        self._new = {item: len(vocabularies.items) + place for place, item in enumerate(unknown)}
        self._new_names = np.array(unknown, dtype=object)

        described = {item: refresh.changed.get(item, "") for item in (*refresh.changed, *unknown)}
        self._described = self.rows(described)
        keys = [(item, attributes, "") for item, attributes in described.items()]
        self._described_vectors = network.item_vectors(*FeatureExtractor(vocabularies).look_up(keys)).numpy()
        self.groups = np.pad(item_filter.groups(vocabularies), (0, len(unknown)))
        self.groups[self._described] = [item_filter.group(item, attributes) for item, attributes in described.items()]

        # An item outside the refresh is less popular than all inside it, whatever it was once.
        least = min(refresh.log_popularity, default=0.0)
        floor = weights.log_popularity.min(initial=least, where=np.isfinite(weights.log_popularity))
        self.bias = np.pad(weights.log_popularity.clip(NOTHING, least), (0, len(unknown)), constant_values=floor)
        self.bias[self.rows(refresh.items)] = refresh.log_popularity
        self.bias[self.groups == BLOCKED] = NOTHING
        self.groups[0] = 0

        listed = np.flatnonzero(self.bias > NOTHING)
        hot = listed[np.argpartition(-self.bias[listed], HOT)[:HOT]] if len(listed) > HOT else listed
        hot = hot[np.lexsort((hot, -self.bias[hot]))]
        self._cold_bias = self.bias.copy()
        self._cold_bias[hot] = NOTHING
        # FAISS does not hold the described items as they are now, so those outside the hot set follow it.
        beside = self._described[self._cold_bias[self._described] > NOTHING]
        self._cold_bias[beside] = NOTHING
        blocks = [*(hot[start:end] for start, end in pairwise(_CUTS)), beside]
        self._blocks = [self._block(rows) for rows in blocks if len(rows)]
        self._cold_top = float(self._cold_bias.max())
        self._marks = np.zeros(len(self.bias), np.bool_)

    def rows(self, items: Iterable[str]) -> Ints:
        rows = self._known.find(names := list(items))
        if self._new and len(unknown := np.flatnonzero(rows == 0)):
            rows[unknown] = [self._new.get(names[place], 0) for place in unknown.tolist()]
        return rows

    def names(self, rows: np.ndarray) -> np.ndarray:
        known = self.weights.names
        names: np.ndarray = known.take(rows, mode="clip")
        new = rows >= len(known)
        names[new] = self._new_names[rows[new] - len(known)]
        return names

    def vectors(self, rows: Ints) -> Floats:
        vectors = self.weights.vectors.take(rows, axis=0, mode="clip")
        _, places, described = np.intersect1d(rows, self._described, assume_unique=True, return_indices=True)
        vectors[places] = self._described_vectors[described]
        return vectors

    def search(self, queries: Floats, seen: Seen, count: int) -> TopK:
        """The best `count` items for each of [B, K, d].

        Items are met in order of popularity. A user's search ends once the highest affinity in the last block,
        plus the weights' margin, could not lift the next most popular item into their list. Only those whose
        search outlasts the hot items ask FAISS.
        """
        info = self.weights.info
        top, users = empty_top(len(queries), count), np.arange(len(queries))
        reach = np.full(len(queries), -NOTHING)

        def still_open(bias: float) -> Ints:
            return np.compress(reach[users] + (bias + info.margin) > top.scores[users, -1], users)

        for block in self._blocks:
            users = still_open(max(block.top_bias, self._cold_top))
            if not len(users):
                return top
            self._push(top, users, queries, block, seen, reach)
        if self._cold_top > NOTHING and len(users := still_open(self._cold_top)):
            found = self.weights.faiss_index.search(queries[users], count + count // 4, info.probes)
            rest = (self.weights.vectors, self._cold_bias, seen, self._marks, self.groups, self._cap)
            push_found(top, users, queries, found, *rest)
            if len(short := users[top.rows[users, -1] == 0]):  # the rules turned too many away
                exact = self.search_exactly(
                    queries[short], Seen(seen.rows, seen.starts[short], seen.ends[short]), count
                )
                top.rows[short], top.scores[short], top.interests[short] = exact
        return top

    def search_exactly(self, queries: Floats, seen: Seen, count: int) -> TopK:
        top, reach = empty_top(len(queries), count), np.zeros(len(queries), np.float32)
        for block in self._all_blocks():
            self._push(top, np.arange(len(queries)), queries, block, seen, reach)
        return top

    def _all_blocks(self) -> Iterator[_Block]:
        yield from self._blocks
        cold = np.flatnonzero(self._cold_bias > NOTHING)
        for start in range(0, len(cold), 2048):
            yield self._block(cold[start : start + 2048])

    def _block(self, rows: Ints) -> _Block:
        return _Block(rows, self.bias[rows], float(self.bias[rows].max()), np.ascontiguousarray(self.vectors(rows).T))

    def _push(self, top: TopK, users: Ints, queries: Floats, block: _Block, seen: Seen, reach: Floats) -> None:
        step = max(_TILE // (len(block.rows) * queries.shape[1]), 16)
        for start in range(0, len(users), step):
            some = users[start : start + step]
            affinities = (queries[some].reshape(-1, queries.shape[2]) @ block.vectors).reshape(
                len(some), -1, len(block.rows)
            )
            push_block(top, some, affinities, block.rows, block.bias, seen, self._marks, self.groups, self._cap, reach)


def nothing_seen(users: int) -> Seen:
    return Seen(np.zeros(0, np.int64), np.zeros(users, np.int64), np.zeros(users, np.int64))


def agreement(found: TopK, exact: TopK) -> float:
    """The share of the exact lists' items that were found."""
    shared = (found.rows[:, :, None] == exact.rows[:, None]).any(axis=1)
    return float(shared[exact.rows > 0].mean()) if exact.rows.any() else 1.0


def empty_top(users: int, count: int) -> TopK:
    shape = (users, count)
    return TopK(np.zeros(shape, np.int32), np.full(shape, NOTHING), np.zeros(shape, np.int32))
