"""Finding one user's record and profile from outside the workers, without disturbing them."""

from contextlib import closing
from pathlib import Path

from liverecall.events import history_store
from liverecall.events.attributes import Attributes
from liverecall.events.history import History
from liverecall.model.catalogue import Catalogue
from liverecall.topics import changelog, cluster
from liverecall.topics.catalogue import CatalogueReader, Merge
from liverecall.topics.local_store import LocalStore
from liverecall.topics.partitioner import partition_of
from liverecall.topics.reader import TopicReader, profiles
from liverecall.topics.settings import KafkaSettings


def look_up(
    user: str, kafka: KafkaSettings, folder: Path | None, catalogue: Catalogue, merge: Merge
) -> tuple[History, Attributes]:
    """From a worker's state if that holds the user, and else from the changelog. Also fills the catalogue."""
    log = cluster.changelog_topic(kafka)
    topics = cluster.existing_topics(kafka, [log, cluster.catalogue_topic(kafka), kafka.items_topic, kafka.users_topic])
    partition = partition_of([user.encode()], topics[log].partitions)[0]
    with cluster.kafka_errors(kafka):
        with closing(CatalogueReader(kafka, topics, catalogue, merge)) as items:
            items.catch_up()
        if folder:
            with closing(LocalStore(folder, cache_mb=8, read_only=True)) as state:
                history = history_store.load([user], lambda keys: state.read([(partition, key) for key in keys]))[user]
                if history.clicks or history.summary:
                    return history, state.profiles([user])[0]
        with closing(TopicReader(kafka, topics[log], partition=partition)) as reader:
            keys = {key(user) for key in history_store.KEYS}
            records = changelog.newest([one for one in reader.backlog() if changelog.record_key(one.key) in keys])
        with closing(TopicReader(kafka, topics[kafka.users_topic], key=user.encode())) as users:
            stated = ["", *(profile for _, profile in profiles(users.backlog()))]
    return history_store.load([user], lambda keys: list(map(records.get, keys)))[user], stated[-1]
