"""Carrying users' records over to another app id, which may have other partitions."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from liverecall.errors import BrokerError
from liverecall.events.history_store import MARKER
from liverecall.topics import changelog, cluster
from liverecall.topics.bulk import send_placed
from liverecall.topics.catalogue import ITEM
from liverecall.topics.changelog import Stored
from liverecall.topics.local_store import LocalStore
from liverecall.topics.partitioner import partition_of
from liverecall.topics.producer import Message, MessagesByPartition
from liverecall.topics.reader import Offsets, TopicReader
from liverecall.topics.settings import KafkaSettings

_BATCH = 5000


def migrate(old: KafkaSettings, new: KafkaSettings, window: int) -> int:
    """Copy the changelog and the catalogue. Returns the number of records in the new changelog."""
    log, catalogue = cluster.changelog_topic(new), cluster.catalogue_topic(new)
    (old_log,) = cluster.existing_topics(old, [cluster.changelog_topic(old)]).values()
    (old_catalogue,) = cluster.ensure_topics(old, [cluster.catalogue_topic(old)]).values()  # 0.1.0 had none
    target = cluster.ensure_topics(new, [new.clicks_topic, log, catalogue], window)[log]
    with cluster.kafka_errors(new):
        with closing(TopicReader(new, target)) as reader:
            if not reader.caught_up:
                raise BrokerError(
                    f"{log} already holds records: stop its workers and delete it, or use another --app-id"
                )
        with closing(TopicReader(old, old_catalogue)) as reader:
            items = (Message(record.key, record.value) for record in reader.backlog() if record.key[:1] == ITEM)
            send_placed(
                new, catalogue, ({(catalogue, 0): batch} for batch in iter(lambda: list(islice(items, _BATCH)), []))
            )
        with TemporaryDirectory() as folder, closing(LocalStore(Path(folder), cache_mb=64)) as state:
            with closing(TopicReader(old, old_log)) as reader:
                while not reader.caught_up:
                    state.write(0, changelog.restore(reader.poll(0.1), partial(state.stored, 0)), Offsets(""))
            return send_placed(new, log, _placed(state.scan(0), target))


def _placed(records: Iterator[tuple[bytes, Stored]], target: cluster.Topic) -> Iterator[MessagesByPartition]:
    """A marker does not tell whose it is, so every partition gets it. Records keep their time, and so their expiry."""
    while batch := list(islice(records, _BATCH)):
        outgoing: MessagesByPartition = defaultdict(list)
        for (key, held), place in zip(batch, partition_of([key[1:] for key, _ in batch], target.partitions)):
            for partition in range(target.partitions) if key[:1] == MARKER else [place]:
                outgoing[target.name, partition].append(Message(key, held.record, timestamp=held.written))
        yield outgoing
