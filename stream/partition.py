"""One partition on one worker: following its changelog, claiming it, and writing it."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from liverecall.events.history_store import Writes
from liverecall.events.times import now_ms
from liverecall.topics import changelog
from liverecall.topics.changelog import Stored
from liverecall.topics.cluster import Topic, forward_topic
from liverecall.topics.fetcher import Fetcher
from liverecall.topics.local_store import LocalStore
from liverecall.topics.producer import CLAIM, FencedProducer, Message, MessagesByPartition, ProducerId
from liverecall.topics.reader import ConsumerRecord, Offsets
from liverecall.topics.settings import KafkaSettings


class Clients(NamedTuple):
    consumer: AIOKafkaConsumer  # for the group and for offsets; its own fetching stays paused
    fetcher: Fetcher
    producer: FencedProducer


class Partition:
    """A standby only follows. An owner claims, follows up to its own claim, and then serves."""

    def __init__(self, number: int, clients: Clients, state: LocalStore, settings: KafkaSettings, log: Topic) -> None:
        self.number, self._state = number, state
        self._consumer, self._fetcher, self._producer = clients
        self._log, self._log_id = TopicPartition(log.name, number), log.id
        self._clicks = TopicPartition(settings.clicks_topic, number)
        self.sources = [self._clicks, TopicPartition(forward_topic(settings), number)]
        self.done: dict[TopicPartition, int] = {}  # for each source, the offset after what is safely applied
        self.unsaved: Writes = {}  # records whose lists are out, and that the changelog does not have yet
        self.erased: set[bytes] = set()  # those of them whose earlier values were forgotten
        self._logged: dict[bytes, Stored] = {}
        self._applied: dict[TopicPartition, int] = {}  # what `done` becomes once those are saved
        self.producer_id: ProducerId | None = None
        self.held_since = math.inf  # when the oldest of what is not saved was applied
        self.claimed_at = 0.0
        self.serving = False
        self._position = self._claim = 0  # in the changelog

    @property
    def to_restore(self) -> int:
        return max(self._claim - self._position, 0)

    async def follow(self) -> None:
        """Read the changelog on from where the local copy ends, or from its start if that has moved past it."""
        consumer = self._consumer
        first = (await consumer.beginning_offsets([self._log]))[self._log]
        end = (await consumer.end_offsets([self._log]))[self._log]
        offsets = self._state.offsets(self.number, self._log_id)
        self._position = offsets.positions[self.number] if offsets else first
        if not first <= self._position <= end:
            self._state.drop(self.number)
            self._position = first
        self._fetcher.seek(self._log, self._position)

    async def claim(self, window: int) -> None:
        self.release()
        self.producer_id = await self._producer.new_id(self.number)
        self._claim = await self._producer.send(self.producer_id, {self._log: [Message(CLAIM, b"")]})
        self.claimed_at = time.monotonic()
        await self.follow()
        for source in self.sources:
            if source not in self.done:
                committed = await self._consumer.committed(source)
                self.done[source] = await self._window_start(source, window) if committed is None else committed

    def restore(self, records: Sequence[ConsumerRecord]) -> None:
        self._position = records[-1].offset + 1
        self._state.write(self.number, changelog.restore(records, self._stored), self._offsets())

    def serve_if_restored(self) -> None:
        if self.producer_id and not self.serving and not self.to_restore:
            self._fetcher.stop([self._log])
            for source, offset in self.done.items():
                self._fetcher.seek(source, offset)
            self.serving = True

    def hold(self, writes: Writes, offsets: dict[TopicPartition, int]) -> None:
        """Keep what a batch changed, once its lists are out. A partition that was fenced meanwhile keeps nothing."""
        if self.serving:
            self.unsaved |= writes
            self._applied |= offsets
            self.held_since = min(self.held_since, time.monotonic())

    def to_log(self) -> MessagesByPartition:
        messages, self._logged = changelog.log(self.unsaved, self.erased, self._stored, now_ms())
        return {self._log: messages}

    def logged(self, offset: int) -> None:
        self._position = offset

    def store(self) -> None:
        """Write what the changelog has acknowledged."""
        self._state.write(self.number, self._logged, self._offsets())
        self.unsaved, self.erased, self._logged = {}, set(), {}

    def advance(self) -> None:
        self.done |= self._applied
        self.held_since = math.inf

    def lag(self) -> int:
        return sum(max(self._fetcher.ends.get(source, 0) - done, 0) for source, done in self.done.items())

    def release(self) -> None:
        self._fetcher.stop(self.sources)
        self.producer_id, self.serving, self.held_since = None, False, math.inf
        self.unsaved, self.erased, self._logged, self._applied = {}, set(), {}, {}

    def _stored(self, keys: list[bytes]) -> list[Stored]:
        return self._state.stored(self.number, keys)

    def _offsets(self) -> Offsets:
        return Offsets(self._log_id, {self.number: self._position}, now_ms())

    async def _window_start(self, source: TopicPartition, window: int) -> int:
        end = (await self._consumer.end_offsets([source]))[source]
        found = (await self._consumer.offsets_for_times({source: max(now_ms() - window, 0)}))[source]
        return int(found.offset if found else end)
