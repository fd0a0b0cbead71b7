"""Weights from a log. `train` and replay both begin here.

The tower is fitted on the log's head. Its tail is then gone through as the trainer would, so that the blend learns
on lists that were made before tower and counts had seen the next click.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from liverecall.errors import InputFileError, ModelStoreError
from liverecall.events.event import Event
from liverecall.model.version import Weights
from liverecall.trainer.fit import ONLINE_LR_SCALE, Progress, fit, periods, read
from liverecall.trainer.learner import Learner
from liverecall.trainer.schedule import Schedule
from liverecall.trainer.versions import build_version, build_weights, start_over
from liverecall.trainer.window import TrainingWindow

_TAIL_SHARE, _LONGEST_TAIL = 0.15, 40_000
_SHORT_LOG = 2000  # events; half of so few go to the tail


def learn_log(
    learner: Learner,
    batches: Iterable[list[Event]],
    total: int,
    progress: Progress,
    frozen: bool = False,
    described: bool = False,
) -> Weights:
    """`frozen` fits the blend for a test in which nothing is learned or counted, on a tail that is scored likewise.

    With `described`, items that were described but never clicked get rows too.
    """
    tail = int(min(max(total * _TAIL_SHARE, min(total, _SHORT_LOG) / 2), _LONGEST_TAIL))
    events = chain.from_iterable(batches)
    read(learner, islice(events, total - tail), total - tail, progress)
    passes, weights = fit(learner, progress), None
    _check(learner)
    if learner.events:
        build_version(learner, weights := build_weights(learner))
    learner.learned = windows = list[TrainingWindow]()
    _follow(learner, weights, events, tail, progress, frozen)
    learner.close_window()
    windows += learner.windows
    learner.learned, learner.windows = None, deque()
    for _ in range(min(passes, 3)):  # rounds learn more gently than `fit` did, and these are the newest examples of all
        learner.train_epoch(windows, lambda size: ONLINE_LR_SCALE, dropout=float(passes > 1))
    if not learner.events:
        raise InputFileError("the log has no event of a type that counts: see --count-types and --ignore-types")
    _check(learner)
    learner.fit_blend(anew=True)
    if described:
        learner.items.admit_described(learner.items.catalogue.items)
    start_over(learner)
    return build_weights(learner)


def _follow(
    learner: Learner, weights: Weights | None, events: Iterator[Event], total: int, progress: Progress, frozen: bool
) -> None:
    """Take in events under the trainer's schedule, on event time."""
    period, schedule = learner.config.schedule.refresh_index_every, None
    done = seen_until = 0
    for start, some in periods(events, period):
        if not schedule:
            schedule, seen_until = Schedule(learner, weights, start), start
        for _ in () if frozen else schedule.ticks(seen_until, start):
            if schedule.best:
                build_version(learner, schedule.best)
        learner.observe(some)
        seen_until, done = start + period, done + len(some)
        progress("Fitting the blend", done, total)


def _check(learner: Learner) -> None:
    if not learner.network.finite():
        raise ModelStoreError("training diverged, so nothing is published: lower --learning-rate")
