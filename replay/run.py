"""A log through the worker's engine and the trainer's schedule, on event time."""

from collections import deque
from collections.abc import Iterator
from itertools import chain

from liverecall.engine.engine import Engine, Result
from liverecall.engine.live_model import ServingStep
from liverecall.engine.settings import EngineSettings
from liverecall.events.event import Event
from liverecall.events.history_store import MemoryHistoryStore
from liverecall.model.version import Version
from liverecall.replay.data import EvaluationData
from liverecall.settings import SECOND
from liverecall.trainer.fit import Progress, horizon, periods
from liverecall.trainer.from_log import learn_log
from liverecall.trainer.learner import Learner, TrainingConfig
from liverecall.trainer.schedule import Schedule, Update
from liverecall.trainer.versions import build_version

_Turn = tuple[list[Version], list[Event]]  # versions that come into service, and the events until the next
_BATCH, _TURNS = 4096, 256  # the most events and turns that are served together
DELAY = 10 * SECOND  # from a refresh's start until workers serve it


class Replay:
    """As a team would go live: `train` on all that came before the test, and then the trainer and a worker."""

    def __init__(self, data: EvaluationData, config: TrainingConfig, top_n: int, progress: Progress) -> None:
        self._data, self._progress = data, progress
        self._histories = MemoryHistoryStore()
        self.engine = Engine(
            config.history, EngineSettings(publish="every"), data.lists.model_copy(update={"top_n": top_n})
        )
        self.learner = learner = Learner(config)
        self.rounds = self.withheld = self._refreshes = 0
        self.index_recalls: list[float] = []
        self._coming: deque[tuple[float, Version]] = deque()

        learner.preload(data.items, data.users)
        since = horizon(data.log, data.test_from, config)
        total = data.log.count_between(since, data.test_from)
        weights = learn_log(learner, self._remembered(since), total, progress, data.frozen)
        self._schedule = Schedule(learner, weights, data.test_from)
        self.engine.model.load(build_version(learner, weights, "w1-r0"))

    def results(self) -> Iterator[tuple[list[Event], Result]]:
        """The test window's events, some at a time, with what the engine made of them."""
        data, done = self._data, 0
        total = data.log.count_between(data.test_from, data.test_until)
        period = self.learner.config.schedule.refresh_index_every
        seen_until = data.test_from
        turns: list[_Turn] = [([], [])]
        for start, events in periods(chain.from_iterable(data.log.batches(data.test_from, data.test_until)), period):
            for now, update in () if data.frozen else self._schedule.ticks(seen_until, start):
                self._publish(now, update)
            for event in events:
                versions = []
                while self._coming and self._coming[0][0] <= event.click.time:
                    versions.append(self._coming.popleft()[1])
                if len(turns) == _TURNS or (done and done % _BATCH == 0):
                    yield from self._serve(turns)
                    turns = []
                if versions or not turns:
                    turns.append((versions, []))
                turns[-1][1].append(event)
                done += 1
            if not data.frozen:
                self.learner.observe(events)
            seen_until = start + period
            self._progress("Replaying", done, total)
        yield from self._serve(turns)

    def _serve(self, turns: list[_Turn]) -> Iterator[tuple[list[Event], Result]]:
        applied = [(versions, events, self._apply(events)) for versions, events in turns if events]
        steps = [ServingStep(versions, result.applied.requests) for versions, _, result in applied]
        for _, (_, events, result) in zip(self.engine.model.in_turn(steps), applied):
            yield events, self.engine.answer(result)

    def _remembered(self, since: int) -> Iterator[list[Event]]:
        for events in self._data.log.batches(since, self._data.test_from):
            self._apply(events)
            yield events

    def _apply(self, events: list[Event]) -> Result:
        profiles = self._data.users.attributes
        result = self.engine.apply(events, self._histories.read, lambda users: [profiles.get(u, "") for u in users])
        self._histories.write(result.writes, events[-1].click.time)
        self._histories.expire(events[-1].click.time, self.engine.policy)
        return result

    def _publish(self, now: int, update: Update) -> None:
        self._refreshes += 1
        self.withheld += bool(update.withheld)
        if update.weights:
            self.rounds += 1
            if update.weights.info.index_recall is not None:
                self.index_recalls.append(update.weights.info.index_recall)
        assert self._schedule.best
        name = f"w{self.rounds + 1}-r{self._refreshes}"
        self._coming.append((now + DELAY, build_version(self.learner, self._schedule.best, name)))
