"""When to retrain and when to refresh. The caller says what time it is, so replay can run this on event time."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from liverecall.model.version import Weights
from liverecall.settings import HOUR
from liverecall.trainer.fit import ONLINE_LR_SCALE
from liverecall.trainer.learner import Learner
from liverecall.trainer.validation import validate
from liverecall.trainer.versions import build_weights

log = logging.getLogger(__name__)

_FAST = 2 * HOUR  # a half-life of popularity up to which rounds learn at their full rate
_LEAST_URGENCY = 0.16


@dataclass
class Update:
    """It is time for a refresh, and this is what the round made, if there was one."""

    weights: Weights | None = None  # only if they are new
    withheld: str | None = None  # why new weights are not among this
    round_seconds: float | None = None


class Schedule:
    def __init__(self, learner: Learner, weights: Weights | None, now: int) -> None:
        self.learner, self._settings = learner, learner.config.schedule
        learner.collector.max_examples = max(self._settings.max_examples, 2 * self._settings.min_examples)
        self.best = weights  # the newest weights that passed, which a rollback may keep from serving
        self._next_refresh = now
        self._next_round = _next_multiple(now, self._settings.retrain_every)
        self._published = (-1, -1)

    def due(self) -> float:
        """The next time at which `tick` has something to do, if no more events come."""
        learner = self.learner
        if self._published != (learner.events, learner.items.changes) and learner.vocabularies.items.rows:
            return self._next_refresh
        enough = learner.examples >= self._settings.min_examples
        return max(self._next_round, self._next_refresh) if enough else math.inf

    def tick(self, now: int) -> Update | None:
        learner = self.learner
        if now < self.due():
            return None
        self._next_refresh = _next_multiple(now, self._settings.refresh_index_every)
        weights = withheld = seconds = None
        # The first weights come at once, trained or not: popularity alone already makes a list.
        if not self.best or (now >= self._next_round and learner.examples >= self._settings.min_examples):
            self._next_round, began = _next_multiple(now, self._settings.retrain_every), time.perf_counter()
            weights, withheld = self._round()
            seconds = time.perf_counter() - began
        self._published = (learner.events, learner.items.changes)
        return Update(weights, withheld, seconds)

    def ticks(self, since: int, until: int) -> Iterator[tuple[int, Update]]:
        """On event time: all that falls due in this span, in which no event comes."""
        while (due := max(self.due(), since)) <= until:
            if update := self.tick(int(due)):
                yield int(due), update

    def _round(self) -> tuple[Weights | None, str | None]:
        learner = self.learner
        span = max(learner.counter.now - learner.window_began, 1)
        learner.close_window()
        # A few new examples should barely move weights that are well trained, unless demand changes fast.
        # Examples that took longer than that to come cannot keep up with it.
        urgency = max(_FAST / max(learner.counter.half_life, span), 100 * learner.examples / max(learner.events, 1))
        urgency = min(max(urgency, _LEAST_URGENCY), 1)
        for window in learner.windows:
            learner.train_epoch(
                [window] * math.ceil(self._settings.passes * urgency), lambda size: ONLINE_LR_SCALE * urgency
            )
        if learner.learned is not None:
            learner.learned += learner.windows
        learner.windows.clear()
        learner.retire()
        if not learner.vocabularies.items.rows:
            return None, None
        network = learner.snapshot()
        if not network.finite():
            if self.best:
                learner.revert(self.best.network)
            return None, _withhold("not_finite", "they are not finite, so training goes on from the last good ones")
        validation = validate(learner, network)
        if self.best and validation.clearly_worse_than(rival := validate(learner, self.best.network)):
            losses = f"{validation.losses.mean():.3f} against {rival.losses.mean():.3f}"
            return None, _withhold("worse", f"their loss on held-out users is {losses}")
        learner.fit_blend()
        self.best = build_weights(learner, (network, validation), self.best)
        return self.best, None


def _withhold(reason: str, explanation: str) -> str:
    log.warning("New weights are withheld: %s", explanation)
    return reason


def _next_multiple(now: int, period: int) -> int:
    return (now // period + 1) * period
