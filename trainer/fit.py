"""Training from a log: several passes over its examples, with early stopping."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby

from liverecall.events.event import Event
from liverecall.events.files.log import Log
from liverecall.settings import DAY
from liverecall.trainer.learner import Learner, TrainingConfig
from liverecall.trainer.validation import validate
from liverecall.trainer.window import TrainingWindow

ONLINE_LR_SCALE = 0.25  # the share of the rates that `train` ends on, and that the trainer's rounds go on with
_WARM_UP = 20_000  # examples
_PATIENCE = 2
_STEADY = DAY  # a half-life of popularity from which the order of examples is not worth keeping

Progress = Callable[[str, float, float], None]  # a task, how much is done, and of how much


def no_progress(task: str, done: float, total: float) -> None:
    """Progress that nobody watches."""


def periods(events: Iterable[Event], length: int) -> Iterator[tuple[int, list[Event]]]:
    """Events in time order, regrouped by the period that they fall in, with each period's start."""
    for number, some in groupby(events, lambda event: event.click.time // length):
        yield number * length, list(some)


def horizon(log: Log, until: int, config: TrainingConfig) -> int:
    """Where to start reading a long log: early enough to fill both the budget and every active user's window."""
    surplus = log.count_between(0, until) - 2 * config.training.budget
    return 0 if surplus <= 0 else min(log.time_at(surplus), until - config.history.window - DAY)


def read(learner: Learner, events: Iterable[Event], total: int, progress: Progress) -> None:
    done, next_retirement = 0, 0
    for _, some in periods(events, learner.config.schedule.retrain_every):
        learner.observe(some)
        done += len(some)
        if done >= next_retirement:
            learner.retire()
            next_retirement = done + learner.config.training.max_items // 10
        progress("Making examples", done, total)


def held_out_score(learner: Learner) -> float:
    """Higher is better; NaN where there are too few held-out clicks to stop by."""
    losses = validate(learner, learner.network).losses
    return -float(losses.mean()) if len(losses) >= 200 else math.nan


def fit(
    learner: Learner,
    progress: Progress = no_progress,
    validation_score: Callable[[Learner], float] = held_out_score,
    last_lr_scale: float = ONLINE_LR_SCALE,
) -> int:
    """Learn the waiting examples, and keep the pass with the best `validation_score`. Its number."""
    learner.close_window()
    training, examples = learner.config.training, learner.examples
    total, done = max(min(training.epochs * examples, training.budget), examples, 1), 0

    def lr_scale(size: int) -> float:
        nonlocal done
        done += size
        progress("Training", done, total)
        return min(done / min(_WARM_UP, total / 20), 1) * (1 - (1 - last_lr_scale) * min(done / total, 1))

    best, best_score, best_epoch = None, -math.inf, 0
    for epoch in range(1, math.ceil(total / max(examples, 1)) + 1):
        # Dropout sets in over three passes, as there comes to be something to memorise.
        windows = _newest(learner.windows, total - done)
        if learner.counter.half_life >= _STEADY:  # in time order, the oldest items would be forgotten for nothing
            windows = [windows[place] for place in learner.random.permutation(len(windows))]
        learner.train_epoch(windows, lr_scale, dropout=min((epoch - 1) / 3, 1))
        done, score = epoch * examples, validation_score(learner)
        if learner.network.finite() and not score <= best_score:
            best, best_score, best_epoch = learner.network.snapshot(), score, epoch
        elif epoch - best_epoch >= _PATIENCE:
            break
    if best and best_epoch < epoch:
        learner.revert(best)
    learner.windows.clear()
    progress("Training", total, total)
    return best_epoch


def _newest(windows: Sequence[TrainingWindow], examples: int) -> list[TrainingWindow]:
    """The fewest last moments that hold this many examples, for a pass that the budget cuts short."""
    before = accumulate((window.size for window in reversed(windows)), initial=0)
    return [window for window, held in zip(reversed(windows), before) if held < examples][::-1]
