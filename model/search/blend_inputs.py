"""The blend's inputs for one list's candidates, but for those that finding neighbours already gave. Compiled."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from liverecall.events.summary import BOUGHT, COUNT_MASK, TIME_SHIFT
from liverecall.model.search.blend import Feature
from liverecall.model.search.counts import LASTING, Doubles
from liverecall.model.search.neighbours import (
    NEXT_SLOW,
    NeighbourRows,
    growth,
)
from liverecall.model.search.topk import best_interest, unsigned
from liverecall.model.vocabulary import Floats, Ints
from liverecall.settings import DAY, MINUTE

FINE = 4096.0  # a share counts from about one in this many
_F, _LOGARITHMS = Feature, int(Feature.COUNT_SCORE)
_CLICK_COLUMNS = (1, 3, 5, 6, 8, 9, 10, 11)  # of Counts.clicks, in the order of their features
_ATTRIBUTE_CLICKS = 50
_COLUMNS = np.tile(np.arange(len(Feature)), 32)  # of many candidates in a row, which makes a loop that vectorises
_ADDED, _KEPT = (_COLUMNS < _LOGARITHMS).astype(np.float32), (_COLUMNS > _LOGARITHMS).astype(np.float32)
_SCALES = (1 - _KEPT) / np.float32(6 << 23)  # so that COUNT_SCORE is about ln / 4


class Items(NamedTuple):
    """By the table's rows."""

    vectors: Floats
    tokens: NDArray[np.int32]
    token_fields: NDArray[np.int32]  # by token
    popularity: Floats
    log_popularity: Floats
    bias: Floats
    popular: Ints  # rows, the most popular first
    in_weights: int  # the rows before this


class Counted(NamedTuple):
    """By the rows of the counts."""

    to_table: Ints
    from_table: Ints  # by the table's rows
    clicks: Doubles
    click_scales: Doubles  # by column: from a count to a share, and last to a number of clicks
    first_click: Ints
    now: int
    pair_half_life: float


@njit(cache=True, nogil=True, fastmath=True)
def describe_own_past(places: NDArray[np.int32], entries: Ints, session: int, features: Floats) -> None:
    """`places` are those of the user's clicks among the candidates, or -1."""
    for entry, place in enumerate(places):
        if place >= 0:
            back, age = len(places) - entry, max((entries[-1] >> TIME_SHIFT) - (entries[entry] >> TIME_SHIFT), 0)
            features[place, _F.OWN_COUNT.value] += 3 * (entries[entry] & COUNT_MASK)
            features[place, _F.OWN_IN_SESSION.value] += 3 * (entry >= session)
            features[place, _F.OWN_RECENCY.value] = 180 * DAY / (age + DAY / 8)
            features[place, _F.OWN_PLACE.value], features[place, _F.IS_LAST.value] = 64 / back, back == 1
            features[place, _F.IS_BEFORE_LAST.value] += back == 2
            if entries[entry] & BOUGHT:
                features[place, _F.BOUGHT.value] = 1


@njit(cache=True, nogil=True, fastmath=True)
def describe_counts(rows: NDArray[np.int32], features: Floats, counted: Counted) -> None:
    clicks, scales, first_click = counted.clicks, counted.click_scales, counted.first_click
    for place in range(len(rows)):
        item = unsigned(counted.from_table[unsigned(rows[place])])
        for feature in range(len(_CLICK_COLUMNS)):
            features[place, feature] = clicks[item, _CLICK_COLUMNS[feature]] * scales[_CLICK_COLUMNS[feature]] * FINE
        features[place, _F.CLICK_COUNT.value] = count = clicks[item, LASTING] * scales[-1]
        features[place, _F.AGE.value] = max(counted.now - first_click[item], 0) / (10 * MINUTE) if count else 0
        root = np.float32(1 / np.sqrt(4 * count + 4))
        features[place, _F.VISIT_COSINE.value] *= root
        features[place, _F.EARLIER_COSINE.value] *= root


@njit(cache=True, nogil=True)
def pairs_of(counted: Counted, neighbours: NeighbourRows, row: int) -> float:
    item = counted.from_table[row]
    return float(neighbours.totals[item, NEXT_SLOW] / growth(neighbours, item, counted.now, counted.pair_half_life)[1])


