"""Where the demo's clicks go: through Kafka to a worker and a trainer, or to the same code in this process."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

import msgspec
from kafka import KafkaProducer

from liverecall.cli.broker import Broker
from liverecall.engine.engine import Engine
from liverecall.engine.settings import EngineSettings
from liverecall.errors import BrokerError
from liverecall.events.event import Event
from liverecall.events.history_store import MemoryHistoryStore
from liverecall.events.settings import HistorySettings
from liverecall.events.times import now_ms
from liverecall.events.wire import Recall, encode_event
from liverecall.model.catalogue import Catalogue
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.topics import cluster
from liverecall.topics.reader import TopicReader
from liverecall.topics.settings import KafkaSettings
from liverecall.trainer import checkpoint
from liverecall.trainer.learner import TrainingConfig
from liverecall.trainer.schedule import Schedule
from liverecall.trainer.settings import ScheduleSettings
from liverecall.trainer.versions import publish

_PERIODS = {"refresh_index_every": "1s", "retrain_every": "10s"}


class Backend(Protocol):
    def click(self, events: list[Event]) -> Recall:
        """Send events, and return the list that answers the last."""


class KafkaBackend:
    def __init__(self, stack: ExitStack, broker: Broker, folder: Path) -> None:
        self._kafka = kafka = KafkaSettings(broker=broker.address, partitions=2)
        topics = cluster.ensure_topics(kafka, [kafka.clicks_topic, kafka.recalls_topic])
        self._log = stack.enter_context((folder / "services.log").open("w+"))
        common = ["--broker", broker.address, "--models", str(folder / "models"), "--partitions", "2"]
        periods = [f"--{name.replace('_', '-')}={period}" for name, period in _PERIODS.items()]
        self._services = [
            self._start(stack, ["worker", *common, "--state", str(folder / "state")]),
            self._start(stack, ["trainer", *common, *periods]),
        ]
        self._sender = stack.enter_context(closing(KafkaProducer(**cluster.connection(kafka), linger_ms=5)))
        self._lists = stack.enter_context(closing(TopicReader(kafka, topics[kafka.recalls_topic])))

    def click(self, events: list[Event]) -> Recall:
        for event in events:
            sent = self._sender.send(self._kafka.clicks_topic, encode_event(event), event.user.encode())
        place, deadline = sent.get(), time.monotonic() + 180
        while time.monotonic() < deadline and all(service.poll() is None for service in self._services):
            for record in self._lists.poll(0.1):
                recall = msgspec.json.decode(record.value, type=Recall | None) if record.value else None
                if (
                    recall
                    and recall.event
                    and (recall.event.partition, recall.event.offset) == (place.partition, place.offset)
                ):
                    return recall
        self._log.seek(0)
        raise BrokerError(f"no list came from the demo's worker. Its last words: {self._log.read()[-500:]}")

    def _start(self, stack: ExitStack, arguments: list[str]) -> "subprocess.Popen[bytes]":
        plain = {name: value for name, value in os.environ.items() if not name.startswith("LIVERECALL_")}
        service = subprocess.Popen([sys.executable, "-m", "liverecall", *arguments], stderr=self._log, env=plain)
        stack.callback(service.wait)
        stack.callback(service.kill)
        return service


class LocalBackend:
    def __init__(self, folder: Path, profiles: dict[str, str]) -> None:
        self._store, self._histories, self._profiles = ModelStore(folder / "models"), MemoryHistoryStore(), profiles
        version, config = self._store.require(), TrainingConfig(schedule=ScheduleSettings.model_validate(_PERIODS))
        resumed = checkpoint.load(self._store, config, Catalogue(version.catalogue))
        assert resumed
        self._schedule = Schedule(resumed[0], version.weights, now_ms())
        self._engine = Engine(HistorySettings(), EngineSettings(), ListSettings())
        self._engine.model.load(version)

    def click(self, events: list[Event]) -> Recall:
        schedule = self._schedule
        update = schedule.tick(now_ms())
        if update and (
            version := publish(self._store, schedule.learner, update.weights, schedule.best, ListSettings())
        ):
            self._engine.model.load(version)
        result = self._engine.process(
            events, self._histories.read, lambda users: [self._profiles.get(u, "") for u in users]
        )
        self._histories.write(result.writes, 0)
        schedule.learner.observe(events)
        return next(recall for recall, event in zip(result.recalls, result.answered) if event is events[-1])
