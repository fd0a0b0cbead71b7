"""Finding one user's record and profile from outside the workers, without disturbing them."""

from contextlib import closing
from pathlib import Path

from liverecall.events.attributes import Attributes
from liverecall.events.history import History
from liverecall.events.history_store import user_key
from liverecall.model.catalogue import Catalogue
from liverecall.topics import cluster
from liverecall.topics.catalogue import CatalogueReader, Merge
from liverecall.topics.local_store import LocalStore
from liverecall.topics.partitioner import partition_of
from liverecall.topics.reader import TopicReader, profiles
from liverecall.topics.settings import KafkaSettings


def look_up(
    user: str, kafka: KafkaSettings, folder: Path | None, catalogue: Catalogue, merge: Merge
) -> tuple[History, Attributes]:
    """From a worker's state if that holds the user, and else from the changelog. Also fills the catalogue."""
    changelog, key = cluster.changelog_topic(kafka), user_key(user)
    topics = cluster.existing_topics(
        kafka, [changelog, cluster.catalogue_topic(kafka), kafka.items_topic, kafka.users_topic]
    )
    partition = partition_of([user.encode()], topics[changelog].partitions)[0]
    with cluster.kafka_errors(kafka):
        with closing(CatalogueReader(kafka, topics, catalogue, merge)) as items:
            items.catch_up()
        if folder:
            with closing(LocalStore(folder, cache_mb=8, read_only=True)) as state:
                if record := state.read([(partition, key)])[0]:
                    return History.decode(record), state.profiles([user])[0]
        with closing(TopicReader(kafka, topics[changelog], key=key, partition=partition)) as records:
            values = [None, *(record.value for record in records.backlog())]
        with closing(TopicReader(kafka, topics[kafka.users_topic], key=user.encode())) as users:
            stated = ["", *(profile for _, profile in profiles(users.backlog()))]
    return History.decode(values[-1]), stated[-1]
