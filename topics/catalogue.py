"""The owner's facts of items on Kafka: the items topic, and the private topic that keeps them merged.

Compaction leaves only an item's last record in `items`, though each record may name other facts. So one worker
writes every item's merged statements to a private topic, and after them how far in `items` they reach.
"""

import logging
import threading
from collections.abc import Callable, Iterable
from itertools import islice

import msgspec
from xxhash import xxh32_intdigest

from liverecall.errors import InvalidEventError, StateError
from liverecall.events.wire import decode_item
from liverecall.model.catalogue import Catalogue, CatalogueChanges, Statement, Statements, stated
from liverecall.topics.cluster import Topic, catalogue_topic
from liverecall.topics.producer import Message, MessagesByPartition, rejection
from liverecall.topics.reader import ConsumerRecord, Offsets, TopicReader
from liverecall.topics.settings import KafkaSettings

log = logging.getLogger(__name__)

ITEM, _OFFSETS = b"i", b"offsets"  # keys of the private topic; an item's id follows its letter
_FORMAT = 1
_MOST_WRITTEN = 20_000  # items at once
_MOST_REJECTED = 50_000  # that wait to be sent

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[int, Statements]).decode

Merge = Callable[[Iterable[CatalogueChanges]], list[str]]  # returns the items that changed


class CatalogueReader:
    """Reads both topics into a catalogue, and keeps track of what the private one lacks."""

    def __init__(self, kafka: KafkaSettings, topics: dict[str, Topic], catalogue: Catalogue, merge: Merge) -> None:
        self._kafka, self._catalogue, self._merge = kafka, catalogue, merge
        self._items_topic, self._private_topic = topics[kafka.items_topic], catalogue_topic(kafka)
        self._private = TopicReader(kafka, topics[self._private_topic])
        self._items: TopicReader | None = None  # until the private topic has told where to begin
        self._stored = self._merged = Offsets(self._items_topic.id)  # how far in `items` each reaches
        self._private_read = 0
        self._unstored: dict[str, None] = {}
        self._rejected: list[tuple[ConsumerRecord, str]] = []
        self._lock = threading.Lock()  # `unsent` is called from another thread than the rest

    @property
    def caught_up(self) -> bool:
        return self._items is not None and self._items.caught_up

    def catch_up(self) -> None:
        while not self.caught_up:
            self.poll(0.1)

    def poll(self, seconds: float) -> int:
        """Merge what has arrived. Returns the number of records."""
        self._read_private(private := self._private.poll(0 if self._items else seconds))
        if self._items is None:
            if self._private.caught_up:
                start = Offsets(self._stored.topic_id, dict(self._stored.positions))
                self._items = TopicReader(self._kafka, self._items_topic, start)
            return len(private)
        records, statements, rejected = self._items.poll(seconds), [], []
        for record in records:
            try:
                item, update, faults = decode_item(record.key, record.value)
                source = xxh32_intdigest(self._items_topic.id.encode(), record.partition)
                statements.append((item, Statement(record.timestamp, source, record.offset, update)))
            except InvalidEventError as error:
                faults = [str(error)]
            if faults:
                rejected.append((record, "; ".join(faults[:3])))
        self.mark_changed(self._merge(stated(statements)))
        with self._lock:
            if (surplus := len(self._rejected) + len(rejected) - _MOST_REJECTED) > 0:
                log.warning("%d unreadable item records are too many to keep, such as: %s", surplus, rejected[0][1])
            self._rejected = (self._rejected + rejected)[-_MOST_REJECTED:]
            self._merged = Offsets(self._items_topic.id, dict(self._items.offsets.positions))
        return len(private) + len(records)

    def mark_changed(self, items: Iterable[str]) -> None:
        described = dict.fromkeys(item for item in items if self._catalogue[item].statements is not None)
        with self._lock:
            self._unstored |= described

    def has_read(self, offset: int) -> bool:
        """Whether all of the private topic before this offset has been merged."""
        return self._private_read >= offset

    def unsent(self) -> tuple[MessagesByPartition, MessagesByPartition]:
        """Rejected records, and then what the private topic lacks. Both stay unsent until that is read back."""
        with self._lock:
            items, merged = list(islice(self._unstored, _MOST_WRITTEN)), self._merged
            whole = self._items is not None and len(items) == len(self._unstored) and self._ahead(merged)
            rejected = [rejection(*fault) for fault in self._rejected] if whole else []
        known = self._catalogue.find(items)
        stored = [Message(ITEM + item.encode(), _encode((_FORMAT, one.statements))) for item, one in zip(items, known)]
        stored += [Message(_OFFSETS, _encode(merged))] if whole else []
        return {(self._kafka.rejected_topic, 0): rejected}, {(self._private_topic, 0): stored}

    def close(self) -> None:
        for reader in filter(None, (self._private, self._items)):
            reader.close()

    def _ahead(self, merged: Offsets) -> bool:
        return any(offset > self._stored.positions.get(partition, 0) for partition, offset in merged.positions.items())

    def _read_private(self, records: list[ConsumerRecord]) -> None:
        for start in range(0, len(records), 1024):
            changes, stored = CatalogueChanges(), self._stored
            for record in records[start : start + 1024]:
                if record.key == _OFFSETS:
                    stored = msgspec.msgpack.decode(record.value, type=Offsets)
                elif record.key[:1] == ITEM:
                    changes.statements[record.key[1:].decode()] = self._statements(record)
            self._merge([changes])
            with self._lock:
                for item, statements in changes.statements.items():
                    if statements == self._catalogue[item].statements:
                        self._unstored.pop(item, None)
                    else:
                        self._unstored[item] = None
                if stored.topic_id == self._items_topic.id:
                    self._stored, sent = stored, stored.positions
                    self._rejected = [one for one in self._rejected if one[0].offset >= sent.get(one[0].partition, 0)]
        if records:
            self._private_read = records[-1].offset + 1

    def _statements(self, record: ConsumerRecord) -> Statements:
        try:
            version, statements = _decode(record.value or b"")
            if version == _FORMAT:
                return statements
        except msgspec.DecodeError:
            pass
        raise StateError(f"{record.topic} at {record.offset} is damaged or from a newer release: upgrade liverecall")
