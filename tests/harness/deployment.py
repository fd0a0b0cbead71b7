"""One deployment on a local broker: its topics, its processes, and ways to watch both."""

import multiprocessing
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import cache
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self
from urllib.request import urlopen

import confluent_kafka
from kafka import KafkaAdminClient, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from liverecall.cli.broker import free_port
from liverecall.events.event import Event
from liverecall.events.history import History
from liverecall.events.history_store import USER
from liverecall.events.wire import encode_event
from liverecall.topics import changelog, cluster
from liverecall.topics.settings import KafkaSettings

# Processes are forked from one that has done the slow imports, and then run the real command.
os.environ.setdefault("OMP_NUM_THREADS", "1")
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["liverecall.cli.main", "liverecall.stream.faust_app", "liverecall.trainer.service", "torch._dynamo"]
)
LINGER_MS = 5  # of the producer that sends at high rates: librdkafka's default
_TOPICS = ("clicks", "items", "users", "recalls", "fallback", "rejected")


def wait_for(condition: Callable[[], Any], seconds: float = 90, what: str = "a condition", pause: float = 0.1) -> Any:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
    return value


def fetch(port: int, path: str) -> str | None:
    """The answer of a port on loopback, or None unless it is 200."""
    with suppress(OSError), urlopen(f"http://127.0.0.1:{port}{path}", timeout=2) as answer:
        return str(answer.read().decode())
    return None


def _command(arguments: list[str], log: Path, prepare: Callable[[], None] | None) -> None:
    from liverecall.cli.main import main

    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    sys.argv = ["liverecall", *arguments]
    if prepare:
        prepare()
    main()


