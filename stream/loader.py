"""A worker's background thread: new versions, and the items and users topics, kept off the hot path."""

import logging
import threading
import time
from contextlib import closing

from liverecall.engine.live_model import LiveModel
from liverecall.errors import ModelStoreError
from liverecall.events.history_store import user_key
from liverecall.events.times import now_ms
from liverecall.model.store.model_store import ModelStore
from liverecall.model.version import Version
from liverecall.stream.metrics import WorkerMetrics
from liverecall.topics.catalogue import CatalogueReader
from liverecall.topics.changelog import Stored
from liverecall.topics.cluster import Topic, kafka_errors
from liverecall.topics.local_store import PROFILES, LocalStore
from liverecall.topics.reader import TopicReader, profiles
from liverecall.topics.settings import KafkaSettings

log = logging.getLogger(__name__)

_PAUSE = 0.2  # seconds between looks
_RETRY = 5.0  # seconds before a refused version is read again; a shared volume may only have been slow


class Loader(threading.Thread):
    def __init__(
        self,
        store: ModelStore,
        state: LocalStore,
        model: LiveModel,
        kafka: KafkaSettings,
        topics: dict[str, Topic],
        metrics: WorkerMetrics,
    ) -> None:
        super().__init__(name="loader", daemon=True)
        self._store, self._state, self._model, self._metrics = store, state, model, metrics
        self._kafka, self._topics = kafka, topics
        self.items: CatalogueReader | None = None
        self._version: Version | None = None
        self._refusal, self._retry_at = "", 0.0
        self.failure: BaseException | None = None
        self.stopping = threading.Event()

    def run(self) -> None:
        try:
            with kafka_errors(self._kafka):
                self._follow()
        except BaseException as error:
            self.failure = error

    def _follow(self) -> None:
        kafka, users_topic, model = self._kafka, self._topics[self._kafka.users_topic], self._model
        if not (self._store.folder / "CURRENT").exists():
            log.info("No model in %s yet; clicks wait in Kafka until there is one", self._store.folder)
        with (
            closing(CatalogueReader(kafka, self._topics, model.catalogue, model.merge)) as items,
            closing(TopicReader(kafka, users_topic, self._state.offsets(PROFILES, users_topic.id))) as users,
        ):
            self.items, saved, pause = items, 0, 0.0
            while not self.stopping.wait(pause):
                records, changes = items.poll(0.01), users.poll(0.01)
                if changes or now_ms() - saved > 60_000:
                    entries = {user_key(user): Stored(profile.encode()) for user, profile in profiles(changes)}
                    self._state.write(PROFILES, entries, users.offsets)
                    saved = now_ms()
                caught_up = items.caught_up and users.caught_up
                pause = _PAUSE if caught_up and records + len(changes) < 2000 else 0
                if caught_up and self._load() and self._version:
                    items.mark_changed(model.load(self._version))
                    self._version.catalogue, self._version.counts = [], []  # merged, and large at first
                elif records and pause:
                    model.recalibrate()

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
            self._version = self._store.load(pointer, self._version)
        except ModelStoreError as error:
            if str(error) != self._refusal:
                log.error("A model version is refused: %s", error)
                self._metrics.refused.inc()
            self._refusal, self._retry_at = str(error), time.monotonic() + _RETRY
            return False
        return True
