"""Each list's candidates from all sources, with the blend's inputs. Compiled, since this runs per candidate."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from liverecall.events.summary import BOUGHT, COUNT_MASK, TIME_SHIFT
from liverecall.model.search.blend import Feature, Source
from liverecall.model.search.counts import LASTING, Doubles
from liverecall.model.search.neighbours import CONTEXT, NEAR_FAST, NEAR_SLOW, NEXT_SLOW, WEIGHTS, NeighbourRows, growth
from liverecall.model.search.topk import NOTHING, Seen, TopK, best_interest, insert
from liverecall.model.vocabulary import Floats, Ints
from liverecall.settings import DAY, MINUTE

FROM_TOWER = 100
_FROM_NEIGHBOURS, _FROM_OWN_PAST, _FROM_POPULARITY = 80, 50, 20
FROM_OTHERS = _FROM_NEIGHBOURS + _FROM_OWN_PAST + _FROM_POPULARITY

_TOWER, _NEIGHBOURS, _OWN_PAST, _POPULARITY = map(int, Source)
_F = Feature
_FEATURES, _LOGARITHMS = len(Feature), int(Feature.COUNT_SCORE)
_CLICK_COLUMNS = (1, 3, 5, 6, 8, 9, 10, 11)  # of Counts.clicks, in the order of their features
_FADING = 0.6  # the weight of each click of a visit against the next
_PRIOR_PAIRS = 3.0  # how many an item needs before its neighbours count half
_FINE = 4096.0  # a share counts from about one in this many
_ATTRIBUTE_CLICKS = 50


class OwnPast(NamedTuple):
    """List u's user clicked rows[starts[u]:ends[u]], oldest first. Their visit and session begin where these say."""

    rows: Ints
    entries: Ints  # in a summary's form
    starts: Ints
    visits: Ints
    sessions: Ints
    ends: Ints


class Items(NamedTuple):
    """By the table's rows."""

    vectors: Floats
    tokens: NDArray[np.int32]
    token_fields: NDArray[np.int32]  # by token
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


class Candidates(NamedTuple):
    """List u's lie at [ends[u - 1]:ends[u]]."""

    rows: NDArray[np.int32]
    sources: NDArray[np.int8]
    interests: NDArray[np.int32]  # -1 unless the tower found it
    features: Floats
    ends: Ints


class _Pool(NamedTuple):
    """Every item that one list's sources have touched. Place 0 is for no item."""

    places: NDArray[np.int32]  # by the table's rows
    size: Ints  # alone in its array
    rows: Ints
    sources: NDArray[np.int8]
    features: Floats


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
    found = Candidates(
        np.empty(lists * most, np.int32),
        np.empty(lists * most, np.int8),
        np.empty(lists * most, np.int32),
        np.empty((lists * most, _FEATURES), np.float32),
        np.zeros(lists, np.int64),
    )
    room = 1 + most + 2 * CONTEXT * most_neighbours + (own.ends - own.starts).max()
    pool = _Pool(
        places,
        np.ones(1, np.int64),
        np.zeros(room, np.int64),
        np.zeros(room, np.int8),
        np.empty((room, _FEATURES), np.float32),
    )
    end = 0
    for user in range(lists):
        for entry in range(seen.starts[user], seen.ends[user]):
            places[seen.rows[entry]] = -1
        for row in tower.rows[user]:
            pool.sources[_place(pool, items, row)] = _TOWER
        from_tower = pool.size[0] - 1
        _add_popular(pool, items)
        _add_own_past(pool, items, own, user)
        context, in_visit = _context(own, user)
        for back, row in enumerate(context):
            _add_neighbours(pool, items, counted, neighbours, row, back, back < in_visit)
        _choose(pool, items)

        start = end
        for place in range(1, pool.size[0]):
            if pool.sources[place]:
                found.rows[end], found.sources[end] = pool.rows[place], pool.sources[place]
                found.interests[end] = tower.interests[user, place - 1] if place <= from_tower else -1
                found.features[end] = pool.features[place]
                end += 1
        rows, features = found.rows[start:end], found.features[start:end]
        _describe_counts(rows, features, counted)
        _describe_user(
            features, own, user, counted, neighbours, len(set(own.rows[own.sessions[user] : own.ends[user]]))
        )
        _describe_vectors(rows, features, items, queries[user], tower.scores[user, :from_tower], context[:in_visit])
        _describe_attributes(rows, features, items, own.rows[own.starts[user] : own.ends[user]], token_shares)
        _take_logarithms(features)
        found.ends[user] = end

        for place in range(1, pool.size[0]):
            places[pool.rows[place]] = 0
        for entry in range(seen.starts[user], seen.ends[user]):
            places[seen.rows[entry]] = 0
        pool.size[0] = 1
    return Candidates(found.rows[:end], found.sources[:end], found.interests[:end], found.features[:end], found.ends)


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


