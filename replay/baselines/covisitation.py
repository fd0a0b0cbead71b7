"""Recent popularity, and time-decayed co-visitation mixed with it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from liverecall.events.history import Transition
from liverecall.model.item_filter import BLOCKED
from liverecall.model.search.topk import TopK, empty_top, insert
from liverecall.model.vocabulary import Ints
from liverecall.replay.baselines.task import LISTS_AT_ONCE, Task, mark_seen
from liverecall.settings import HOUR

_CONTEXT = 6  # earlier clicks of a visit that a click is paired with, and that a list is made from
_LEADERS = 2000
_SLOWER = 10
_RETURN = int(Transition.RETURN)


class CovisitationParams(NamedTuple):
    half_life: float = HOUR  # of popularity
    pair_half_life: float = 0.0  # of co-visitation; 0 for popularity alone
    mix: float = 0.3  # the weight of popularity
    fading: float = 0.5  # the weight of each click of the visit against the next
    backward: float = 0.5  # the weight of "clicked before" against "clicked after"
    prior: float = 2.0  # pairs that an item needs before its neighbours count half
    lasting: float = 0.3  # the weight of a second co-visitation, whose half-life is _SLOWER times as long
    repeat: float = 0.0  # the weight of the visit's own items, where they may be listed


class _Counts(NamedTuple):
    """Counts are kept as of an origin, and newer clicks weigh more: so nothing decays click by click."""

    clicks: NDArray[np.float64]  # by item; entry 0 is the total
    origin: Ints  # of `clicks`, alone in its array
    leaders: NDArray[np.int32]  # the most clicked items, in order
    standing: Ints  # each item's place among the leaders
    neighbours: NDArray[np.int32]  # [2 * items, slots]; the second half decays more slowly
    weights: NDArray[np.float32]  # [2 * items, slots + 1]; the last is the total
    origins: Ints  # of each item's weights


def lists(
    task: Task, params: CovisitationParams, start: int, end: int, depth: int, every: int
) -> Iterator[NDArray[Any]]:
    """The list after `every` event from `start` to `end`."""
    clicks, items = task.clicks, len(task.groups)
    slots = int(np.clip(15_000_000 // items, 16, 768)) if params.pair_half_life else 0
    counts = _Counts(
        np.zeros(items),
        np.zeros(1, np.int64),
        np.zeros(_LEADERS, np.int32),
        np.full(items, _LEADERS),
        np.zeros((2 * items, slots), np.int32),
        np.zeros((2 * items, slots + 1), np.float32),
        np.zeros(2 * items, np.int64),
    )
    columns, rules = (clicks.item, clicks.time, clicks.previous, clicks.kind), (task.groups, task.cap, task.repeats)
    memory = 8 if start >= clicks.test_start else 2  # long half-lives that are counted beforehand; tuning needs fewer
    since = clicks.time[start] - memory * _SLOWER * max(params.half_life, params.pair_half_life)
    # However short the half-life, enough is counted to fill a list.
    first = min(int(np.searchsorted(clicks.time, since)), max(start - 20_000, 0))
    _run(*columns, first, start, 1, params, counts, empty_top(0, depth), *rules, -1)
    for begin in range(start, end, LISTS_AT_ONCE * every):
        stop = min(begin + LISTS_AT_ONCE * every, end)
        top = empty_top(len(range(begin, stop, every)), depth)
        _run(*columns, begin, stop, every, params, counts, top, *rules, clicks.time[start] if task.frozen else -1)
        yield top.rows


@njit(cache=True, nogil=True)
def _run(
    item: Ints,
    time: Ints,
    previous: Ints,
    kind: Ints,
    start: int,
    end: int,
    every: int,
    params: CovisitationParams,
    counts: _Counts,
    top: TopK,
    groups: NDArray[np.int32],
    cap: int,
    repeats: bool,
    frozen_at: int,
) -> None:
    """Count each event unless all is `frozen_at` some time, and make its list if `top` has room for lists."""
    visit = np.zeros(_CONTEXT + 1, np.int64)
    scores, seen = np.zeros(len(groups)), np.full(len(groups), -1)
    for event in range(start, end):
        if not item[event]:
            continue
        visit[0], length, earlier = item[event], 1, event
        while length <= _CONTEXT and previous[earlier] >= 0 and kind[earlier] != _RETURN:
            earlier = previous[earlier]
            visit[length], length = item[earlier], length + 1
        if frozen_at < 0:
            _count_click(counts, item[event], time[event], params.half_life)
        for back in range(1, length if params.pair_half_life and frozen_at < 0 else 0):
            for slow in range(0 if visit[back] == visit[0] else 2 if params.lasting else 1):
                table, half_life = slow * len(groups), params.pair_half_life * _SLOWER**slow
                _count_pair(counts, table + visit[back], visit[0], 1 / back, time[event], half_life)
                _count_pair(counts, table + visit[0], visit[back], params.backward / back, time[event], half_life)
        if len(top.rows) and (event - start) % every == 0:
            if not repeats:
                mark_seen(seen, item, time, previous, event)
            line, now = (event - start) // every, time[event] if frozen_at < 0 else frozen_at
            _list(counts, params, visit[:length], event, now, scores, seen, top, line, groups, cap)


@njit(cache=True, nogil=True)
def _count_click(counts: _Counts, item: int, time: int, half_life: float) -> None:
    clicks, leaders, standing = counts.clicks, counts.leaders, counts.standing
    if time - counts.origin[0] > 200 * half_life:
        clicks *= max(2.0 ** ((counts.origin[0] - time) / half_life), 2.0**-210)
        counts.origin[0] = time
    weight = 2.0 ** ((time - counts.origin[0]) / half_life)
    clicks[item] += weight
    clicks[0] += weight
    place = standing[item]
    while place and (not leaders[place - 1] or clicks[leaders[place - 1]] < clicks[item]):
        passed = leaders[place - 1]
        leaders[place - 1], standing[item], standing[passed] = item, place - 1, place
        if place < len(leaders):
            leaders[place] = passed
        place -= 1


@njit(cache=True, nogil=True)
def _count_pair(counts: _Counts, item: int, other: int, weight: float, time: int, half_life: float) -> None:
    """A full row gives up its weakest neighbour."""
    if not weight:
        return
    neighbours, weights = counts.neighbours[item], counts.weights[item]
    if time - counts.origins[item] > 20 * half_life:
        weights *= max(2.0 ** ((counts.origins[item] - time) / half_life), 2.0**-30)
        counts.origins[item] = time
    slot = 0
    while slot < len(neighbours) and neighbours[slot] and neighbours[slot] != other:
        slot += 1
    if slot == len(neighbours):
        slot = int(weights[:-1].argmin())
        weights[slot] = 0
    weight *= 2.0 ** ((time - counts.origins[item]) / half_life)
    neighbours[slot] = other
    weights[slot] += weight
    weights[-1] += weight


@njit(cache=True, nogil=True, fastmath=True)
def _list(
    counts: _Counts,
    params: CovisitationParams,
    visit: Ints,
    event: int,
    time: int,
    scores: NDArray[np.float64],
    seen: Ints,
    top: TopK,
    line: int,
    groups: NDArray[np.int32],
    cap: int,
) -> None:
    clicks = counts.clicks
    sources = np.concatenate((visit, visit + len(groups)))[: 2 * len(visit) if params.pair_half_life else 0]
    for place, item in enumerate(sources):
        slow, back = divmod(place, len(visit))
        now = 2.0 ** min((time - counts.origins[item]) / (params.pair_half_life * _SLOWER**slow), 100.0)
        share = params.lasting**slow * params.fading**back / (counts.weights[item, -1] + params.prior * now)
        for slot, other in enumerate(counts.neighbours[item]):
            if not other:
                break
            scores[other] += counts.weights[item, slot] * share
    for back, item in enumerate(visit):
        scores[item] += params.repeat * params.fading**back
    own = visit.astype(np.int32)
    for source in range(-1, len(sources) + 1):
        for other in (
            own if source < 0 else counts.neighbours[sources[source]] if source < len(sources) else counts.leaders
        ):
            popularity = clicks[other] / clicks[0]
            if not other or (source == len(sources) and params.mix * popularity < top.scores[line, -1]):
                break
            score, scores[other] = scores[other], 0
            if seen[other] != event and groups[other] != BLOCKED:
                seen[other] = event
                if score + params.mix * popularity > top.scores[line, -1]:
                    insert(top, line, other, score + params.mix * popularity, 0, groups, cap)
