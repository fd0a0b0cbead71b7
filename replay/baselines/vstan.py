"""VSTAN (Ludewig et al., 2021): the items of the recent visits that are most like this one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from liverecall.events.history import Transition
from liverecall.model.item_filter import BLOCKED
from liverecall.model.search.topk import TopK, empty_top, insert
from liverecall.model.vocabulary import Ints
from liverecall.replay.baselines import covisitation
from liverecall.replay.baselines.task import LISTS_AT_ONCE, Task, mark_seen
from liverecall.settings import DAY, HOUR

_CONTEXT = 12  # of the visit's last clicks
_REACH = 40  # clicks on each side of the shared item, in a neighbouring visit
_OPENS = (int(Transition.NONE), int(Transition.RETURN))


class VstanParams(NamedTuple):
    half_life: float = float(HOUR)  # of the popularity that fills a short list
    visit_half_life: float = float(14 * DAY)  # of a neighbour's weight
    neighbours: float = 100.0
    sampled: float = 500.0  # the newest visits that are looked at, for the last click; earlier clicks get fewer
    position: float = 2.0  # clicks back over which a shared item's weight falls by e
    distance: float = 4.0  # the same for an item's distance from the shared one, in the neighbour
    newest_shared: float = 2.0  # the same for a neighbour, by how far back its newest shared item lies
    idf: float = 0.0  # the exponent of an item's inverse frequency


class _Visits(NamedTuple):
    of_event: Ints
    events: Ints  # grouped by visit, each in time order
    starts: Ints  # by visit, into `events`
    places: Ints  # by event, into `events`
    same_item: Ints  # by event: the one before it on the same item, or -1
    latest: Ints  # by item: its newest event so far, or -1
    counts: Ints  # by item: its clicks so far


def lists(task: Task, params: VstanParams, start: int, end: int, depth: int, every: int) -> Iterator[NDArray[Any]]:
    clicks, popularity = task.clicks, covisitation.CovisitationParams(params.half_life)
    visits = _visits(clicks.item[:end], clicks.previous, clicks.kind, start, len(task.groups))
    fills = covisitation.lists(task, popularity, start, end, depth, every)
    for begin, popular in zip(range(start, end, LISTS_AT_ONCE * every), fills):
        top, stop = empty_top(len(popular), depth), min(begin + LISTS_AT_ONCE * every, end)
        rules = (task.groups, task.cap, task.repeats, start if task.frozen else -1)
        _run(clicks.item, clicks.time, clicks.previous, visits, begin, stop, every, params, popular, top, *rules)
        yield top.rows


@njit(cache=True, nogil=True)
def _visits(item: Ints, previous: Ints, kind: Ints, start: int, items: int) -> _Visits:
    of_event, starts, latest = np.zeros(len(item), np.int64), np.zeros(len(item) + 2, np.int64), np.full(items, -1)
    visits = _Visits(
        of_event, of_event.copy(), starts, of_event.copy(), of_event.copy(), latest, np.zeros(items, np.int64)
    )
    for event in range(len(item)):
        of_event[event] = event if kind[event] in _OPENS or previous[event] < 0 else of_event[previous[event]]
        starts[of_event[event] + 2] += 1
    starts[:] = starts.cumsum()
    for event in range(len(item)):
        visits.places[event] = starts[of_event[event] + 1]
        visits.events[visits.places[event]] = event
        starts[of_event[event] + 1] += 1
        if event < start:
            _count(visits, item[event], event)
    return visits


@njit(cache=True, nogil=True)
def _count(visits: _Visits, item: int, event: int) -> None:
    visits.same_item[event], visits.latest[item] = visits.latest[item], event
    visits.counts[item] += 1


@njit(cache=True, nogil=True, fastmath=True)
def _run(
    item: Ints,
    time: Ints,
    previous: Ints,
    visits: _Visits,
    start: int,
    end: int,
    every: int,
    params: VstanParams,
    popular: NDArray[np.int32],
    top: TopK,
    groups: NDArray[np.int32],
    cap: int,
    repeats: bool,
    frozen_at: int,
) -> None:
    scores, seen = np.zeros(len(groups)), np.full(len(groups), -1)
    slots, touched = np.zeros(len(visits.of_event), np.int32), np.zeros(len(groups), np.int64)
    closeness = np.exp(-np.arange(_REACH + 1) / params.distance)
    for event in range(start, end):
        if frozen_at < 0:
            _count(visits, item[event], event)
        if not item[event] or (event - start) % every:
            continue
        last, line, count = event if frozen_at < 0 else frozen_at - 1, (event - start) // every, 0
        for shared, weight in zip(*_neighbours(item, time, visits, event, last, params, slots)):
            visit, place = visits.of_event[shared], visits.places[shared]
            for near in range(max(place - _REACH, visits.starts[visit]), min(place + _REACH, visits.starts[visit + 1])):
                if visits.events[near] > last:
                    break
                other = item[visits.events[near]]
                if not scores[other]:
                    touched[count], count = other, count + 1
                scores[other] += weight * closeness[abs(near - place)] + 1e-20
        if not repeats:
            mark_seen(seen, item, time, previous, event)
        for other in touched[:count]:
            score, scores[other] = scores[other], 0
            if seen[other] != event and groups[other] != BLOCKED:
                score *= np.log(1 + last / visits.counts[other]) ** params.idf if params.idf else 1.0
                seen[other] = event
                if score > top.scores[line, -1]:
                    insert(top, line, other, score, 0, groups, cap)
        for rank, other in enumerate(popular[line]):
            if other and seen[other] != event:
                insert(top, line, other, -1.0 - rank, 0, groups, cap)


@njit(cache=True, nogil=True, fastmath=True)
def _neighbours(
    item: Ints, time: Ints, visits: _Visits, event: int, last: int, params: VstanParams, slots: NDArray[np.int32]
) -> tuple[Ints, NDArray[np.float64]]:
    """For the most similar visits up to event `last`: their click on the newest shared item, and their weight."""
    visit, place, room = visits.of_event[event], visits.places[event], _CONTEXT * int(params.sampled) + 1
    shared, overlap, newest = np.zeros(room, np.int64), np.zeros(room), np.zeros(room)
    counted, size = np.full(room, -1), 1
    own = item[visits.events[max(place - _CONTEXT + 1, visits.starts[visit]) : place + 1]][::-1]
    for back, mine in enumerate(own):
        earlier, weight = -1 if mine in own[:back] else visits.latest[mine], np.exp(-back / params.position)
        for _ in range(int(params.sampled) // (1 + back // 2)):
            if earlier < 0:
                break
            other = visits.of_event[earlier]
            if other != visit and not slots[other]:
                slots[other], shared[size], newest[size], size = size, earlier, back, size + 1
            if counted[slots[other]] != back:
                counted[slots[other]] = back
                overlap[slots[other]] += weight
            earlier = visits.same_item[earlier]
    for slot in range(1, size):
        other = visits.of_event[shared[slot]]
        length = np.searchsorted(visits.events[visits.starts[other] : visits.starts[other + 1]], last, side="right")
        age = (time[last] - time[shared[slot]]) / params.visit_half_life
        slots[other] = 0
        overlap[slot] *= np.exp(-min(age, 40.0) * np.log(2)) / np.sqrt(length)
    best = np.arange(1, size)
    if size - 1 > params.neighbours:
        best = 1 + np.argpartition(-overlap[1:size], int(params.neighbours))[: int(params.neighbours)]
    return shared[best], overlap[best] * np.exp(-newest[best] / params.newest_shared)