@njit(cache=True, nogil=True, inline="always")
def _place(pool: _Pool, items: Items, row: int) -> int:
    """The item's place in the pool, new if need be, or 0 if it may not be listed."""
    place = pool.places[row]
    if place == 0 and items.bias[row] > NOTHING:
        place = pool.size[0]
        pool.places[row], pool.rows[place], pool.sources[place], pool.size[0] = place, row, 0, place + 1
        for feature in range(_FEATURES):
            pool.features[place, feature] = 0
    return int(max(place, 0))


@njit(cache=True, nogil=True)
def _add_popular(pool: _Pool, items: Items) -> None:
    wanted = _FROM_POPULARITY
    for row in items.popular:
        place = _place(pool, items, row)
        if place:
            pool.sources[place] |= _POPULARITY
            wanted -= 1
            if not wanted:
                break


@njit(cache=True, nogil=True, fastmath=True)
def _add_own_past(pool: _Pool, items: Items, own: OwnPast, user: int) -> None:
    end = own.ends[user]
    for entry in range(own.starts[user], end):
        features, back = pool.features[_place(pool, items, own.rows[entry])], end - entry
        age = max((own.entries[end - 1] >> TIME_SHIFT) - (own.entries[entry] >> TIME_SHIFT), 0)
        features[_F.OWN_COUNT.value] += 3 * (own.entries[entry] & COUNT_MASK)
        features[_F.OWN_IN_SESSION.value] += 3 * (entry >= own.sessions[user])
        features[_F.OWN_RECENCY.value], features[_F.OWN_PLACE.value] = 180 * DAY / (age + DAY / 8), 64 / back
        features[_F.IS_LAST.value] = back == 1
        features[_F.IS_BEFORE_LAST.value] += back == 2
        if own.entries[entry] & BOUGHT:
            features[_F.BOUGHT.value] = 1


@njit(cache=True, nogil=True)
def _context(own: OwnPast, user: int) -> tuple[Ints, int]:
    """The last distinct items, the newest first: some of the visit, whose number is returned, and some before them."""
    context, size, in_visit = np.zeros(2 * CONTEXT, np.int64), 0, 0
    for entry in range(own.ends[user] - 1, own.starts[user] - 1, -1):
        if size == in_visit + CONTEXT:
            break
        known = False
        for place in range(size):
            known |= context[place] == own.rows[entry]
        if not known:
            context[size] = own.rows[entry]
            size += 1
            in_visit += entry >= own.visits[user] and size <= CONTEXT
    return context[:size], in_visit


@njit(cache=True, nogil=True, fastmath=True)
def _add_neighbours(
    pool: _Pool, items: Items, counted: Counted, neighbours: NeighbourRows, row: int, back: int, in_visit: bool
) -> None:
    item = counted.from_table[row]
    fast, slow = growth(neighbours, item, counted.now, counted.pair_half_life)
    shares = np.empty(WEIGHTS, np.float32)
    for kind in range(WEIGHTS):
        shares[kind] = _FINE / (neighbours.totals[item, kind] + _PRIOR_PAIRS * (slow if kind % 2 else fast))
    faded, root = np.float32(_FADING**back), np.float32(np.sqrt(shares[NEAR_SLOW] * _FINE / slow))
    for pair in range(neighbours.starts[item], neighbours.starts[item] + neighbours.lengths[item]):
        place = _place(pool, items, counted.to_table[neighbours.others[pair]])
        features, weights = pool.features[place], neighbours.weights[pair]
        features[_F.VISIT_COSINE.value if in_visit else _F.EARLIER_COSINE.value] += weights[NEAR_SLOW] * root
        if in_visit:
            features[_F.VISIT_NEXT.value] += faded * weights[NEXT_SLOW] * shares[NEXT_SLOW]
            features[_F.VISIT_FAST.value] += faded * weights[NEAR_FAST] * shares[NEAR_FAST]
            features[_F.VISIT_SLOW.value] += faded * weights[NEAR_SLOW] * shares[NEAR_SLOW]
            features[_F.VISIT_SUPPORT.value] += 3
        if not back:
            for kind in range(WEIGHTS):
                features[_F.NEXT_FAST.value + kind] = weights[kind] * shares[kind]
            features[_F.PAIR_COUNT.value] = 4 * weights[NEAR_SLOW] / slow


@njit(cache=True, nogil=True, fastmath=True)
def _choose(pool: _Pool, items: Items) -> None:
    """Score the pool by counts, and take the best of the neighbours and of the user's own past."""
    size = pool.size[0]
    by_neighbours, by_own = np.zeros(size, np.float32), np.zeros(size, np.float32)
    for place in range(1, size):
        features, popularity = pool.features[place], _FINE * np.exp(items.log_popularity[pool.rows[place]])
        near = features[_F.VISIT_FAST.value] + features[_F.VISIT_SLOW.value]
        near += (features[_F.NEXT_FAST.value] + features[_F.VISIT_NEXT.value]) / 2
        features[_F.COUNT_SCORE.value] = score = near + 0.5 * popularity + 1e-3
        if near or features[_F.EARLIER_COSINE.value]:
            by_neighbours[place] = score + features[_F.EARLIER_COSINE.value] / 100
        by_own[place] = features[_F.OWN_COUNT.value] * (np.sqrt(score) + features[_F.OWN_PLACE.value])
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


