"""The worker's loop: whole fetches through the engine, in an order that loses nothing and applies nothing twice."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError, ProducerFenced, TopicAuthorizationFailedError

from liverecall.engine.engine import Engine
from liverecall.engine.recommender import Recommender
from liverecall.engine.settings import EngineSettings
from liverecall.events import history_store
from liverecall.events.settings import EventSettings, HistorySettings
from liverecall.events.times import now_ms
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.stream.loader import Loader
from liverecall.stream.metrics import WorkerMetrics
from liverecall.stream.partition import Clients, Partition
from liverecall.stream.router import RoutedBatch, Router
from liverecall.stream.settings import WorkerSettings
from liverecall.stream.shared_topics import WRITING_PARTITION, SharedTopicWriter
from liverecall.topics import cluster
from liverecall.topics.fetcher import Fetcher
from liverecall.topics.local_store import LocalStore
from liverecall.topics.producer import FencedProducer, MessagesByPartition
from liverecall.topics.reader import ConsumerRecord
from liverecall.topics.settings import KafkaSettings

log = logging.getLogger(__name__)

MAX_BATCH = 4096
_SAVE_AFTER = 1.0  # seconds that a change may wait for the changelog, and so what a crash makes a worker repeat
_IDLE_AFTER = 0.15  # seconds without a click, after which all is saved
_CHECKPOINT_EVERY = 1.0  # seconds between commits
_SAVE_AT = 192  # changed records of a partition, at which it is saved sooner
_RECLAIM_EVERY = 3600.0  # well inside the day after which a broker forgets an idle producer's epoch


@dataclass(frozen=True)
class Setup:
    models: Path
    state: Path
    kafka: KafkaSettings
    worker: WorkerSettings = field(default_factory=WorkerSettings)
    history: HistorySettings = field(default_factory=HistorySettings)
    events: EventSettings = field(default_factory=EventSettings)
    engine: EngineSettings = field(default_factory=EngineSettings)
    lists: ListSettings = field(default_factory=ListSettings)


class Worker:
    def __init__(self, setup: Setup, metrics: WorkerMetrics) -> None:
        self.setup, self._metrics, kafka = setup, metrics, setup.kafka
        self.changelog = cluster.changelog_topic(kafka)
        self._state = LocalStore(setup.state, setup.worker.state_cache_mb)
        public = (kafka.clicks_topic, kafka.items_topic, kafka.users_topic, kafka.recalls_topic, kafka.rejected_topic)
        private = (self.changelog, cluster.forward_topic(kafka), cluster.catalogue_topic(kafka))
        names = filter(None, (*public, kafka.fallback_topic, kafka.interests_topic, *private))
        self.topics = cluster.ensure_topics(kafka, names, setup.history.window)
        self._router = Router(kafka, setup.events, self.topics)
        self._engine = Engine(setup.history, setup.engine, setup.lists)
        store = ModelStore(setup.models)
        self._loader = Loader(store, self._state, self._engine.model, kafka, self.topics, metrics)
        self._producer = FencedProducer(kafka)
        self._shared = SharedTopicWriter(kafka, self._engine.model, self._producer)
        self._recommender: Recommender | None = None  # the last that was reported
        self._lock = asyncio.Lock()  # a batch and a revocation exclude each other
        self._assignment: set[TopicPartition] | None = None  # a new one, until the loop has taken it up
        self._partitions: dict[int, Partition] = {}
        self._owned: list[Partition] = []
        self._generation = 0
        self._live, self._answered = False, 0.0  # whether the last batch was answered at once, and when
        self._committed: dict[TopicPartition, int] = {}
        self._consumer: AIOKafkaConsumer = None
        self._fetcher: Fetcher | None = None
        self._failure: Exception | None = None
        self.stopping = False

    async def run(self, consumer: AIOKafkaConsumer) -> None:
        """Serve until `stopping` is set. Any unexpected error ends this, and with it the process."""
        self._consumer, next_checkpoint = consumer, 0.0
        self._fetcher = fetcher = Fetcher(consumer)
        self._clients = Clients(consumer, fetcher, self._producer)
        self._loader.start()
        await self._producer.open()
        self._unfenced = await self._producer.new_id(None)
        while not self.stopping:
            generation = self._generation
            fetched = await fetcher.poll(MAX_BATCH)
            async with self._lock:
                self._metrics.heartbeat()
                self._report_version()
                if self._assignment is not None:
                    await self._take_assignment()
                elif generation == self._generation:  # else these were fetched for partitions that have left
                    await self._take(fetched)
                for partition in self._owned if self._recommender else ():
                    partition.serve_if_restored()
                await self._save(self._due())
                if time.monotonic() >= next_checkpoint:
                    await self._checkpoint()
                    next_checkpoint = time.monotonic() + _CHECKPOINT_EVERY
        await self.revoked()
        if self._failure:
            raise self._failure
        self._loader.stopping.set()
        self._state.flush()

    async def revoked(self) -> None:
        async with self._lock:
            try:
                await self._save(self._owned)
                await self._commit()
            except Exception as error:  # the consumer, which calls this, would log it and carry on
                self._failure, self.stopping = error, True
            if self._fetcher:
                self._fetcher.stop()
            self._partitions, self._owned, self._committed, self._assignment = {}, [], {}, None
            self._generation += 1
            self._metrics.ready = False

    def assigned(self, consumer: AIOKafkaConsumer) -> None:
        self._assignment = consumer.assignment()
        self._generation += 1
        consumer.pause(*self._assignment)

    async def _take(self, fetched: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        clicks = {}
        for source, records in fetched.items():
            if source.topic == self.changelog:
                self._partitions[source.partition].restore(records)
            elif self._partitions[source.partition].serving:
                clicks[source] = records
        if clicks:
            await self._process(clicks)

    async def _process(self, fetched: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        # 1. Decode, and run the engine on the users' records. It drops what a record already holds.
        began = time.perf_counter()
        batch = self._router.route(fetched.values())
        partitions, decoded = batch.partition_of_keys(), time.perf_counter()
        result = self._engine.process(batch.events, lambda keys: self._read(keys, partitions), self._state.profiles)
        computed = time.perf_counter()
        self._router.add_lists(batch, result)
        # 2. Lists, rejects and forwards go first: until the changelog has an event, a crash repeats them.
        self._clients.fetcher.prefetch()
        await self._send(batch)
        latency = (now_ms() - min(records[0].timestamp for records in fetched.values())) / 1000
        writes: dict[int, history_store.Writes] = defaultdict(dict)
        for key, record in result.writes.items():
            writes[partitions[key]][key] = record
        for user in result.applied.forgotten:
            self._partitions[batch.partitions[user]].erased.add(history_store.user_key(user))
        for source, records in fetched.items():
            self._partitions[source.partition].hold(writes[source.partition], {source: records[-1].offset + 1})
        result.seconds |= {"decode": decoded - began, "send": time.perf_counter() - computed}
        self._metrics.count(batch, result, latency)
        self._live, self._answered = latency < _SAVE_AFTER, time.monotonic()

    def _due(self) -> list[Partition]:
        """The partitions to save now. While users wait for lists it is one at a time, so that each pause is short.

        On a backlog nobody notices pauses, and a user's writes may as well merge.
        """
        if (now := time.monotonic()) > self._answered + _IDLE_AFTER:
            return [part for part in self._owned if part.held_since < math.inf]
        before, most = now - _SAVE_AFTER, _SAVE_AT if self._live else math.inf
        due = [part for part in self._owned if part.held_since < before or len(part.unsaved) >= most]
        if self._live and due[1:]:
            due.sort(key=lambda part: part.held_since)
            return [due[0], *(part for part in due[1:] if part.held_since < before - _SAVE_AFTER / 4)]
        return due

    def _read(self, keys: list[bytes], partitions: dict[bytes, int]) -> list[bytes | None]:
        stored = self._state.read([(partitions[key], key) for key in keys])
        return [self._partitions[partitions[key]].unsaved.get(key, record) for key, record in zip(keys, stored)]

    async def _send(self, batch: RoutedBatch) -> None:
        await self._unless_fenced({self._partitions[n]: mine for n, mine in batch.outgoing.items()}, batch.passed_on)

    async def _save(self, partitions: list[Partition]) -> None:
        """Each step is a method, so that tests can inject a fault between any two."""
        if partitions:
            began = time.perf_counter()
            await self._log(partitions)  # 3. The changelog, which is the truth.
            self._store(partitions)  # 4. RocksDB, which is only ever a copy of it.
            self._advance(partitions)  # 5. Only now may these offsets be committed.
            self._metrics.spent({"write": time.perf_counter() - began})

    async def _log(self, partitions: list[Partition]) -> None:
        logged = await self._unless_fenced({part: part.to_log() for part in partitions if part.unsaved}, {})
        for partition, offset in logged.items():
            partition.logged(offset)

    def _store(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            if partition.unsaved:
                partition.store()

    def _advance(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            partition.advance()

    async def _unless_fenced(
        self, outgoing: dict[Partition, MessagesByPartition], unfenced: MessagesByPartition
    ) -> dict[Partition, int]:
        """Returns each sender's last offset. One that a newer owner has claimed is given up; the others go on."""
        senders, sent = {part.producer_id: part for part in outgoing if part.producer_id}, {}
        by_id = {producer_id: outgoing[part] for producer_id, part in senders.items()}
        offsets = await self._producer.send_all(by_id | {self._unfenced: unfenced})
        if offsets[self._unfenced] is None:
            raise ProducerFenced
        for producer_id, partition in senders.items():
            if (offset := offsets[producer_id]) is None:
                self._give_up(partition)
            else:
                sent[partition] = offset
        return sent

    def _give_up(self, partition: Partition) -> None:
        log.warning("Partition %d has a newer owner, so this worker's writes to it were refused", partition.number)
        self._metrics.fenced.inc()
        partition.release()
        self._engine.uncache()

    def _report_version(self) -> None:
        if self._loader.failure:
            raise self._loader.failure
        if (new := self._engine.model.recommender) and new is not (old := self._recommender):
            if not old or old.version.weights is not new.version.weights:
                log.info("Serving %s", new.version.name)
                trained = HistorySettings().with_defaults(new.version.weights.info.history or dict(self.setup.history))
                for name, value in set(trained) - set(self.setup.history):
                    log.warning("These weights were trained with %s=%s, unlike this worker's setting", name, value)
            self._recommender = new
            self._metrics.serving(new)

    async def _take_assignment(self) -> None:
        assignment, self._assignment = self._assignment or set(), None
        self._check_partitions()
        kafka, changelog = self.setup.kafka, self.topics[self.changelog]
        numbers = {source.partition for source in assignment if source.topic == self.changelog}
        self._partitions = {n: Partition(n, self._clients, self._state, kafka, changelog) for n in numbers}
        self._owned = [part for part in self._partitions.values() if part.sources[0] in assignment]
        self._state.keep_only(numbers)
        self._engine.uncache()
        standbys = [part for part in self._partitions.values() if part not in self._owned]
        log.info("Assigned %d partitions, and %d as standby", len(self._owned), len(standbys))
        await self._claim(self._owned)
        await asyncio.gather(*(part.follow() for part in standbys))

    async def _claim(self, partitions: list[Partition]) -> None:
        await asyncio.gather(*map(self._claim_one, partitions))

    async def _claim_one(self, partition: Partition) -> None:
        try:
            await partition.claim(self.setup.history.window)
        except ProducerFenced:  # claimed by another in the meantime; the next commit shows whose it is
            partition.release()

    async def _checkpoint(self) -> None:
        self._clients.fetcher.check_membership()
        self._check_partitions()
        old = time.monotonic() - _RECLAIM_EVERY
        unclaimed = [part for part in self._owned if not part.producer_id or (part.serving and part.claimed_at < old)]
        await self._save(unclaimed)
        # A commit only succeeds for a member of the group, so a deposed worker does not claim its way back.
        if await self._commit(always=bool(unclaimed)):
            await self._claim(unclaimed)
        await self._expire()
        await self._write_shared_topics()
        metrics, serving = self._metrics, [part for part in self._owned if part.serving]
        metrics.ready = self._generation > 0 and bool(self._recommender) and len(serving) == len(self._owned)
        metrics.partitions.set(len(serving))
        metrics.lag.set(sum(part.lag() for part in serving))
        metrics.recovery.set(sum(part.to_restore for part in self._owned))
        metrics.state_bytes.set(sum(map(self._state.measure, ("total-sst-files-size", "size-all-mem-tables"))))

    async def _write_shared_topics(self) -> None:
        partition, items = self._partitions.get(WRITING_PARTITION), self._loader.items
        if partition and partition.producer_id and items:
            try:
                await self._shared.write(partition.producer_id, items)
            except ProducerFenced:
                self._give_up(partition)

    async def _commit(self, always: bool = False) -> bool:
        offsets = {source: offset for part in self._owned for source, offset in part.done.items()}
        if not offsets or (offsets == self._committed and not always):
            return always
        try:
            await self._consumer.commit(offsets)
        except (GroupAuthorizationFailedError, TopicAuthorizationFailedError):
            raise
        except KafkaError as error:
            log.info("Offsets were not committed (%s); the next owner recognises the events", type(error).__name__)
            return False
        self._committed = offsets
        return True

    async def _expire(self) -> None:
        """Remove idle users' clicks and lists, and later what was remembered of them."""
        policy, batch, now = self._engine.policy, RoutedBatch(), now_ms()
        stale = self._state.sweep({kind: now - life for kind, life in history_store.lifetimes(policy).items()})
        expiring = [
            (part, [key for key in stale[part.number] if key not in part.unsaved])
            for part in self._owned
            if part.serving and part.number in stale
        ]
        for partition, keys in expiring:
            batch.partitions |= {key[1:].decode(): partition.number for key in keys if key[:1] == history_store.USER}
            self._metrics.expired.inc(len(keys))
        self._router.erase(batch, list(batch.partitions))
        await self._send(batch)
        for partition, keys in expiring:
            for key, record in zip(keys, self._state.read([(partition.number, key) for key in keys])):
                partition.hold(history_store.expire(key, record, policy), {})

    def _check_partitions(self) -> None:
        kafka = self.setup.kafka
        before = self.topics[kafka.clicks_topic].partitions
        if (now := len(self._consumer.partitions_for_topic(kafka.clicks_topic) or ())) > before:
            raise cluster.repartitioned(kafka, now, before)
