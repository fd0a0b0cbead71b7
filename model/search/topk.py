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


@njit(cache=True, inline="always")
def insert(top: TopK, user: int, row: int, score: float, interest: int, groups: NDArray[np.int32], cap: int) -> None:
    """Put an item in its place, pushing out the last one, or the last of its group if that is full.

    Caps on disjoint groups form a matroid, so this ends with the list that a full sort would give.
    """
    rows, scores, interests = top
    place = rows.shape[1] - 1
    if cap and groups[row]:
        members = 0
        for other in range(rows.shape[1]):
            members += groups[rows[user, other]] == groups[row]
            if members == cap:
                place = other
                break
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
    reach: Floats,
) -> None:
    """Offer the same items to each user. `reach` gets the highest affinity that each user met."""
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
            if affinity + bias[item] > bar and not marks[rows[item]]:
                interest = 0
                while interest + 1 < len(mine) and mine[interest, item] != affinity:
                    interest += 1
                insert(top, user, rows[item], affinity + bias[item], interest, groups, cap)
                bar = top.scores[user, -1]
        _mark(marks, seen, user, False)
        reach[user] = highest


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
    """Offer each user the items that an approximate search found for them, scored exactly."""
    for index, user in enumerate(users):
        _mark(marks, seen, user, True)
        for row in found[index]:
            if row <= 0 or marks[row] or bias[row] <= NOTHING:
                continue
            marks[row] = True
            affinity, nearest = NOTHING, 0
            for interest in range(queries.shape[1]):
                product = np.float32(0)
                for axis in range(queries.shape[2]):
                    product += queries[user, interest, axis] * vectors[row, axis]
                if product > affinity:
                    affinity, nearest = product, interest
            if affinity + bias[row] > top.scores[user, -1]:
                insert(top, user, row, affinity + bias[row], nearest, groups, cap)
        _mark(marks, seen, user, False)
        for row in found[index]:
            marks[max(row, 0)] = False