@njit(cache=True, nogil=True, fastmath=True)
def _describe_counts(rows: NDArray[np.int32], features: Floats, counted: Counted) -> None:
    for place, row in enumerate(rows):
        item, mine = counted.from_table[row], features[place]
        for feature, column in enumerate(_CLICK_COLUMNS):
            mine[feature] = counted.clicks[item, column] * counted.click_scales[column] * _FINE
        mine[_F.CLICK_COUNT.value] = clicks = counted.clicks[item, LASTING] * counted.click_scales[-1]
        mine[_F.AGE.value] = max(counted.now - counted.first_click[item], 0) / (10 * MINUTE) if clicks else 0
        root = np.float32(1 / np.sqrt(4 * clicks + 4))
        mine[_F.VISIT_COSINE.value] *= root
        mine[_F.EARLIER_COSINE.value] *= root


@njit(cache=True, nogil=True, fastmath=True)
def _describe_user(
    features: Floats, own: OwnPast, user: int, counted: Counted, neighbours: NeighbourRows, distinct: int
) -> None:
    end, last = own.ends[user], counted.from_table[own.rows[own.ends[user] - 1]]
    pairs = neighbours.totals[last, NEXT_SLOW] / growth(neighbours, last, counted.now, counted.pair_half_life)[1]
    for mine in features:
        mine[_F.POSITION.value] = 3 * (end - own.visits[user] - 1)
        mine[_F.PAST_SIZE.value] = own.visits[user] - own.starts[user]
        mine[_F.LAST_ITEM_PAIRS.value], mine[_F.REPEATS.value] = pairs, 3 * (end - own.sessions[user] - distinct)
        mine[_F.ONE.value] = 1


@njit(cache=True, nogil=True, fastmath=True)
def _describe_vectors(
    rows: NDArray[np.int32], features: Floats, items: Items, query: Floats, tower_scores: Floats, visit: Ints
) -> None:
    if not len(tower_scores):
        return
    last, mean = items.vectors[visit[0]], np.zeros(query.shape[1], np.float32)
    for row in visit:
        mean += items.vectors[row] / np.float32(len(visit))
    best, twentieth = tower_scores[0], tower_scores[min(19, len(tower_scores) - 1)]
    for place, row in enumerate(rows):
        mine, vector, popularity = features[place], items.vectors[row], items.log_popularity[row]
        affinity = tower_scores[place] - popularity if place < len(tower_scores) else best_interest(query, vector)[0]
        like_last = like_visit = np.float32(0)
        for axis in range(len(vector)):
            like_last += vector[axis] * last[axis]
            like_visit += vector[axis] * mean[axis]
        mine[_F.POPULARITY.value], mine[_F.AFFINITY.value] = popularity / 4 + 2, affinity / 4
        mine[_F.TOWER_SCORE.value] = max(affinity + popularity - best, -16) / 4 + 1
        mine[_F.TOWER_BEST.value], mine[_F.IN_WEIGHTS.value] = (best - twentieth) / 4, row < items.in_weights
        mine[_F.LIKE_LAST.value] = 2 * like_last / (1 + abs(like_last))
        mine[_F.LIKE_VISIT.value] = 2 * like_visit / (1 + abs(like_visit))


@njit(cache=True, nogil=True, fastmath=True)
def _describe_attributes(rows: NDArray[np.int32], features: Floats, items: Items, past: Ints, shares: Floats) -> None:
    recent, last = past[-_ATTRIBUTE_CLICKS:], items.tokens[past[-1]]
    for row in recent:
        for token in items.tokens[row]:
            if not token:
                break
            shares[token] += 64 / len(recent)
    for place, row in enumerate(rows):
        for token in items.tokens[row]:
            if not token:
                break
            features[place, _F.ATTRIBUTE_SHARE.value] += shares[token]
            for other in last:
                if other == token:
                    features[place, _F.SAME_FIRST.value + min(items.token_fields[token], 3) - 1] = 1
                if not other:
                    break
    for row in recent:
        for token in items.tokens[row]:
            shares[token] = 0


@njit(cache=True, nogil=True, fastmath=True)
def _take_logarithms(features: Floats) -> None:
    """A float's bits are its base-2 logarithm to within 0.09, which is all that an input needs."""
    bits, scale = features.view(np.int32), np.float32(1 / 6 / (1 << 23))  # so that COUNT_SCORE is about ln / 4
    for place in range(len(features)):
        for feature in range(_LOGARITHMS):
            features[place, feature] += 1
    for place in range(len(features)):
        for feature in range(_LOGARITHMS + 1):
            features[place, feature] = np.float32(bits[place, feature] - (127 << 23)) * scale
