"""Keeping each user's best items while candidates stream past. Compiled, since this runs per candidate."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from liverecall.model.vocabulary import Floats, Ints

NOTHING = np.float32(-1e30)  # the score of an empty place, and the bias of an item that may not be listed
unsigned = np.uint64  # an index of this type is not tested for counting from the end, which halves a tight loop's time
_FEW, _MANY = 4, 256  # items that are inserted one by one, and that are merged at once


class TopK(NamedTuple):
    """[users, n] each, best first; row 0 marks an empty place."""

    rows: NDArray[np.int32]
    scores: Floats
    interests: NDArray[np.int32]


class Seen(NamedTuple):
    """User u is not to be shown rows[starts[u]:ends[u]]."""

    rows: Ints
    starts: Ints
    ends: Ints


def nothing_seen(users: int) -> Seen:
    return Seen(np.zeros(0, np.int64), np.zeros(users, np.int64), np.zeros(users, np.int64))


def empty_top(users: int, count: int) -> TopK:
    top = TopK(np.zeros(shape := (users, count), np.int32), np.empty(shape, np.float32), np.zeros(shape, np.int32))
    top.scores.fill(NOTHING)
    return top


@njit(cache=True)
def _last_place(top: TopK, user: int, row: int, groups: NDArray[np.int32], cap: int) -> int:
    """The place that this item must win to be listed."""
    last, members = top.rows.shape[1] - 1, 0
    for place in range(last if groups[row] else 0):
        members += top.rows[user, place] > 0 and groups[top.rows[user, place]] == groups[row]
        if members == cap:
            return place
    return int(last)


@njit(cache=True, inline="always")
def insert(top: TopK, user: int, row: int, score: float, interest: int, groups: NDArray[np.int32], cap: int) -> None:
    """Put an item in its place, pushing out the last one, or the last of its group if that is full.

    Caps on disjoint groups form a matroid, so this ends with the list that a full sort would give.
    """
    rows, scores, interests = top
    place = _last_place(top, user, row, groups, cap) if cap else rows.shape[1] - 1
    if scores[user, place] < score:
        while place and scores[user, place - 1] < score:
            rows[user, place], scores[user, place] = rows[user, place - 1], scores[user, place - 1]
            interests[user, place] = interests[user, place - 1]
            place -= 1
        rows[user, place], scores[user, place], interests[user, place] = row, score, interest


@njit(cache=True, fastmath=True, nogil=True)
def merge(
    top: TopK,
    user: int,
    rows: NDArray[np.int32],
    scores: Floats,
    interests: NDArray[np.int32],
    groups: NDArray[np.int32],
    cap: int,
) -> None:
    """As `insert` for each. An item's place is the number of better ones, and counting those needs no branch."""
    if cap or len(rows) <= _FEW:
        for item in range(len(rows)):
            if scores[item] > top.scores[user, -1]:
                insert(top, user, rows[item], scores[item], interests[item], groups, cap)
        return
    count, held = top.rows.shape[1], np.count_nonzero(top.rows[user])
    every = np.concatenate((top.scores[user, :held], scores, np.full(3, NOTHING)))
    places = np.zeros(held + len(rows), np.int32)
    for other in range(0, len(places), 4):
        a, b, c, d = every[other], every[other + 1], every[other + 2], every[other + 3]
        for item in range(len(places)):
            score = every[item]
            places[item] += np.int32(a > score) + np.int32(b > score) + np.int32(c > score) + np.int32(d > score)
    rows, interests = (
        np.concatenate((top.rows[user, :held], rows)),
        np.concatenate((top.interests[user, :held], interests)),
    )
    top.rows[user] = 0
    for item, place in enumerate(places):
        while place < count and top.rows[user, place]:  # a tie goes to the earlier
            place += 1
        if place < count:
            top.rows[user, place], top.scores[user, place] = rows[item], every[item]
            top.interests[user, place] = interests[item]


@njit(cache=True, inline="always")
def _mark(marks: NDArray[np.bool_], seen: Seen, user: int, value: bool) -> None:
    for entry in range(seen.starts[user], seen.ends[user]):
        marks[seen.rows[entry]] = value


