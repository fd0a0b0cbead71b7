"""One partition on one worker: following its changelog, claiming it, and writing it."""

import time
from collections.abc import Sequence

from aiokafka import AIOKafkaConsumer, TopicPartition

from liverecall.events.history_store import Writes
from liverecall.events.times import now_ms
from liverecall.topics import changelog
from liverecall.topics.changelog import Stored
from liverecall.topics.cluster import Topic, forward_topic
from liverecall.topics.local_store import LocalStore
from liverecall.topics.producer import CLAIM, FencedProducer, Message
from liverecall.topics.reader import ConsumerRecord, Offsets
from liverecall.topics.settings import KafkaSettings


class Partition:
    """A standby only follows. An owner claims, follows up to its own claim, and then serves."""

    def __init__(
        self, number: int, consumer: AIOKafkaConsumer, state: LocalStore, settings: KafkaSettings, log: Topic
    ) -> None:
        self.number, self._consumer, self._state, self._settings = number, consumer, state, settings
        self._log, self._log_id = TopicPartition(log.name, number), log.id
        self._clicks = TopicPartition(settings.clicks_topic, number)
        self.sources = [self._clicks, TopicPartition(forward_topic(settings), number)]
        self.done: dict[TopicPartition, int] = {}  # for each source, the offset after what is safely applied
        self.unsaved: Writes = {}  # records whose lists are out, and that the changelog does not have yet
        self.erased: set[bytes] = set()  # those of them whose earlier values were forgotten
        self._logged: dict[bytes, Stored] = {}
        self._applied: dict[TopicPartition, int] = {}  # what `done` becomes once those are saved
        self.producer: FencedProducer | None = None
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
        consumer.seek(self._log, self._position)
        consumer.resume(self._log)

    async def claim(self, window: int) -> None:
        await self.release()
        self.producer = FencedProducer(self._settings, self.number)
        await self.producer.open()
        self._claim = await self.producer.send({self._log: [Message(CLAIM, b"")]})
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
        if self.producer and not self.serving and not self.to_restore:
            self._consumer.pause(self._log)
            for source, offset in self.done.items():
                self._consumer.seek(source, offset)
            self._consumer.resume(*self.sources)
            self.serving = True

    def hold(self, writes: Writes, offsets: dict[TopicPartition, int]) -> None:
        """Keep what a batch changed, once its lists are out. A partition that was fenced meanwhile keeps nothing."""
        if self.serving:
            self.unsaved |= writes
            self._applied |= offsets

    async def log(self) -> None:
        assert self.producer
        messages, self._logged = changelog.log(self.unsaved, self.erased, self._stored, now_ms())
        self._position = await self.producer.send({self._log: messages})

    def store(self) -> None:
        """Write what `log` has had acknowledged."""
        self._state.write(self.number, self._logged, self._offsets())
        self.unsaved, self.erased, self._logged = {}, set(), {}

    def advance(self) -> None:
        self.done |= self._applied

    def lag(self) -> int:
        return sum(max((self._consumer.highwater(source) or 0) - done, 0) for source, done in self.done.items())

    async def release(self) -> None:
        if self.serving:
            self._consumer.pause(*self.sources)
        producer, self.producer, self.serving = self.producer, None, False
        self.unsaved, self.erased, self._logged, self._applied = {}, set(), {}, {}
        if producer:
            await producer.close()

    def _stored(self, keys: list[bytes]) -> list[Stored]:
        return self._state.stored(self.number, keys)

    def _offsets(self) -> Offsets:
        return Offsets(self._log_id, {self.number: self._position}, now_ms())

    async def _window_start(self, source: TopicPartition, window: int) -> int:
        end = (await self._consumer.end_offsets([source]))[source]
        found = (await self._consumer.offsets_for_times({source: max(now_ms() - window, 0)}))[source]
        return int(found.offset if found else end)
