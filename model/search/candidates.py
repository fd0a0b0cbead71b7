"""Each list's candidates from all sources, as the blend ranks them. Compiled, since this runs per candidate."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from liverecall.events.summary import COUNT_MASK
from liverecall.model.search.blend import Feature, Source
from liverecall.model.search.blend_inputs import (
    FINE,
    Counted,
    Items,
    describe_attributes,
    describe_counts,
    describe_own_past,
    describe_user,
    describe_vectors,
    pairs_of,
    take_logarithms,
)
from liverecall.model.search.neighbours import (
    CONTEXT,
    NEAR_FAST,
    NEAR_SLOW,
    NEXT_FAST,
    NEXT_SLOW,
    NeighbourRows,
    growth,
)
from liverecall.model.search.topk import NOTHING, Seen, TopK, merge, unsigned
from liverecall.model.vocabulary import Floats, Ints

FROM_TOWER = 100
_FROM_NEIGHBOURS, _FROM_OWN_PAST, _FROM_POPULARITY = 80, 50, 20
FROM_OTHERS = _FROM_NEIGHBOURS + _FROM_OWN_PAST + _FROM_POPULARITY

_TOWER, _NEIGHBOURS, _OWN_PAST, _POPULARITY = map(int, Source)
_F = Feature
_FEATURES = len(Feature)
# A pool's columns: the neighbours' features in their order, the count score, and the merit as part of the own past.
_PAIR_COUNT, _VISIT_NEXT, _VISIT_FAST, _VISIT_SLOW, _VISIT_COSINE, _VISIT_SUPPORT, _EARLIER_COSINE = range(4, 11)
_COUNT_SCORE, _OWN_MERIT, _SUMS = 11, 12, 16
_FADING = 0.6  # the weight of each click of a visit against the next
_PRIOR_PAIRS = 3.0  # how many an item needs before its neighbours count half


class OwnPast(NamedTuple):
    """The items that lists' users have clicked, oldest first."""

    rows: Ints
    entries: Ints  # in a summary's form
    bounds: Ints  # [lists, 4] where each list's begin, where its visit and its session do, and where they end
    longest: int  # the most that one list has


class Candidates(NamedTuple):
    """List u's lie at [ends[u - 1]:ends[u]]."""

    rows: NDArray[np.int32]
    sources: NDArray[np.int8]
    interests: NDArray[np.int32]  # -1 unless the tower found it
    features: Floats
    ends: Ints


class Pool(NamedTuple):
    """Every item that one list's sources have touched. Place 0 takes whatever is written for one that is ruled out."""

    places: NDArray[np.int32]  # by the table's rows; -1 for an item that the user has seen
    size: Ints  # alone in its array
    rows: NDArray[np.int32]
    sources: NDArray[np.int8]
    sums: Floats  # [places, _SUMS]
    token_shares: Floats  # by token


def empty_pool(items: int, tokens: int, neighbours: int, own: int) -> Pool:
    """For up to this many `neighbours` of an item, and `own` items of the tower's list and the user's past together."""
    room = 1 + own + FROM_OTHERS + 2 * CONTEXT * neighbours
    by_place = np.zeros(room, np.int32), np.zeros(room, np.int8), np.zeros((room, _SUMS), np.float32)
    return Pool(np.zeros(items, np.int32), np.ones(1, np.int64), *by_place, np.zeros(tokens, np.float32))


