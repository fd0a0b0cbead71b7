"""A log through the worker's engine and the trainer's schedule, on event time."""

from collections import deque
from collections.abc import Iterator

from liverecall.errors import InputFileError
from liverecall.events.event import Event, spell_time
from liverecall.events.ledger import MemoryLedger
from liverecall.model.index import Index
from liverecall.replay.study import Study
from liverecall.settings import SECOND
from liverecall.stream.engine import Engine, Result, Served
from liverecall.stream.settings import EngineSettings
from liverecall.trainer.fit import Progress, fit, horizon, periods, read
from liverecall.trainer.learner import Learner, Recipe
from liverecall.trainer.publishing import make_refresh, make_weights
from liverecall.trainer.schedule import Schedule
from liverecall.trainer.validation import validate

_BATCH = 4096
DELAY = 10 * SECOND  # from a refresh's start until workers serve it


class Replay:
    """As a team would go live: `train` on all that came before the test, and then the trainer and a worker."""

    def __init__(self, study: Study, recipe: Recipe, top_n: int, progress: Progress) -> None:
        self._study, self._progress = study, progress
        self._ledger, self._shelf = MemoryLedger(), study.shelf()
        self.engine = Engine(recipe.history, EngineSettings(publish="every"), top_n)
        self.learner = learner = Learner(recipe)
        self.rounds = self.withheld = self._refreshes = 0
        self.index_recalls: list[float] = []
        self._coming: deque[tuple[float, Served]] = deque()

        learner.expect(study.items, study.users)
        since = horizon(study.log, study.test_from, recipe)
        read(learner, self._remembered(since), study.log.count_between(since, study.test_from), progress)
        if not learner.events:
            raise InputFileError(f"no click comes before {spell_time(study.test_from)}: pass a later --test-from")
        fit(learner, progress)
        network = learner.network.snapshot()
        weights = make_weights(learner, network, validate(learner, network))
        self._schedule = Schedule(learner, weights, study.test_from)
        self.engine.switch(Served("w1-r0", Index(weights, make_refresh(learner), self._shelf)))

    def results(self) -> Iterator[tuple[list[Event], Result]]:
        """The test window's events, some at a time, with what the engine made of them."""
        study, done = self._study, 0
        total = study.log.count_between(study.test_from, study.test_until)
        period = self.learner.recipe.schedule.refresh_index_every
        seen_until = study.test_from
        waiting: list[Event] = []  # for the engine, until its version changes
        for start, events in periods(study.log.batches(study.test_from, study.test_until), period):
            while (due := max(self._schedule.due(), seen_until)) <= start:
                self._tick(int(due))
            for event in events:
                switching = self._coming and self._coming[0][0] <= event.click.time
                if waiting and (switching or len(waiting) == _BATCH):
                    yield waiting, self._process(waiting)
                    waiting = []
                while self._coming and self._coming[0][0] <= event.click.time:
                    self.engine.switch(self._coming.popleft()[1])
                waiting.append(event)
            self.learner.observe(events)
            seen_until, done = start + period, done + len(events)
            self._progress("Replaying", done, total)
        if waiting:
            yield waiting, self._process(waiting)

    def _remembered(self, since: int) -> Iterator[list[Event]]:
        for events in self._study.log.batches(since, self._study.test_from):
            self._process(events)
            yield events

    def _process(self, events: list[Event]) -> Result:
        profiles, rules = self._study.users.attributes, self.engine.rules
        result = self.engine.process(events, self._ledger.read, lambda users: [profiles.get(u, "") for u in users])
        self._ledger.write(result.writes, events[-1].click.time)
        self._ledger.expire(events[-1].click.time - rules.window - rules.gap)
        return result

    def _tick(self, now: int) -> None:
        if not (update := self._schedule.tick(now)):
            return
        self._refreshes += 1
        self.withheld += bool(update.withheld)
        if update.weights:
            self.rounds += 1
            if update.weights.record.index_recall is not None:
                self.index_recalls.append(update.weights.record.index_recall)
        weights = update.weights or self._schedule.serving
        assert weights
        index = Index(weights, self._schedule.refresh_for(weights), self._shelf)
        self._coming.append((now + DELAY, Served(f"w{self.rounds + 1}-r{self._refreshes}", index)))
