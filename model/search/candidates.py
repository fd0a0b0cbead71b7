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
    WEIGHTS,
    NeighbourRows,
    growth,
)
from liverecall.model.search.topk import NOTHING, Seen, TopK, insert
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
    """List u's user clicked rows[starts[u]:ends[u]], oldest first. Their visit and session begin where these say."""

    rows: Ints
    entries: Ints  # in a summary's form
    starts: Ints
    visits: Ints
    sessions: Ints
    ends: Ints


class Candidates(NamedTuple):
    """List u's lie at [ends[u - 1]:ends[u]]."""

    rows: NDArray[np.int32]
    sources: NDArray[np.int8]
    interests: NDArray[np.int32]  # -1 unless the tower found it
    features: Floats
    ends: Ints


class _Pool(NamedTuple):
    """Every item that one list's sources have touched. Place 0 takes whatever is written for one that is ruled out."""

    places: NDArray[np.int32]  # by the table's rows; -1 for an item that the user has seen
    size: Ints  # alone in its array
    rows: NDArray[np.int32]
    sources: NDArray[np.int8]
    sums: Floats  # [places, _SUMS]


@njit(cache=True, nogil=True, fastmath=True)
def gather(
    tower: TopK,
    queries: Floats,
    seen: Seen,
    own: OwnPast,
    items: Items,
    counted: Counted,
    neighbours: NeighbourRows,
    places: NDArray[np.int32],  # zeros, by the table's rows
    token_shares: Floats,  # zeros, by token
    most_neighbours: int,
) -> Candidates:
    lists, most = len(queries), tower.rows.shape[1] + FROM_OTHERS
    rows, interests = np.empty(lists * most, np.int32), np.empty(lists * most, np.int32)
    sources, features = np.empty(lists * most, np.int8), np.empty((lists * most, _FEATURES), np.float32)
    room = 1 + most + 2 * CONTEXT * most_neighbours + (own.ends - own.starts).max()
    pooled, pooled_sources, sums = (
        np.zeros(room, np.int32),
        np.zeros(room, np.int8),
        np.zeros((room, _SUMS), np.float32),
    )
    pool, ends, end = _Pool(places, np.ones(1, np.int64), pooled, pooled_sources, sums), np.zeros(lists, np.int64), 0
    for user in range(lists):
        left_out = seen.rows[seen.starts[user] : seen.ends[user]]
        past, entries = own.rows[own.starts[user] : own.ends[user]], own.entries[own.starts[user] : own.ends[user]]
        visit, session = own.visits[user] - own.starts[user], own.sessions[user] - own.starts[user]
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
        _choose(pool, items.log_popularity)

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
        ends[user], pool.size[0] = end, 1
    return Candidates(rows[:end], sources[:end], interests[:end], features[:end], ends)


@njit(cache=True, nogil=True)
def rank(
    top: TopK, sources: NDArray[np.int8], found: Candidates, scores: Floats, groups: NDArray[np.int32], cap: int
) -> None:
    """Fill `top` with each list's best candidates, and `sources` with where they came from."""
    for user, end in enumerate(found.ends):
        for place in range(found.ends[user - 1] if user else 0, end):
            if scores[place] > top.scores[user, -1]:
                insert(top, user, found.rows[place], scores[place], place, groups, cap)
        for column, place in enumerate(top.interests[user]):
            if top.rows[user, column]:
                top.interests[user, column], sources[user, column] = found.interests[place], found.sources[place]


@njit(cache=True, nogil=True)
def _enter(pool: _Pool, bias: Floats, rows: Ints, most: int) -> NDArray[np.int32]:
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
    pool: _Pool, bias: Floats, counted: Counted, neighbours: NeighbourRows, item: int, back: int, in_visit: bool
) -> None:
    fast, slow = growth(neighbours, item, counted.now, counted.pair_half_life)
    shares = np.empty(WEIGHTS, np.float32)
    for kind in range(WEIGHTS):
        shares[kind] = FINE / (neighbours.totals[item, kind] + _PRIOR_PAIRS * (slow if kind % 2 else fast))
    faded, root = shares * np.float32(_FADING**back), np.float32(np.sqrt(shares[NEAR_SLOW] * FINE / slow))
    pairs = slice(neighbours.starts[item], neighbours.starts[item] + neighbours.lengths[item])
    weights, sums = neighbours.weights[pairs], pool.sums
    places = _enter(pool, bias, counted.to_table[neighbours.others[pairs]], len(weights))
    for pair, place in enumerate(places):
        sums[place, _VISIT_COSINE if in_visit else _EARLIER_COSINE] += weights[pair, NEAR_SLOW] * root
    for pair, place in enumerate(places if in_visit else places[:0]):
        sums[place, _VISIT_NEXT] += weights[pair, NEXT_SLOW] * faded[NEXT_SLOW]
        sums[place, _VISIT_FAST] += weights[pair, NEAR_FAST] * faded[NEAR_FAST]
        sums[place, _VISIT_SLOW] += weights[pair, NEAR_SLOW] * faded[NEAR_SLOW]
        sums[place, _VISIT_SUPPORT] += 3
    for pair, place in enumerate(places[:0] if back else places):
        for kind in range(WEIGHTS):
            sums[place, kind] = weights[pair, kind] * shares[kind]
        sums[place, _PAIR_COUNT] = 4 * weights[pair, NEAR_SLOW] / slow


@njit(cache=True, nogil=True, fastmath=True)
def _choose(pool: _Pool, log_popularity: Floats) -> None:
    """Score the pool by counts, and take the best of the neighbours and of the user's own past."""
    size, rows, sums = pool.size[0], pool.rows, pool.sums
    by_neighbours, by_own = np.zeros(size, np.float32), np.zeros(size, np.float32)
    for place in range(1, size):
        near = (
            sums[place, _VISIT_FAST]
            + sums[place, _VISIT_SLOW]
            + (sums[place, NEXT_FAST] + sums[place, _VISIT_NEXT]) / 2
        )
        sums[place, _COUNT_SCORE] = score = near + FINE / 2 * np.exp(log_popularity[rows[place]]) + 1e-3
        if near or sums[place, _EARLIER_COSINE]:
            by_neighbours[place] = score + sums[place, _EARLIER_COSINE] / 100
        by_own[place] = sums[place, _OWN_MERIT] * np.sqrt(score + 1)
    _mark_best(pool.sources, by_neighbours, _FROM_NEIGHBOURS, _NEIGHBOURS)
    _mark_best(pool.sources, by_own, _FROM_OWN_PAST, _OWN_PAST)


@njit(cache=True, nogil=True)
def _mark_best(sources: NDArray[np.int8], merits: Floats, count: int, source: int) -> None:
    """Of those with any merit. A histogram of the floats' leading bits finds the threshold without sorting."""
    bins, histogram = merits.view(np.int32), np.zeros(2048, np.int16)
    for place in range(len(merits)):
        histogram[bins[place] >> 20] += 1
    threshold = 2047
    while threshold and histogram[threshold] <= count:
        count -= histogram[threshold]
        threshold -= 1
    for place in range(len(merits)):
        tied = threshold > 0 and count > 0 and bins[place] >> 20 == threshold
        if tied or bins[place] >> 20 > threshold:
            sources[place] |= source
            count -= tied
