"""Fetched records into events, and an engine's result into messages, sorted by the partition that sends them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from liverecall.errors import InvalidEventError
from liverecall.events import ledger
from liverecall.events.event import Event
from liverecall.events.settings import EventSettings
from liverecall.events.wire import EventDecoder, encode
from liverecall.stream.clients import Record
from liverecall.stream.cluster import Topic, forward_topic
from liverecall.stream.engine import Result
from liverecall.stream.outbox import Letters, Message
from liverecall.stream.placement import homes
from liverecall.stream.settings import KafkaSettings

_REJECTED_BYTES = 800_000  # of a rejected value; more might not fit the topic and would stop the worker


@dataclass
class Batch:
    events: list[Event] = field(default_factory=list)
    homes: dict[str, int] = field(default_factory=dict)  # each user's partition
    letters: dict[int, Letters] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    rejected: int = 0
    forwarded: int = 0

    def key_homes(self) -> dict[bytes, int]:
        keys = (ledger.user_key, ledger.marker_key)
        return {key(user): home for key in keys for user, home in self.homes.items()}


class Post:
    def __init__(self, settings: KafkaSettings, events: EventSettings, topics: dict[str, Topic]) -> None:
        self._settings, self._topics = settings, topics
        self._decode, self._forward = EventDecoder(events).decode, forward_topic(settings)
        self._partitions = topics[settings.clicks_topic].partitions

    def open(self, fetched: Iterable[Sequence[Record]]) -> Batch:
        """Decode each partition's records. Reject the unreadable, and forward those of other partitions' users."""
        batch, decode = Batch(), self._decode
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
                    batch.letters[partition][self._settings.rejected_topic, 0].append(_rejection(record, error))
                    batch.rejected += 1
        places = homes([event.user.encode() for event in events], self._partitions)
        for event, record, home in zip(events, sources, places):
            if home == record.partition:
                batch.events.append(event)
                batch.homes[event.user] = home
            else:
                origin = [("origin", b"%d %d %d" % (record.timestamp, event.partition, event.offset))]
                message = Message(event.user.encode(), record.value, origin)
                batch.letters[record.partition][self._forward, home].append(message)
                batch.forwarded += 1
        return batch

    def address(self, batch: Batch, result: Result) -> None:
        """Add the lists, and the interests if they are published, to the batch's letters."""
        self.erase(batch, result.forgotten)
        users = [event.user for event in result.answered]
        self._add(batch, self._settings.recalls_topic, users, map(encode, result.recalls))
        if self._settings.interests_topic:
            vectors = result.interests.astype(np.float64).round(5).tolist()
            values = (
                {"user_id": r.user_id, "vectors": mine, "model_version": r.model_version, "event": r.event}
                for r, mine in zip(result.recalls, vectors)
            )
            self._add(batch, self._settings.interests_topic, users, map(encode, values))

    def erase(self, batch: Batch, users: list[str]) -> None:
        for topic in filter(None, (self._settings.recalls_topic, self._settings.interests_topic) if users else ()):
            self._add(batch, topic, users, [None] * len(users))

    def _add(self, batch: Batch, topic: str, users: list[str], values: Iterable[bytes | None]) -> None:
        keys = [user.encode() for user in users]
        for user, key, value, place in zip(users, keys, values, homes(keys, self._topics[topic].partitions)):
            batch.letters[batch.homes[user]][topic, place].append(Message(key, value))


def _origin(record: Record) -> tuple[int, int, int]:
    """A forwarded event's time, partition and offset in the clicks topic."""
    try:
        time, partition, offset = map(int, dict(record.headers)["origin"].split())
    except (KeyError, ValueError, AttributeError):
        raise InvalidEventError("only workers may write to the forwarding topic") from None
    return time, partition, offset


def _rejection(record: Record, error: InvalidEventError) -> Message:
    about = {"reason": error, "topic": record.topic, "partition": record.partition, "offset": record.offset}
    if len(record.value or b"") > _REJECTED_BYTES:
        about["truncated_from"] = len(record.value)
    headers = [(name, str(value).encode(errors="replace")) for name, value in about.items()]
    return Message(record.key and record.key[:65_536], record.value and record.value[:_REJECTED_BYTES], headers)