class Service:
    def __init__(self, arguments: list[str], log: Path, prepare: Callable[[], None] | None = None) -> None:
        self.port, self._log = free_port(), log
        log.touch()
        self.process: BaseProcess = _FORKS.Process(
            target=_command, args=([*arguments, f"--metrics-port={self.port}"], log, prepare), daemon=True
        )
        self.process.start()

    @property
    def log(self) -> str:
        return self._log.read_text()

    def get(self, path: str) -> str | None:
        return fetch(self.port, path)

    def metric(self, name: str, **labels: str) -> float:
        """The sum over the samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics") or "")
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == f"liverecall_{name}" and labels.items() <= s.labels.items())

    def ready(self, seconds: float = 90) -> Self:
        wait_for(lambda: self.get("/ready") or self.process.exitcode is not None, seconds, "readiness")
        assert self.process.exitcode is None, self.log
        return self

    def signal(self, number: int) -> None:
        if self.process.exitcode is None and self.process.pid:
            os.kill(self.process.pid, number)

    def ended(self, seconds: float = 60) -> int | None:
        self.process.join(seconds)
        return self.process.exitcode

    def stop(self) -> int | None:
        self.process.terminate()
        return self.ended()

    def kill(self) -> None:
        self.process.kill()
        self.process.join()


class Deployment:
    def __init__(self, broker: str, folder: Path, models: Path | None = None, **kafka: Any) -> None:
        name = f"t{uuid.uuid4().hex[:8]}"
        topics = {f"{topic}_topic": f"{name}-{topic}" for topic in _TOPICS}
        self.settings = {"broker": broker, "app_id": name, "partitions": 3, **topics, **kafka}
        self.kafka = KafkaSettings.model_validate(self.settings)
        self.changelog, self.folder = cluster.changelog_topic(self.kafka), folder
        self.models = models or folder / "models"
        self._services: list[Service] = []
        self._client = {"bootstrap.servers": broker, "log_level": 0, "socket.nagle.disable": True}
        options = self._client | {"partitioner": "murmur2_random", "enable.idempotence": True}
        self._producer = cache(lambda linger_ms: confluent_kafka.Producer(options | {"linger.ms": linger_ms}))
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for service in self._services:
            service.kill()

    @property
    def flags(self) -> list[str]:
        return [f"--{name.replace('_', '-')}={value}" for name, value in self.settings.items()]

    def worker(self, *flags: str, state: str = "state", prepare: Callable[[], None] | None = None) -> Service:
        return self._start("worker", [f"--state={self.folder / state}", "--session-timeout=3s", *flags], prepare)

    def trainer(self, *flags: str, prepare: Callable[[], None] | None = None) -> Service:
        return self._start("trainer", list(flags), prepare)

    def admin(self) -> "closing[KafkaAdminClient]":
        return closing(cluster.connect(self.kafka))

    def create(self, *topics: str) -> None:
        cluster.ensure_topics(self.kafka, topics)

    def topics(self) -> list[str]:
        with self.admin() as admin:
            return list(admin.list_topics())

    def truncate(self, topic: str) -> None:
        ends = {TopicPartition(topic, message.partition()): message.offset() + 1 for message in self.read(topic)}
        with self.admin() as admin:
            wait_for(lambda: admin.delete_records(ends))

    def send(self, events: Iterable[Event], wait: bool = True) -> None:
        self.send_raw(((event.user.encode(), encode_event(event)) for event in events), wait=wait)

    def send_backlog(self, events: Iterable[Event]) -> None:
        """Send as a backlog: in large batches, and without the time that encoding takes in between."""
        self.send_raw([(event.user.encode(), encode_event(event)) for event in events], linger_ms=LINGER_MS)

    def send_raw(
        self,
        messages: Iterable[tuple[Any, Any]],
        topic: str | None = None,
        wait: bool = True,
        partition: int = -1,
        linger_ms: int = 0,
    ) -> None:
        producer = self._producer(linger_ms)
        for key, value in messages:
            while len(producer) > 50_000:
                producer.poll(0.05)
            producer.produce(topic or self.kafka.clicks_topic, value, key, partition)
        producer.poll(0)
        if wait and producer.flush(120):
            raise TimeoutError("messages were not delivered")

    def consumer(self, topic: str, partition_ends: bool = True) -> confluent_kafka.Consumer:
        options = {
            "group.id": "harness",
            "enable.auto.commit": False,
            "enable.partition.eof": partition_ends,
            "fetch.wait.max.ms": 50,
        }
        consumer = confluent_kafka.Consumer(self._client | options | {"fetch.queue.backoff.ms": 10})
        partitions = consumer.list_topics(topic, 30).topics[topic].partitions
        consumer.assign(
            [confluent_kafka.TopicPartition(topic, n, confluent_kafka.OFFSET_BEGINNING) for n in partitions]
        )
        return consumer

    def read(self, topic: str) -> Iterable[Any]:
        """All that a topic holds now."""
        with closing(self.consumer(topic)) as consumer:
            unfinished = {place.partition for place in consumer.assignment()}
            while unfinished:
                for message in consumer.consume(10_000, 0.05):
                    if not message.error():
                        yield message
                    elif message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())

    def newest(self, topic: str) -> dict[bytes, bytes]:
        """What compaction would leave of a topic."""
        values = {message.key(): message.value() for message in self.read(topic)}
        return {key: value for key, value in values.items() if value is not None}

    def records(self) -> dict[bytes, bytes]:
        """What the changelog restores to."""
        messages = self.read(self.changelog)
        return changelog.newest([SimpleNamespace(key=one.key(), value=one.value(), timestamp=0) for one in messages])

    def histories(self, kind: bytes = USER) -> dict[str, History]:
        return {key[1:].decode(): History.decode(record) for key, record in self.records().items() if key[:1] == kind}

    def lag(self) -> int:
        """Records of the clicks and forwarding topics whose offsets the workers have not committed."""
        with closing(confluent_kafka.Consumer(self._client | {"group.id": self.kafka.app_id})) as consumer:
            known = consumer.list_topics(timeout=30).topics
            topics = [t for t in (self.kafka.clicks_topic, cluster.forward_topic(self.kafka)) if t in known]
            places = [confluent_kafka.TopicPartition(topic, n) for topic in topics for n in known[topic].partitions]
            committed = consumer.committed(places, 30)
            return sum(
                end - max(place.offset, start)
                for place in committed
                for start, end in [consumer.get_watermark_offsets(place, 30)]
            )

    def drain(self, seconds: float = 90) -> None:
        def drained() -> bool:
            with suppress(confluent_kafka.KafkaException):  # a broker that has just started cannot say yet
                return not self.lag()
            return False

        try:
            wait_for(drained, seconds, "the workers to commit everything")
        except TimeoutError as error:
            raise TimeoutError(
                "\n".join([str(error), *(service.log[-1500:] for service in self._services[-4:])])
            ) from None

    def _start(self, command: str, flags: list[str], prepare: Callable[[], None] | None) -> Service:
        log = self.folder / f"{command}-{len(self._services)}.log"
        self._services.append(Service([command, *self.flags, f"--models={self.models}", *flags], log, prepare))
        return self._services[-1]
