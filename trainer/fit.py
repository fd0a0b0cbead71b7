"""Training from a log: several passes over its examples, with early stopping."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby

from liverecall.events.event import Event
from liverecall.events.log import Log
from liverecall.settings import DAY
from liverecall.trainer.learner import Learner, Recipe
from liverecall.trainer.moment import Moment
from liverecall.trainer.validation import validate

ONLINE_PACE = 0.25  # the share of the rates that `train` ends on, and that the trainer's rounds go on with
_WARM_UP = 20_000  # examples
_PATIENCE = 3

Progress = Callable[[str, float, float], None]  # a task, how much is done, and of how much


def quiet(task: str, done: float, total: float) -> None:
    """Progress that nobody watches."""


def periods(batches: Iterable[list[Event]], length: int) -> Iterator[tuple[int, list[Event]]]:
    """Events in time order, regrouped by the period that they fall in, with each period's start."""
    for number, events in groupby(chain.from_iterable(batches), lambda event: event.click.time // length):
        yield number * length, list(events)


def horizon(log: Log, until: int, recipe: Recipe) -> int:
    """Where to start reading a long log: early enough to fill both the budget and every active user's window."""
    surplus = log.count_between(0, until) - 2 * recipe.training.budget
    return 0 if surplus <= 0 else min(log.time_at(surplus), until - recipe.history.window - DAY)


def read(learner: Learner, batches: Iterable[list[Event]], total: int, progress: Progress) -> None:
    done, next_retirement = 0, 0
    for _, events in periods(batches, learner.recipe.schedule.retrain_every):
        learner.observe(events)
        done += len(events)
        if done >= next_retirement:
            learner.retire()
            next_retirement = done + learner.recipe.training.max_items // 10
        progress("Making examples", done, total)


def held_out_score(learner: Learner) -> float:
    """Higher is better; NaN where there are too few held-out clicks to stop by."""
    losses = validate(learner, learner.network).losses
    return -float(losses.mean()) if len(losses) >= 200 else math.nan


def fit(
    learner: Learner,
    progress: Progress = quiet,
    judge: Callable[[Learner], float] = held_out_score,
    last_pace: float = ONLINE_PACE,
) -> int:
    """Learn the waiting examples, oldest moment first, and keep the pass that `judge` likes best. Its number."""
    learner.end_moment()
    training, examples = learner.recipe.training, learner.examples
    total, done = max(min(training.epochs * examples, training.budget), examples, 1), 0

    def pace(size: int) -> float:
        nonlocal done
        done += size
        progress("Training", done, total)
        return min(done / min(_WARM_UP, total / 20), 1) * (1 - (1 - last_pace) * min(done / total, 1))

    best, best_score, best_epoch = None, -math.inf, 0
    for epoch in range(1, math.ceil(total / max(examples, 1)) + 1):
        # Dropout sets in over three passes, as there comes to be something to memorise.
        learner.study(_newest(learner.moments, total - done), pace, dropout=min((epoch - 1) / 3, 1))
        done, score = epoch * examples, judge(learner)
        if learner.network.finite() and not score <= best_score:
            best, best_score, best_epoch = learner.network.snapshot(), score, epoch
        elif epoch - best_epoch >= _PATIENCE:
            break
    if best and best_epoch < epoch:
        learner.revert(best)
    learner.moments.clear()
    progress("Training", total, total)
    return best_epoch


def _newest(moments: Sequence[Moment], examples: int) -> list[Moment]:
    """The fewest last moments that hold this many examples, for a pass that the budget cuts short."""
    before = accumulate((moment.size for moment in reversed(moments)), initial=0)
    return [moment for moment, held in zip(reversed(moments), before) if held < examples][::-1]
