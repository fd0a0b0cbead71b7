"""Fetching a worker's partitions, over the connections of the aiokafka consumer that holds its group membership.

That consumer's own fetcher names every partition in every request, and takes many turns of the event loop to hand over
one click. This one uses incremental fetch sessions (KIP-227), and asks for more only when told to, so that a batch is
all that has come until then.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.protocol.api import Request
from aiokafka.protocol.fetch import FetchRequest_v11
from aiokafka.record.memory_records import MemoryRecords

from liverecall.topics.cluster import RETRY_BACKOFF
from liverecall.topics.reader import ConsumerRecord

log = logging.getLogger(__name__)

_WAIT = 0.2  # seconds that a poll waits, and that a partition which is added may wait for the fetch in flight
_PARTITION_BYTES, _RESPONSE_BYTES = 512 << 10, 50 << 20
_LAST_EPOCH = (1 << 31) - 1


class _Fetch(Request[FetchRequest_v11]):  # type: ignore[misc]
    API_KEY = FetchRequest_v11.API_KEY

    def __init__(self, *fields: object) -> None:
        self._fields = fields

    def build(self, version: Any) -> Any:
        return version(*self._fields)


@dataclass
class _Session:
    """What a broker remembers of this fetcher. Epoch 0 replaces that."""

    id: int = 0
    epoch: int = 0
    positions: dict[TopicPartition, int] = field(default_factory=dict)

    def request(self, positions: dict[TopicPartition, int]) -> _Fetch:
        known, self.positions = self.positions if self.epoch else {}, positions
        changed, forgotten = defaultdict(list), defaultdict(list)
        for place, position in positions.items():
            if known.get(place) != position:
                changed[place.topic].append((place.partition, -1, position, -1, _PARTITION_BYTES))
        for place in known.keys() - positions.keys():
            forgotten[place.topic].append(place.partition)
        limits = (int(_WAIT * 1000), 1, _RESPONSE_BYTES, READ_COMMITTED)
        return _Fetch(-1, *limits, self.id, self.epoch, list(changed.items()), list(forgotten.items()), "")

    def follow(self, response: Any) -> None:
        """A broker that has no room for a session answers in full, with id 0. So does a throttled one, with nothing."""
        self.id = response.session_id
        self.epoch = self.epoch % _LAST_EPOCH + 1 if self.id and not response.error_code else 0


class Fetcher:
    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer, self._client = consumer, consumer._client
        self._positions: dict[TopicPartition, int] = {}
        self._arrived: dict[TopicPartition, PartitionRecords] = {}
        self._sessions: dict[int | None, _Session] = defaultdict(_Session)  # by broker
        self._in_flight: dict[int | None, asyncio.Task[None]] = {}
        self._all_asked = False  # whether a fetch is in flight for every partition
        self._waiter: asyncio.Future[None] | None = None
        self._waiter_at_tick: object = None
        self._failure: Exception | None = None
        self.ends: dict[TopicPartition, int] = {}  # the high watermarks that were last heard
        self._tick()

    def seek(self, place: TopicPartition, position: int) -> None:
        """Fetch this partition, from here on."""
        self.stop([place])
        self._positions[place], self._all_asked = position, False

    def stop(self, places: Iterable[TopicPartition] | None = None) -> None:
        """Stop fetching these partitions, or all."""
        for place in list(self._positions if places is None else places):
            self._positions.pop(place, None)
            self._arrived.pop(place, None)

    def prefetch(self) -> None:
        """Ask each broker for more, unless it is being asked or its last answer has not all been taken."""
        if self._all_asked:
            return
        by_leader: dict[int | None, dict[TopicPartition, int]] = defaultdict(dict)
        leader_of = self._client.cluster.leader_for_partition
        for place, position in self._positions.items():
            by_leader[leader_of(place)][place] = position
        for leader, positions in by_leader.items():
            if leader not in self._in_flight and self._arrived.keys().isdisjoint(positions):
                self._in_flight[leader] = asyncio.create_task(self._fetch(leader, positions))
        self._all_asked = by_leader.keys() <= self._in_flight.keys()

    async def poll(self, most: int) -> dict[TopicPartition, list[ConsumerRecord]]:
        """What has arrived, or else what arrives next. Returns within a moment, with nothing if need be."""
        self.prefetch()
        if self._arrived:
            await asyncio.sleep(0)  # for the group's heartbeats
        else:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        if self._failure:
            raise self._failure
        fetched = {}
        for place, records in list(self._arrived.items()):
            if taken := list(islice(records, most)):
                fetched[place] = taken
            self._positions[place] = records.next_fetch_offset
            if not (most := most - len(taken)):
                break
            del self._arrived[place]
        return fetched

    def check_membership(self) -> None:
        """Raise what has gone wrong in the group. A consumer leaves it unless this is called every few minutes."""
        with self._consumer._subscription.fetch_context():
            self._consumer._coordinator.check_errors()

    async def _fetch(self, leader: int | None, positions: dict[TopicPartition, int]) -> None:
        try:
            if leader is None or leader < 0 or not await self._ask(leader, positions):
                self._wake()
                await asyncio.gather(self._client.force_metadata_update(), asyncio.sleep(RETRY_BACKOFF))
        except Exception as error:
            self._failure = error
        del self._in_flight[leader]
        self._all_asked = False
        self._wake()

    async def _ask(self, leader: int, positions: dict[TopicPartition, int]) -> bool:
        """False if the broker, or one of its partitions, should be given a moment."""
        session = self._sessions[leader]
        try:
            session.follow(response := await self._client.send(leader, session.request(positions)))
        except errors.KafkaError as error:
            if session.epoch:  # once, however long it lasts
                log.warning("Fetching from broker %d is tried again after %r", leader, error)
            session.epoch = 0
            return False
        fine = not response.error_code and bool(response.session_id or response.topics)
        for topic, partitions in response.topics:
            for partition, code, end, _, _, aborted, _, data in partitions:
                place = TopicPartition(topic, partition)
                if (position := positions.get(place)) is None or position != self._positions.get(place):
                    continue
                if code:
                    fine = await self._recover(place, position, errors.for_code(code)(topic)) and fine
                    continue
                self.ends[place] = end
                if data:
                    self._arrived[place] = PartitionRecords(
                        place, MemoryRecords(data), aborted, position, None, None, True, READ_COMMITTED
                    )
        return fine

    async def _recover(self, place: TopicPartition, position: int, error: errors.KafkaError) -> bool:
        if isinstance(error, errors.TopicAuthorizationFailedError):
            raise error
        if not isinstance(error, errors.OffsetOutOfRangeError):
            log.debug("Partition %d of %s is fetched again after %r", place.partition, place.topic, error)
            return False
        first = (await self._consumer.beginning_offsets([place]))[place]
        log.warning(
            "%s no longer has offset %d of partition %d: going on from %d",
            place.topic,
            position,
            place.partition,
            first,
        )
        if self._positions.get(place) == position:
            self.seek(place, first)
        return True

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _tick(self) -> None:
        """End a poll that has waited since the last tick. A timeout for each would cost more."""
        if self._waiter is self._waiter_at_tick:
            self._wake()
        self._waiter_at_tick = self._waiter
        asyncio.get_running_loop().call_later(_WAIT, self._tick)
