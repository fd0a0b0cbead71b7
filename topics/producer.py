"""Everything that one partition's owner sends, under an identity that the next owner cancels.

A worker frozen past its group timeout can wake up and write. To stop that, each owner asks the transaction
coordinator for the next epoch of the partition's transactional id, and then writes with it as a plain idempotent
producer. A broker that has seen an epoch on a partition refuses all lower ones there. So once the new owner has
written its claim to the changelog, or a list to `recalls`, the old owner's writes to it fail. No transaction is
ever opened: there are no commits to wait for and no markers to skip.
"""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer

from liverecall.events.times import now_ms
from liverecall.topics.cluster import BATCH_BYTES, MAX_RECORD_BYTES, connection
from liverecall.topics.reader import ConsumerRecord
from liverecall.topics.settings import KafkaSettings

CLAIM = b"claim"  # the key of the record with which an owner shuts out all earlier ones
_REJECTED_BYTES = 800_000  # of a rejected value; more might not fit the topic and would stop the worker


class Message(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]] = []
    timestamp: int = 0  # the present, unless given


MessagesByPartition = dict[tuple[str, int], list[Message]]  # by topic and partition


class FencedProducer:
    """Without a `partition` it has no such identity, and is only an idempotent producer of whole batches."""

    def __init__(self, settings: KafkaSettings, partition: int | None, batch_bytes: int = BATCH_BYTES) -> None:
        self._options = connection(settings) | {
            "enable_idempotence": True,
            "transactional_id": None if partition is None else f"{settings.app_id}-{partition}",
            "max_batch_size": batch_bytes,
            "max_request_size": MAX_RECORD_BYTES,
        }

    async def open(self) -> None:
        self._producer = AIOKafkaProducer(**self._options)  # which needs a running loop
        await self._producer.start()
        self._producer._txn_manager.transactional_id = None  # keep the epoch, and write outside transactions

    async def send(self, outgoing: MessagesByPartition) -> int:
        """Send, and wait for every acknowledgement. For one partition, returns the offset after its messages."""
        receipts: list[Any] = []
        last_size = 0
        for (topic, partition), messages in outgoing.items():
            for batch in self._batches(messages):
                last_size = batch.record_count()
                receipts.append(await self._producer.send_batch(batch, topic, partition=partition))
        acknowledged = await asyncio.gather(*receipts)
        return acknowledged[-1].offset + last_size if acknowledged else 0

    async def close(self) -> None:
        await self._producer.stop()

    def _batches(self, messages: list[Message]) -> Iterable[Any]:
        batch, now = self._producer.create_batch(), now_ms()
        for key, value, headers, timestamp in messages:
            while batch.append(timestamp=timestamp or now, key=key, value=value, headers=headers) is None:
                yield batch
                batch = self._producer.create_batch()
        if messages:
            yield batch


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
