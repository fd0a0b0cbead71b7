"""Choosing each baseline's settings by HR@20 plus NDCG@20 on the clicks just before the test, one at a time."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liverecall.replay.baselines import covisitation, vstan
from liverecall.replay.baselines.task import Task
from liverecall.settings import DAY, HOUR, MINUTE

Params = Any  # a named tuple of one baseline's settings
ListsOf = Callable[[Task, Params, int, int, int, int], Iterator[NDArray[Any]]]

_TUNING_CLICKS = 200_000
_TUNING_LISTS, _VSTAN_TUNING_LISTS = 25_000, 3000
_HALF_LIVES = (
    2 * MINUTE,
    5 * MINUTE,
    15 * MINUTE,
    HOUR,
    4 * HOUR,
    DAY,
    4 * DAY,
    14 * DAY,
    45 * DAY,
    180 * DAY,
    720 * DAY,
)
_GRIDS = {
    "half_life": _HALF_LIVES,
    "pair_half_life": _HALF_LIVES,
    "mix": (0.01, 0.03, 0.1, 0.3, 1.0, 3.0),
    "fading": (0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.85),
    "backward": (0.0, 0.25, 0.5, 1.0),
    "prior": (0.5, 2.0, 8.0, 32.0, 128.0),
    "lasting": (0.0, 0.3, 1.0, 3.0),
    "repeat": (0.0, 0.03, 0.1, 0.3, 1.0),
    "visit_half_life": _HALF_LIVES,
    "neighbours": (50, 100, 200, 500, 1000),
    "sampled": (200, 500, 1500),
    **dict.fromkeys(("position", "distance", "newest_shared"), (0.5, 1.0, 2.0, 4.0, 8.0, 32.0)),
    "idf": (0.0, 0.5, 1.0, 2.0),
}


def tuned_baselines(task: Task) -> dict[str, tuple[ListsOf, Params]]:
    gain = _gain(task, covisitation.lists, _TUNING_LISTS)
    popularity = max((covisitation.CovisitationParams(float(half_life)) for half_life in _HALF_LIVES), key=gain)
    longer = _HALF_LIVES[min(_HALF_LIVES.index(int(popularity.half_life)) + 2, len(_HALF_LIVES) - 1)]
    knobs = ["repeat"] * task.repeats + ["pair_half_life", "mix", "fading", "backward", "prior", "lasting", "half_life"]
    pairs = _climb(popularity._replace(pair_half_life=float(longer)), [*knobs, *knobs[: 2 + task.repeats]], gain)
    knobs = ["visit_half_life", "distance", "position", "newest_shared", "neighbours", "sampled", "idf"]
    start = vstan.VstanParams(popularity.half_life, pairs.pair_half_life)
    return {
        "popularity": (covisitation.lists, popularity),
        "co-visitation": (covisitation.lists, pairs),
        "vstan": (vstan.lists, _climb(start, knobs, _gain(task, vstan.lists, _VSTAN_TUNING_LISTS))),
    }


def _gain(task: Task, lists_of: ListsOf, most_lists: int) -> Callable[[Params], float]:
    clicks, end = task.clicks, task.clicks.test_start
    start = end - min(_TUNING_CLICKS, max(end // 10, min(end // 4, _TUNING_LISTS)))
    every = max((end - start) // most_lists, 1)
    targets = clicks.targets(start, end)[::every]
    wanted = np.where(clicks.scored(targets, task.repeats), clicks.item[targets], -1)

    @cache
    def gain(params: Params) -> float:
        lists = np.concatenate([np.zeros((0, 20)), *lists_of(task, params, start, end, 20, every)])
        return float((1 + 1 / np.log2(np.nonzero(lists == wanted[:, None])[1] + 2)).sum())

    return gain


def _climb(params: Params, knobs: list[str], gain: Callable[[Params], float]) -> Params:
    for knob in knobs:
        before, grid = None, _GRIDS[knob]
        while params != before:
            before, place = params, grid.index(getattr(params, knob))
            near = [params._replace(**{knob: float(value)}) for value in grid[max(place - 1, 0) : place + 2]]
            params = max([params, *near], key=gain)
    return params
