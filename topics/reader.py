"""Reading a whole topic with kafka-python."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaTimeoutError
from msgspec import Struct, field

from liverecall.errors import InvalidEventError
from liverecall.events.attributes import Attributes
from liverecall.events.times import now_ms
from liverecall.events.wire import decode_profile
from liverecall.topics.cluster import Topic, connection
from liverecall.topics.settings import KafkaSettings

log = logging.getLogger(__name__)

ConsumerRecord = Any  # the clients' ConsumerRecord


class Offsets(Struct):
    """How far a topic has been read."""

    topic_id: str
    positions: dict[int, int] = field(default_factory=dict, name="offsets")  # the next offset of each partition
    saved: int = 0  # wall-clock milliseconds


class TopicReader:
    """Reads all partitions of a topic, outside any group: from saved offsets, or else from a record time.

    With a `key` it yields only that key's records, and with a `partition` it reads only that one.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        topic: Topic,
        offsets: Offsets | None = None,
        since: int = 0,
        key: bytes | None = None,
        partition: int | None = None,
    ) -> None:
        self._topic, self._since, self._key = topic.name, since, key
        self.offsets = offsets if offsets and offsets.topic_id == topic.id else Offsets(topic.id)
        self._consumer = KafkaConsumer(
            **connection(settings),
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            max_poll_records=20_000,
            metadata_max_age_ms=30_000,
            reconnect_backoff_max_ms=2000,
            metrics_enabled=False,
        )
        self._assigned: list[TopicPartition] = []
        self._assign(topic.partitions)
        wanted = [place for place in self._assigned if partition in (None, place.partition)]
        self._consumer.pause(*set(self._assigned).difference(wanted))
        self._backlog = self._consumer.end_offsets(wanted)

    @property
    def caught_up(self) -> bool:
        """Whether all that the topic held at the start has been read."""
        self._backlog = {place: end for place, end in self._backlog.items() if self._consumer.position(place) < end}
        return not self._backlog

    def poll(self, seconds: float) -> list[ConsumerRecord]:
        fetched = self._consumer.poll(timeout_ms=seconds * 1000)
        for place, records in fetched.items():
            self.offsets.positions[place.partition] = records[-1].offset + 1
        self.offsets.saved = now_ms()
        if len(partitions := self._consumer.partitions_for_topic(self._topic) or ()) > len(self._assigned):
            self._assign(len(partitions))
        return [record for records in fetched.values() for record in records if self._key in (None, record.key)]

    def ends(self) -> dict[int, int]:
        """How far each partition can be read, as last heard."""
        ends = {place: self._consumer.highwater(place) or 0 for place in self._assigned}
        if any(self._consumer.position(place) < end for place, end in ends.items()):
            with suppress(KafkaTimeoutError):  # these stop at an open transaction
                ends = self._consumer.end_offsets(self._assigned, timeout_ms=2000)
        return {place.partition: end for place, end in ends.items()}

    def positions(self) -> dict[int, int]:
        """Unlike `offsets`, these are past transactions' markers too."""
        return {place.partition: self._consumer.position(place) for place in self._assigned}

    def backlog(self) -> Iterator[ConsumerRecord]:
        while not self.caught_up:
            yield from self.poll(0.1)

    def close(self) -> None:
        self._consumer.close(timeout_ms=1000)

    def _assign(self, partitions: int) -> None:
        consumer, positions = self._consumer, self.offsets.positions
        self._assigned = [TopicPartition(self._topic, partition) for partition in range(partitions)]
        consumer.assign(self._assigned)
        if unread := [place for place in self._assigned if place.partition not in positions]:
            ends, found = (consumer.end_offsets(unread), consumer.offsets_for_times(dict.fromkeys(unread, self._since)))
            positions |= {place.partition: found[place].offset if found[place] else ends[place] for place in unread}
        for place in self._assigned:
            consumer.seek(place, positions[place.partition])


def profiles(records: Iterable[ConsumerRecord]) -> Iterator[tuple[str, Attributes]]:
    """The readable ones among records of the users topic."""
    unreadable = []
    for record in records:
        try:
            yield decode_profile(record.key, record.value)
        except InvalidEventError as error:
            unreadable.append(f"{record.topic}/{record.partition} at {record.offset}: {error}")
    if unreadable:
        log.warning("Skipped %d unreadable records, the first in %s", len(unreadable), unreadable[0])
