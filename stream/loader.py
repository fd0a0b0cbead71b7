"""A worker's background thread: new versions, and the items and users topics, kept off the hot path."""

import logging
import threading
import time
from contextlib import closing

from liverecall.engine.engine import Engine, LoadedModel
from liverecall.engine.session_encoder import SessionEncoder
from liverecall.errors import ModelStoreError
from liverecall.events.history_store import user_key
from liverecall.events.times import now_ms
from liverecall.model.item_filter import ItemFilter
from liverecall.model.search.index import Index
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.model.version import Version
from liverecall.stream.metrics import WorkerMetrics
from liverecall.topics.clients import ConsumerRecord, TopicReader, descriptions
from liverecall.topics.cluster import Topic, kafka_errors
from liverecall.topics.settings import KafkaSettings
from liverecall.topics.state import PROFILES, State

log = logging.getLogger(__name__)

_PAUSE = 0.2  # seconds between looks
_RETRY = 5.0  # seconds before a refused version is read again; a shared volume may only have been slow


class Loader(threading.Thread):
    def __init__(
        self,
        store: ModelStore,
        state: State,
        engine: Engine,
        lists: ListSettings,
        kafka: KafkaSettings,
        topics: dict[str, Topic],
        metrics: WorkerMetrics,
    ) -> None:
        super().__init__(name="loader", daemon=True)
        self._store, self._state, self._engine, self._metrics = store, state, engine, metrics
        self._kafka, self._topics, self._item_filter = kafka, topics, ItemFilter(lists)
        self._version: Version | None = None
        self._refusal, self._retry_at = "", 0.0
        self.ready: tuple[LoadedModel, SessionEncoder] | None = None  # the newest; the worker takes it between batches
        self.failure: BaseException | None = None
        self.stopping = threading.Event()

    def run(self) -> None:
        try:
            with kafka_errors(self._kafka):
                self._follow()
        except BaseException as error:
            self.failure = error

    def _follow(self) -> None:
        kafka, profiles = self._kafka, self._topics[self._kafka.users_topic]
        if not (self._store.folder / "CURRENT").exists():
            log.info("No model in %s yet; clicks wait in Kafka until there is one", self._store.folder)
        with (
            closing(TopicReader(kafka, self._topics[kafka.items_topic])) as items,
            closing(TopicReader(kafka, profiles, self._state.offsets(PROFILES, profiles.id))) as users,
        ):
            stale, saved, pause = False, 0, 0.0
            while not self.stopping.wait(pause):
                records = items.poll(0.01)
                for description in descriptions(records):
                    self._item_filter.describe(*description)
                    stale = True
                changes = users.poll(0.01)
                if changes or now_ms() - saved > 60_000:
                    self._save_profiles(changes, users)
                    saved = now_ms()
                caught_up = items.caught_up and users.caught_up
                pause = _PAUSE if caught_up and len(records) + len(changes) < 1000 else 0
                if caught_up and (self._load() or stale) and self._version:
                    self._prepare(self._version)
                    stale = False

    def _prepare(self, version: Version) -> None:
        served = LoadedModel(version.name, Index(version.weights, version.refresh, self._item_filter))
        self.ready = served, self._engine.prepare(served, self.ready[1] if self.ready else None)

    def _save_profiles(self, records: list[ConsumerRecord], users: TopicReader) -> None:
        entries = ((user_key(user), profile.attributes.encode() or None, 0) for user, profile in descriptions(records))
        self._state.write(PROFILES, entries, users.offsets)

    def _load(self) -> bool:
        """Whether there is a new version. One that cannot be read leaves the old one serving."""
        if time.monotonic() < self._retry_at:
            return False
        try:
            pointer = self._store.pointer()
            if not pointer or (
                self._version and (self._version.weights.store, self._version.name) == (pointer.store, pointer.name)
            ):
                return False
            self._version = self._store.load(pointer, self._version.weights if self._version else None)
        except ModelStoreError as error:
            if str(error) != self._refusal:
                log.error("A model version is refused: %s", error)
                self._metrics.refused.inc()
            self._refusal, self._retry_at = str(error), time.monotonic() + _RETRY
            return False
        return True