@njit(cache=True, nogil=True, fastmath=True)
def describe_user(features: Floats, past: Ints, visit: int, session: int, pairs: float) -> None:
    repeats = len(past) - session - len(set(past[session:]))
    for place in range(len(features)):
        features[place, _F.POSITION.value], features[place, _F.PAST_SIZE.value] = 3 * (len(past) - visit - 1), visit
        features[place, _F.LAST_ITEM_PAIRS.value], features[place, _F.REPEATS.value] = pairs, 3 * repeats
        features[place, _F.ONE.value] = 1


@njit(cache=True, nogil=True, fastmath=True)
def describe_vectors(
    rows: NDArray[np.int32], features: Floats, items: Items, query: Floats, tower_scores: Floats, visit: Ints
) -> None:
    if not len(tower_scores):
        return
    vectors, log_popularity, found = items.vectors, items.log_popularity, len(tower_scores)
    last, mean = vectors[visit[0]], np.zeros(query.shape[1], np.float32)
    for row in visit:
        for axis in range(len(mean)):
            mean[axis] += vectors[row, axis] / np.float32(len(visit))
    best, twentieth = tower_scores[0], tower_scores[min(19, found - 1)]
    for place, row in enumerate(rows):
        popularity = log_popularity[row]
        affinity = tower_scores[place] - popularity if place < found else best_interest(query, vectors, row)[0]
        like_last = like_visit = np.float32(0)
        for axis in range(len(mean)):
            like_last += vectors[row, axis] * last[axis]
            like_visit += vectors[row, axis] * mean[axis]
        features[place, _F.POPULARITY.value], features[place, _F.AFFINITY.value] = popularity / 4 + 2, affinity / 4
        features[place, _F.TOWER_SCORE.value] = max(affinity + popularity - best, -16) / 4 + 1
        features[place, _F.TOWER_BEST.value] = (best - twentieth) / 4
        features[place, _F.IN_WEIGHTS.value] = row < items.in_weights
        features[place, _F.LIKE_LAST.value] = 2 * like_last / (1 + abs(like_last))
        features[place, _F.LIKE_VISIT.value] = 2 * like_visit / (1 + abs(like_visit))


@njit(cache=True, nogil=True, fastmath=True)
def describe_attributes(
    rows: NDArray[np.int32],
    features: Floats,
    tokens: NDArray[np.int32],
    fields: NDArray[np.int32],
    past: Ints,
    shares: Floats,
) -> None:
    recent, last = past[-_ATTRIBUTE_CLICKS:], tokens[past[-1]]
    for row in recent:
        for slot in range(_count(tokens, row)):
            shares[tokens[row, slot]] += 64 / len(recent)
    known = _count(tokens, past[-1])
    for place in range(len(rows)):
        for slot in range(tokens.shape[1]):
            token = tokens[unsigned(rows[place]), slot]
            if token == 0:
                break
            features[place, _F.ATTRIBUTE_SHARE.value] += shares[unsigned(token)]
            for other in range(known):
                if last[other] == token:
                    features[place, _F.SAME_FIRST.value + min(fields[token], 3) - 1] = 1
    for row in recent:
        for slot in range(_count(tokens, row)):
            shares[tokens[row, slot]] = 0


@njit(cache=True, nogil=True)
def _count(tokens: NDArray[np.int32], row: int) -> int:
    count = 0
    while count < tokens.shape[1] and tokens[row, count]:
        count += 1
    return count


@njit(cache=True, nogil=True, fastmath=True)
def take_logarithms(features: Floats) -> None:
    """A float's bits are its base-2 logarithm to within 0.09, which is all that an input needs."""
    flat = features.reshape(-1)
    for start in range(0, len(flat), len(_ADDED)):
        part = flat[start : start + len(_ADDED)]
        for entry in range(len(part)):
            bits = np.float32(part[entry] + _ADDED[entry]).view(np.int32)
            part[entry] = np.float32(np.int32(bits - (127 << 23))) * _SCALES[entry] + part[entry] * _KEPT[entry]
