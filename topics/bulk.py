"""Sending files' records to a topic, a whole batch at a time."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from aiokafka.errors import KafkaError

from liverecall.errors import BrokerError
from liverecall.topics.cluster import ensure_topics
from liverecall.topics.partitioner import partition_of
from liverecall.topics.producer import FencedProducer, Message, MessagesByPartition, with_timeout
from liverecall.topics.settings import KafkaSettings

Batches = Iterable[list[tuple[bytes, bytes]]]  # of keys and values

_BATCH_BYTES = 256 << 10  # the topic is someone else's, and may have a low limit
_PATIENCE = 120  # seconds; an idempotent producer would retry for ever


def send_all(settings: KafkaSettings, name: str, batches: Batches) -> int:
    """Records get the present time, so that retention spares them. Returns how many were acknowledged."""
    partitions = ensure_topics(settings, [name])[name].partitions

    def placed(batch: list[tuple[bytes, bytes]]) -> MessagesByPartition:
        outgoing: MessagesByPartition = defaultdict(list)
        for record, place in zip(batch, partition_of((key for key, _ in batch), partitions)):
            outgoing[name, place].append(Message(*record))
        return outgoing

    return send_placed(settings, name, map(placed, batches))


def send_placed(settings: KafkaSettings, name: str, batches: Iterable[MessagesByPartition]) -> int:
    count, producer = 0, FencedProducer(settings, _BATCH_BYTES)
    with asyncio.Runner() as loop:  # it runs only while sending, since `batches` may sleep
        try:
            loop.run(producer.open())
            own = loop.run(producer.new_id(None))
            for outgoing in batches:
                loop.run(asyncio.wait_for(producer.send(own, outgoing), _PATIENCE))
                count += sum(map(len, outgoing.values()))
        except (KafkaError, TimeoutError) as error:
            cause = f"Kafka stopped taking records for {name} after {count:,} ({error!r})"
            raise BrokerError(f"{cause}: run this again, since resends count once") from None
        finally:
            loop.run(with_timeout(producer.close()))
    return count