@njit(cache=True, fastmath=True, nogil=True)
def best_interest(query: Floats, vectors: Floats, row: int) -> tuple[np.float32, int]:
    """The highest affinity of [K, d] interests for an item, and which has it."""
    affinity, nearest = NOTHING, 0
    for interest in range(len(query)):
        product = np.float32(0)
        for axis in range(query.shape[1]):
            product += query[interest, axis] * vectors[row, axis]
        if product > affinity:
            affinity, nearest = product, interest
    return affinity, nearest


@njit(cache=True, fastmath=True, nogil=True)
def push_block(
    top: TopK,
    users: Ints,
    affinities: Floats,  # [users * K, items]
    rows: Ints,
    bias: Floats,
    seen: Seen,
    marks: NDArray[np.bool_],
    groups: NDArray[np.int32],
    cap: int,
    bars: Floats,  # by group, all NOTHING between calls
    reach: float,
) -> Ints:
    """Push the same items at each user. Returns those whose list one of them would enter with `reach` as its bias."""
    best, nearest = np.empty(len(rows), np.float32), np.empty(len(rows), np.int32)
    passed, scores, interests = np.empty(_MANY, np.int32), np.empty(_MANY, np.float32), np.empty(_MANY, np.int32)
    count, unfinished = len(affinities) // len(users), np.zeros(len(users), np.bool_)
    for index, user in enumerate(users):
        for item in range(len(rows)):
            best[item], nearest[item] = affinities[index * count, item], 0
        for interest in range(1, count):
            mine = affinities[index * count + interest]
            for item in range(len(rows)):
                nearest[item] = np.int32(interest) if mine[item] > best[item] else nearest[item]
                best[item] = max(best[item], mine[item])
        _mark(marks, seen, user, True)
        bar, size = top.scores[user, -1], 0
        for item in range(len(rows)):
            score = best[item] + bias[item]
            if score > bar and bias[item] > NOTHING and not marks[unsigned(rows[item])]:
                if not cap:
                    passed[size], scores[size], interests[size], size = rows[item], score, nearest[item], size + 1
                    if size == _MANY:
                        merge(top, user, passed, scores, interests, groups, cap)
                        bar, size = top.scores[user, -1], 0
                elif score > bars[groups[rows[item]]]:
                    insert(top, user, rows[item], score, nearest[item], groups, cap)
                    bar = top.scores[user, -1]
                    bars[groups[rows[item]]] = top.scores[user, _last_place(top, user, rows[item], groups, cap)]
        if size:
            merge(top, user, passed[:size], scores[:size], interests[:size], groups, cap)
        _mark(marks, seen, user, False)
        bar, entering = top.scores[user, -1], 0
        if cap and top.rows[user, -1]:
            for item, row in enumerate(rows):
                entering += best[item] + reach > max(bar, bars[groups[row]])
        else:
            needed = np.float32(bar - reach)
            for item in range(len(rows)):
                entering += best[item] > needed
        unfinished[index] = entering > 0
        for row in rows if cap else rows[:0]:
            bars[groups[row]] = NOTHING
    return users[unfinished]


@njit(cache=True, fastmath=True, nogil=True)
def push_found(
    top: TopK,
    users: Ints,
    queries: Floats,  # [all users, K, d]
    found: Ints,  # [users, candidates], with repeats, and -1 for none
    vectors: Floats,
    bias: Floats,
    seen: Seen,
    marks: NDArray[np.bool_],
    groups: NDArray[np.int32],
    cap: int,
) -> None:
    """Push the items that an approximate search found for each user, scored exactly."""
    for index, user in enumerate(users):
        _mark(marks, seen, user, True)
        for row in found[index]:
            if row <= 0 or marks[row] or bias[row] <= NOTHING:
                continue
            marks[row] = True
            affinity, nearest = best_interest(queries[user], vectors, row)
            if affinity + bias[row] > top.scores[user, -1]:
                insert(top, user, row, affinity + bias[row], nearest, groups, cap)
        _mark(marks, seen, user, False)
        for row in found[index]:
            marks[max(row, 0)] = False
