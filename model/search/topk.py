"""Keeping each user's best items while candidates stream past. Compiled, since this runs per candidate."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from liverecall.model.vocabulary import Floats, Ints

NOTHING = np.float32(-1e30)  # the score of an empty place, and the bias of an item that may not be listed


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
    shape = (users, count)
    return TopK(np.zeros(shape, np.int32), np.full(shape, NOTHING), np.zeros(shape, np.int32))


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
    affinities: Floats,  # [users, K, items]
    rows: Ints,
    bias: Floats,
    seen: Seen,
    marks: NDArray[np.bool_],
    groups: NDArray[np.int32],
    cap: int,
    bars: Floats,  # by group, all NOTHING between calls
    slack: Floats,
) -> None:
    """Push the same items at each user.

    `slack` gets the most by which an affinity exceeded the score that its item needed to enter the user's list.
    """
    best = np.empty(len(rows), np.float32)
    for index, user in enumerate(users):
        mine = affinities[index]
        for item in range(len(rows)):
            best[item] = mine[0, item]
        for interest in range(1, len(mine)):
            for item in range(len(rows)):
                best[item] = max(best[item], mine[interest, item])
        _mark(marks, seen, user, True)
        highest, bar = NOTHING, top.scores[user, -1]
        for item in range(len(rows)):
            affinity = best[item]
            highest = max(highest, affinity)
            score = affinity + bias[item]
            if score > bar and bias[item] > NOTHING and not marks[rows[item]]:
                if cap and score <= bars[groups[rows[item]]]:
                    continue
                interest = 0
                while interest + 1 < len(mine) and mine[interest, item] != affinity:
                    interest += 1
                insert(top, user, rows[item], score, interest, groups, cap)
                bar = top.scores[user, -1]
                if cap:
                    bars[groups[rows[item]]] = top.scores[user, _last_place(top, user, rows[item], groups, cap)]
        _mark(marks, seen, user, False)
        slack[user] = highest - bar
        if cap and top.rows[user, -1]:
            slack[user] = NOTHING
            for item, row in enumerate(rows):
                slack[user] = max(slack[user], best[item] - max(bar, bars[groups[row]]))
        if cap:
            for row in rows:
                bars[groups[row]] = NOTHING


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
