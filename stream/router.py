"""Fetched records into events, and an engine's result into messages, sorted by the partition that sends them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from liverecall.engine.engine import Result
from liverecall.errors import InvalidEventError
from liverecall.events import history_store
from liverecall.events.event import Event
from liverecall.events.settings import EventSettings
from liverecall.events.wire import EventDecoder, encode
from liverecall.topics.cluster import Topic, forward_topic
from liverecall.topics.partitioner import partition_of
from liverecall.topics.producer import Message, MessagesByPartition, rejection
from liverecall.topics.reader import ConsumerRecord
from liverecall.topics.settings import KafkaSettings


@dataclass
class RoutedBatch:
    events: list[Event] = field(default_factory=list)
    partitions: dict[str, int] = field(default_factory=dict)  # each user's partition
    outgoing: dict[int, MessagesByPartition] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    # Rejects and forwards. A deposed owner's would only be repeats, so they need no fencing, and go under one id.
    passed_on: MessagesByPartition = field(default_factory=lambda: defaultdict(list))
    rejected: int = 0
    forwarded: int = 0

    def partition_of_keys(self) -> dict[bytes, int]:
        return {
            key(user): partition_number
            for key in history_store.KEYS
            for user, partition_number in self.partitions.items()
        }


class Router:
    def __init__(self, settings: KafkaSettings, events: EventSettings, topics: dict[str, Topic]) -> None:
        self._settings, self._topics = settings, topics
        self._decode, self._forward = EventDecoder(events).decode, forward_topic(settings)
        self._partitions = topics[settings.clicks_topic].partitions

    def route(self, fetched: Iterable[Sequence[ConsumerRecord]]) -> RoutedBatch:
        """Decode each partition's records. Reject the unreadable, and forward those of other partitions' users."""
        batch, decode = RoutedBatch(), self._decode
        events, sources = [], []
        for records in fetched:
            partition, forwarded = records[0].partition, records[0].topic == self._forward
            for record in records:
                try:
                    if forwarded:
                        events.append(decode(record.value, *_origin(record)))
                    else:
                        events.append(decode(record.value, record.timestamp, partition, record.offset))
                    sources.append(record)
                except InvalidEventError as error:
                    batch.passed_on[self._settings.rejected_topic, 0].append(rejection(record, error))
                    batch.rejected += 1
        places = partition_of([event.user.encode() for event in events], self._partitions)
        for event, record, partition_number in zip(events, sources, places):
            if partition_number == record.partition:
                batch.events.append(event)
                batch.partitions[event.user] = partition_number
            else:
                origin = [("origin", b"%d %d %d" % (record.timestamp, event.partition, event.offset))]
                message = Message(event.user.encode(), record.value, origin)
                batch.passed_on[self._forward, partition_number].append(message)
                batch.forwarded += 1
        return batch

    def add_lists(self, batch: RoutedBatch, result: Result) -> None:
        """Add the lists, and the interests if they are published, to the batch's outgoing messages."""
        self.erase(batch, result.applied.forgotten)
        users = [event.user for event in result.answered]
        self._add(batch, self._settings.recalls_topic, users, map(encode, result.recalls))
        if self._settings.interests_topic and result.lists:
            vectors = result.lists.interests.astype(np.float64).round(5).tolist()
            values = (
                {"user_id": r.user_id, "vectors": mine, "model_version": r.model_version, "event": r.event}
                for r, mine in zip(result.recalls, vectors)
            )
            self._add(batch, self._settings.interests_topic, users, map(encode, values))

    def erase(self, batch: RoutedBatch, users: list[str]) -> None:
        for topic in filter(None, (self._settings.recalls_topic, self._settings.interests_topic) if users else ()):
            self._add(batch, topic, users, [None] * len(users))

    def _add(self, batch: RoutedBatch, topic: str, users: list[str], values: Iterable[bytes | None]) -> None:
        keys = [user.encode() for user in users]
        for user, key, value, place in zip(users, keys, values, partition_of(keys, self._topics[topic].partitions)):
            batch.outgoing[batch.partitions[user]][topic, place].append(Message(key, value))


def _origin(record: ConsumerRecord) -> tuple[int, int, int]:
    """A forwarded event's time, partition and offset in the clicks topic."""
    try:
        time, partition, offset = map(int, dict(record.headers)["origin"].split())
    except (KeyError, ValueError, AttributeError):
        raise InvalidEventError("only workers may write to the forwarding topic") from None
    return time, partition, offset
