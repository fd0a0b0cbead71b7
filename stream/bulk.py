"""Sending files' records to a topic, a whole batch at a time."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from aiokafka.errors import KafkaError

from liverecall.errors import BrokerError
from liverecall.stream.cluster import Topic, ensure_topics
from liverecall.stream.outbox import Letters, Message, Outbox
from liverecall.stream.placement import homes
from liverecall.stream.settings import KafkaSettings

Batches = Iterable[list[tuple[bytes, bytes]]]  # of keys and values

_BATCH_BYTES = 256 << 10  # the topic is someone else's, and may have a low limit


def send_all(settings: KafkaSettings, topic: str, batches: Batches) -> int:
    """Records get the present time, so that retention spares them. Returns how many were acknowledged."""
    try:
        return asyncio.run(_send(settings, ensure_topics(settings, [topic])[topic], batches))
    except KafkaError as error:
        raise BrokerError(f"Kafka did not take all records for {topic} ({error!r}); resends count once") from None


async def _send(settings: KafkaSettings, topic: Topic, batches: Batches) -> int:
    outbox, count = Outbox(settings, None, _BATCH_BYTES), 0
    try:
        await outbox.open()
        for batch in batches:
            letters: Letters = defaultdict(list)
            for record, place in zip(batch, homes((key for key, _ in batch), topic.partitions)):
                letters[topic.name, place].append(Message(*record))
            await outbox.send(letters)
            count += len(batch)
    finally:
        await asyncio.wait([asyncio.create_task(outbox.close())], timeout=5)
    return count