@njit(cache=True, nogil=True, fastmath=True)
def gather(
    first: int,
    stop: int,
    tower: TopK,
    queries: Floats,
    seen: Seen,
    own: OwnPast,
    items: Items,
    counted: Counted,
    neighbours: NeighbourRows,
    pool: Pool,  # empty, and left so
) -> tuple[NDArray[np.int32], NDArray[np.int8], NDArray[np.int32], Floats, Ints]:
    """The Candidates of these lists. Someone with no clicks has none."""
    lists, most = stop - first, tower.rows.shape[1] + FROM_OTHERS
    rows, interests = np.empty(lists * most, np.int32), np.empty(lists * most, np.int32)
    sources, features = np.empty(lists * most, np.int8), np.empty((lists * most, _FEATURES), np.float32)
    places, _, pooled, pooled_sources, sums, token_shares = pool
    ends, end = np.zeros(lists, np.int64), 0
    for user in range(first, stop):
        begins, visit, session, last = own.bounds[user]
        if last == session:
            ends[user - first] = end
            continue
        left_out = seen.rows[seen.starts[user] : seen.ends[user]]
        past, entries, visit, session = (
            own.rows[begins:last],
            own.entries[begins:last],
            visit - begins,
            session - begins,
        )
        places[left_out] = -1
        pooled_sources[_enter(pool, items.bias, tower.rows[user].astype(np.int64), most)] = _TOWER
        from_tower = pool.size[0] - 1
        for place in _enter(pool, items.bias, items.popular, _FROM_POPULARITY):
            pooled_sources[place] |= _POPULARITY
        own_places = _enter(pool, items.bias, past, len(past))
        for entry, place in enumerate(own_places):
            sums[place, _OWN_MERIT] += (entries[entry] & COUNT_MASK) * (1 + 64 / (len(past) - entry))
        context, in_visit = _context(past, visit)
        for back, row in enumerate(context):
            _add_neighbours(pool, items.bias, counted, neighbours, counted.from_table[row], back, back < in_visit)
        _choose(pool, items.popularity, own_places)

        start, chosen = end, np.full(pool.size[0], -1, np.int32)
        for place in range(1, pool.size[0]):
            if pooled_sources[place]:
                rows[end], sources[end], chosen[place] = pooled[place], pooled_sources[place], end - start
                interests[end] = tower.interests[user, place - 1] if place <= from_tower else -1
                for feature in range(_FEATURES):
                    features[end, feature] = 0
                for column in range(_COUNT_SCORE):
                    features[end, _F.NEXT_FAST.value + column] = sums[place, column]
                features[end, _F.COUNT_SCORE.value] = sums[place, _COUNT_SCORE]
                end += 1
        mine, described = rows[start:end], features[start:end]
        describe_own_past(chosen[own_places], entries, session, described)
        describe_counts(mine, described, counted)
        describe_user(described, past, visit, session, pairs_of(counted, neighbours, past[-1]))
        describe_vectors(mine, described, items, queries[user], tower.scores[user, :from_tower], context[:in_visit])
        describe_attributes(mine, described, items.tokens, items.token_fields, past, token_shares)
        take_logarithms(described)

        places[pooled[: pool.size[0]]] = places[left_out] = 0
        sums.reshape(-1)[: pool.size[0] * _SUMS] = pooled_sources[: pool.size[0]] = 0
        ends[user - first], pool.size[0] = end, 1
    return rows[:end], sources[:end], interests[:end], features[:end], ends


@njit(cache=True, nogil=True)
def rank(
    top: TopK,
    sources: NDArray[np.int8],
    first: int,
    found: Candidates,
    scores: Floats,
    tower: TopK,
    groups: NDArray[np.int32],
    cap: int,
) -> None:
    """From list `first` on, fill `top` with the best candidates, or else the tower's, and `sources` too."""
    start, count = 0, top.rows.shape[1]
    for user, end in enumerate(found.ends, first):
        if start == end:
            top.rows[user], top.scores[user] = tower.rows[user, :count], tower.scores[user, :count]
            top.interests[user], sources[user] = tower.interests[user, :count], _TOWER
            continue
        places = np.arange(start, end, dtype=np.int32)
        merge(top, user, found.rows[start:end], scores[start:end], places, groups, cap)
        for column, place in enumerate(top.interests[user]):
            if top.rows[user, column]:
                top.interests[user, column], sources[user, column] = found.interests[place], found.sources[place]
        start = end


@njit(cache=True, nogil=True)
def _enter(pool: Pool, bias: Floats, rows: Ints, most: int) -> NDArray[np.int32]:
    """These items' places in the pool, new ones if need be, until `most` have one."""
    places, pooled, size = pool.places, pool.rows, pool.size[0]
    found, done = np.empty(len(rows), np.int32), 0
    while done < len(rows) and most:
        row = rows[done]
        if places[row] == 0 and bias[row] > NOTHING:
            places[row], pooled[size], size = size, row, size + 1
        found[done] = max(places[row], 0)
        most, done = most - (places[row] > 0), done + 1
    pool.size[0] = size
    return found[:done]


@njit(cache=True, nogil=True)
def _context(past: Ints, visit: int) -> tuple[Ints, int]:
    """The last distinct items, the newest first: some of the visit, whose number is returned, and some before them."""
    context, size, in_visit = np.zeros(2 * CONTEXT, np.int64), 0, 0
    for entry in range(len(past) - 1, -1, -1):
        if size == in_visit + CONTEXT:
            break
        known = False
        for place in range(size):
            known |= context[place] == past[entry]
        if not known:
            context[size] = past[entry]
            size += 1
            in_visit += entry >= visit and size <= CONTEXT
    return context[:size], in_visit


