"""Finding one user's record and profile from outside the workers, without disturbing them."""

from contextlib import closing
from pathlib import Path

from liverecall.events.attributes import Attributes
from liverecall.events.history import History
from liverecall.events.history_store import user_key
from liverecall.model.item_filter import ItemFilter
from liverecall.topics import cluster
from liverecall.topics.clients import TopicReader, descriptions
from liverecall.topics.partitioner import partition_of
from liverecall.topics.settings import KafkaSettings
from liverecall.topics.state import State


def look_up(
    user: str, kafka: KafkaSettings, folder: Path | None, item_filter: ItemFilter
) -> tuple[History, Attributes]:
    """From a worker's state if that holds the user, and else from the changelog. Also fills the shelf."""
    changelog, key = cluster.changelog_topic(kafka), user_key(user)
    topics = cluster.existing_topics(kafka, [changelog, kafka.items_topic, kafka.users_topic])
    partition = partition_of([user.encode()], topics[changelog].partitions)[0]
    with cluster.kafka_errors(kafka):
        with closing(TopicReader(kafka, topics[kafka.items_topic])) as items:
            for description in descriptions(items.backlog()):
                item_filter.describe(*description)
        if folder:
            with closing(State(folder, cache_mb=8, read_only=True)) as state:
                if record := state.read([(partition, key)])[0]:
                    return History.decode(record), state.profiles([user])[0]
        with closing(TopicReader(kafka, topics[changelog], key=key, partition=partition)) as records:
            values = [None, *(record.value for record in records.backlog())]
        with closing(TopicReader(kafka, topics[kafka.users_topic], key=user.encode())) as users:
            profiles = ["", *(profile.attributes for _, profile in descriptions(users.backlog()))]
    return History.decode(values[-1]), profiles[-1]
