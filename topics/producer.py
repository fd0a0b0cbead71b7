"""Everything that one partition's owner sends, under an identity that the next owner cancels.

A worker frozen past its group timeout can wake up and write. To stop that, each owner asks the transaction
coordinator for the next epoch of the partition's transactional id, and then writes with it as a plain idempotent
producer. A broker that has seen an epoch on a partition refuses all lower ones there. So once the new owner has
written its claim to the changelog, or a list to `recalls`, the old owner's writes to it fail. No transaction is
ever opened: there are no commits to wait for and no markers to skip.
"""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiokafka import AIOKafkaClient, AIOKafkaProducer, TopicPartition, errors
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from liverecall.events.times import now_ms
from liverecall.topics.cluster import BATCH_BYTES, RETRY_BACKOFF, connection
from liverecall.topics.reader import ConsumerRecord
from liverecall.topics.settings import KafkaSettings

log = logging.getLogger(__name__)

_ALL_REPLICAS, _REPLICATION_MS = -1, 30_000
_SEQUENCES = 1 << 31
CLAIM = b"claim"  # the key of the record with which an owner shuts out all earlier ones
_REJECTED_BYTES = 800_000  # of a rejected value; more might not fit the topic and would stop the worker


class Message(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]] = []
    timestamp: int = 0  # the present, unless given


Place = tuple[str, int]  # a topic and a partition
MessagesByPartition = dict[Place, list[Message]]


@dataclass(eq=False)
class ProducerId:
    id: int
    epoch: int
    sequences: dict[Place, int] = field(default_factory=dict)  # the next of each


class _Batch(NamedTuple):
    producer: ProducerId
    data: bytearray
    records: int


class FencedProducer:
    """Writes under any number of ids. One request to a broker carries the batches of them all.

    aiokafka's producer would make a request for each id, and takes several times the CPU for a single list.
    """

    def __init__(self, settings: KafkaSettings, batch_bytes: int = BATCH_BYTES) -> None:
        self._settings, self._batch_bytes, self._failing = settings, batch_bytes, False

    async def open(self) -> None:
        self._client = AIOKafkaClient(**connection(self._settings))  # which needs a running loop
        await self._client.bootstrap()

    async def close(self) -> None:
        await self._client.close()

    async def new_id(self, partition: int | None) -> ProducerId:
        """With the partition's next epoch. Without a `partition` it fences nobody, and is only idempotent."""
        name = None if partition is None else f"{self._settings.app_id}-{partition}"
        async with AIOKafkaProducer(
            **connection(self._settings), enable_idempotence=True, transactional_id=name
        ) as asker:
            return ProducerId(asker._txn_manager.producer_id, asker._txn_manager.producer_epoch)

    async def send(self, producer: ProducerId, outgoing: MessagesByPartition) -> int:
        """As `send_all` for one id, but raises ProducerFenced."""
        if (offset := (await self.send_all({producer: outgoing}))[producer]) is None:
            raise errors.ProducerFenced
        return offset

    async def send_all(self, outgoing: Mapping[ProducerId, MessagesByPartition]) -> dict[ProducerId, int | None]:
        """Wait for all acknowledgements. Returns the offset after each id's last batch, or None if it is fenced."""
        queues: dict[Place, deque[_Batch]] = defaultdict(deque)
        for producer, placed in outgoing.items():
            for place, messages in placed.items():
                queues[place] += self._batches(producer, place, messages)
        offsets: dict[ProducerId, int | None] = dict.fromkeys(outgoing, 0)
        while by_leader := self._by_leader(queues, offsets):
            requests = [self._produce(leader, places, queues, offsets) for leader, places in by_leader.items()]
            if not (all(await asyncio.gather(*requests)) if requests[1:] else await requests[0]):
                await asyncio.gather(self._client.force_metadata_update(), asyncio.sleep(RETRY_BACKOFF))
        self._failing = False
        return offsets

    def _by_leader(
        self, queues: dict[Place, deque[_Batch]], offsets: dict[ProducerId, int | None]
    ) -> dict[int | None, list[Place]]:
        by_leader = defaultdict(list)
        for place, queue in queues.items():
            while queue and offsets[queue[0].producer] is None:
                queue.popleft()
            if queue:
                by_leader[self._client.cluster.leader_for_partition(TopicPartition(*place))].append(place)
        return by_leader

    async def _produce(
        self,
        leader: int | None,
        places: list[Place],
        queues: dict[Place, deque[_Batch]],
        offsets: dict[ProducerId, int | None],
    ) -> bool:
        """Send each place's first batch. False to wait before what is left; sequence numbers make resends safe."""
        topics = defaultdict(list)
        for topic, partition in places:
            topics[topic].append((partition, queues[topic, partition][0].data))
        if leader is None or leader < 0:
            new = [topic for topic in topics if self._client.cluster.partitions_for_topic(topic) is None]
            return bool(await asyncio.gather(*map(self._client._wait_on_metadata, new)))
        request = ProduceRequest(None, _ALL_REPLICAS, _REPLICATION_MS, list(topics.items()))
        try:
            response = await self._client.send(leader, request)
        except errors.KafkaError as error:
            return self._retried(error)
        done = True
        for topic, partitions in response.topics:
            for partition, code, offset, *_ in partitions:
                batch = queues[topic, partition][0]
                if code == errors.InvalidProducerEpoch.errno:
                    offsets[batch.producer] = None
                elif code and code != errors.DuplicateSequenceNumber.errno:
                    done = self._retried(errors.for_code(code)(topic))
                elif queues[topic, partition].popleft() and offsets[batch.producer] is not None:
                    offsets[batch.producer] = offset + batch.records
        return done

    def _retried(self, error: errors.KafkaError) -> bool:
        if not error.retriable:
            raise error
        if not self._failing:  # once, however long it lasts
            log.warning("Writing to Kafka is tried again after %r", error)
        self._failing = True
        return False

    def _batches(self, producer: ProducerId, place: Place, messages: list[Message]) -> Iterator[_Batch]:
        now, done = now_ms(), 0
        while done < len(messages):
            sequence, count = producer.sequences.get(place, 0), 0
            builder = DefaultRecordBatchBuilder(2, 0, 0, producer.id, producer.epoch, sequence, self._batch_bytes)
            for key, value, headers, timestamp in messages[done:] if done else messages:
                if builder.append(count, timestamp or now, key, value, headers) is None:  # the first always fits
                    break
                count += 1
            producer.sequences[place], done = (sequence + count) % _SEQUENCES, done + count
            yield _Batch(producer, builder.build(), count)


async def with_timeout(stopping: Coroutine[Any, Any, None]) -> None:
    """Stop an aiokafka client, without waiting for a broker that has gone."""
    await asyncio.wait([asyncio.create_task(stopping)], timeout=5)


def rejection(record: ConsumerRecord, reason: object) -> Message:
    """An unreadable record, for the rejected topic."""
    about = {"reason": reason, "topic": record.topic, "partition": record.partition, "offset": record.offset}
    if len(record.value or b"") > _REJECTED_BYTES:
        about["truncated_from"] = len(record.value)
    headers = [(name, str(value).encode(errors="replace")) for name, value in about.items()]
    return Message(record.key and record.key[:65_536], record.value and record.value[:_REJECTED_BYTES], headers)