@njit(cache=True, nogil=True, fastmath=True)
def _add_neighbours(
    pool: Pool, bias: Floats, counted: Counted, neighbours: NeighbourRows, item: int, back: int, in_visit: bool
) -> None:
    fast, slow = growth(neighbours, item, counted.now, counted.pair_half_life)
    totals, fading = neighbours.totals[item], np.float32(_FADING**back)
    next_fast, next_slow = _share(totals[NEXT_FAST], fast), _share(totals[NEXT_SLOW], slow)
    near_fast, near_slow = _share(totals[NEAR_FAST], fast), _share(totals[NEAR_SLOW], slow)
    root, start = np.float32(np.sqrt(near_slow * FINE / slow)), neighbours.starts[item]
    others, weights, to_table = neighbours.others, neighbours.weights, counted.to_table
    places, pooled, sums, size = pool.places, pool.rows, pool.sums, pool.size[0]
    for pair in range(unsigned(start), unsigned(start + neighbours.lengths[item])):
        row = unsigned(to_table[unsigned(others[pair])])
        if places[row] == 0 and bias[row] > NOTHING:
            places[row], pooled[unsigned(size)], size = size, row, size + 1
        place = unsigned(max(places[row], 0))
        if not in_visit:
            sums[place, _EARLIER_COSINE] += weights[pair, NEAR_SLOW] * root
            continue
        sums[place, _VISIT_COSINE] += weights[pair, NEAR_SLOW] * root
        sums[place, _VISIT_NEXT] += weights[pair, NEXT_SLOW] * next_slow * fading
        sums[place, _VISIT_FAST] += weights[pair, NEAR_FAST] * near_fast * fading
        sums[place, _VISIT_SLOW] += weights[pair, NEAR_SLOW] * near_slow * fading
        sums[place, _VISIT_SUPPORT] += np.float32(3)
        if not back:
            sums[place, NEXT_FAST] = weights[pair, NEXT_FAST] * next_fast
            sums[place, NEXT_SLOW] = weights[pair, NEXT_SLOW] * next_slow
            sums[place, NEAR_FAST] = weights[pair, NEAR_FAST] * near_fast
            sums[place, NEAR_SLOW] = weights[pair, NEAR_SLOW] * near_slow
            sums[place, _PAIR_COUNT] = weights[pair, NEAR_SLOW] * np.float32(4 / slow)
    pool.size[0] = size


@njit(cache=True, nogil=True, fastmath=True)
def _share(total: float, one_pair: float) -> np.float32:
    """What turns a pair's weight into its share of an item's pairs."""
    return np.float32(FINE / (total + _PRIOR_PAIRS * one_pair))


@njit(cache=True, nogil=True, fastmath=True)
def _choose(pool: Pool, popularity: Floats, own_places: NDArray[np.int32]) -> None:
    """Score the pool by counts, and take the best of the neighbours and of the user's own past."""
    size, rows, sums, half = pool.size[0], pool.rows, pool.sums, np.float32(0.5)
    merits = np.zeros(size, np.float32)
    for place in range(unsigned(1), unsigned(size)):
        near = sums[place, _VISIT_FAST] + sums[place, _VISIT_SLOW]
        near += (sums[place, NEXT_FAST] + sums[place, _VISIT_NEXT]) * half
        score = near + np.float32(FINE / 2) * popularity[unsigned(rows[place])] + np.float32(1e-3)
        sums[place, _COUNT_SCORE], earlier = score, sums[place, _EARLIER_COSINE]
        merits[place] = (score + earlier * np.float32(0.01)) * np.float32(near + earlier > 0)
    _mark_best(pool.sources, merits, _FROM_NEIGHBOURS, _NEIGHBOURS)
    merits = np.zeros(max(own_places.max(), 0) + 1, np.float32)
    for place in own_places:
        merits[place] = sums[place, _OWN_MERIT] * np.sqrt(sums[place, _COUNT_SCORE] + 1) if place else 0
    _mark_best(pool.sources, merits, _FROM_OWN_PAST, _OWN_PAST)


@njit(cache=True, nogil=True)
def _mark_best(sources: NDArray[np.int8], merits: Floats, count: int, source: int) -> None:
    """Of those with any merit. A histogram of the floats' leading bits finds the threshold without sorting."""
    bits, threshold = merits.view(np.int32), 0
    if np.count_nonzero(merits) > count:
        histogram = np.zeros(2048, np.int16)
        for place in range(len(bits)):
            histogram[unsigned(bits[place] >> 20)] += 1
            threshold = max(threshold, bits[place] >> 20)
        while threshold and histogram[threshold] <= count:
            count -= histogram[threshold]
            threshold -= 1
    for place in range(len(bits)):
        sources[place] |= source * (bits[place] >> 20 > threshold)
    for place in range(len(bits) if threshold else 0):
        if bits[place] >> 20 == threshold and count:
            sources[place] |= source
            count -= 1
