"""`liverecall trainer`: the topics into a learner, and the schedule on the wall clock."""

import logging
import math
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress

from liverecall.errors import InvalidEventError, ModelStoreError
from liverecall.events.event import FORGET
from liverecall.events.settings import EventSettings
from liverecall.events.times import now_ms
from liverecall.events.wire import EventDecoder
from liverecall.model.catalogue import Catalogue
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.monitoring import Monitor
from liverecall.settings import SECOND
from liverecall.topics import cluster
from liverecall.topics.catalogue import CatalogueReader
from liverecall.topics.reader import ConsumerRecord, TopicReader, profiles
from liverecall.topics.settings import KafkaSettings
from liverecall.trainer import checkpoint
from liverecall.trainer.lag import Lag
from liverecall.trainer.learner import Learner, TrainingConfig
from liverecall.trainer.schedule import Schedule, Update
from liverecall.trainer.versions import publish, serving_weights

log = logging.getLogger(__name__)

_PAUSE = 0.1  # seconds in which clicks collect, since a poll for each would cost more than they do


class TrainerMetrics(Monitor):
    def __init__(self) -> None:
        super().__init__(patience=3600)  # the first round on a long backlog is the slowest step
        self.events = self.gauge("trainer_events", "Clicks taken in since training began.")
        self.lag_events = self.gauge("trainer_lag_events", "Clicks that wait for the trainer.")
        self.lag = self.gauge("trainer_lag_seconds", "How long the oldest of them has waited, or the trainer has run.")
        self.share = self.gauge("trainer_user_share", "The share of users whose clicks are counted.")
        self.round = self.gauge("trainer_round_seconds", "How long the last round took.")
        self.validation = self.gauge("trainer_validation", "The newest weights' figures on held-out users.", "figure")
        self.recall = self.gauge(
            "trainer_index_recall", "The share of exact search's lists that the newest index finds."
        )
        self.items = self.gauge("trainer_catalogue_items", "Items in the catalogue.")
        self.half_life = self.gauge("trainer_half_life_seconds", "The median half-life of popularity.")
        self.withheld = self.counter("trainer_withheld", "Weights that were not published.", "reason")
        self.recall.set(math.nan)  # until there is a round
        for reason in ("worse", "not_finite"):
            self.withheld.labels(reason)

    def count(self, update: Update, learner: Learner) -> None:
        self.items.set(len(learner.vocabularies.items.rows))
        self.half_life.set(learner.counter.half_life / 1000)
        if update.round_seconds is not None:
            self.round.set(update.round_seconds)
        if update.withheld:
            self.withheld.labels(update.withheld).inc()
        if update.weights:
            for figure, value in update.weights.info.validation.items():
                self.validation.labels(figure).set(value)
            if update.weights.info.index_recall is not None:
                self.recall.set(update.weights.info.index_recall)


class Trainer:
    def __init__(
        self,
        store: ModelStore,
        config: TrainingConfig,
        kafka: KafkaSettings,
        events: EventSettings,
        lists: ListSettings,
        metrics: TrainerMetrics,
    ) -> None:
        self._store, self._config, self._kafka, self._metrics = store, config, kafka, metrics
        self._decoder, self._lists = EventDecoder(events), lists
        self.stopping = threading.Event()

    def run(self) -> None:
        kafka, window = self._kafka, self._config.history.window
        with self._store.training(), cluster.kafka_errors(kafka), ExitStack() as stack:
            self._resume()
            names = (kafka.clicks_topic, kafka.items_topic, kafka.users_topic, cluster.catalogue_topic(kafka))
            topics, marks = cluster.ensure_topics(kafka, names, window), self._position.offsets

            def follow(name: str, since: int = 0) -> TopicReader:
                return stack.enter_context(closing(TopicReader(kafka, topics[name], marks.get(name), since)))

            clicks = follow(kafka.clicks_topic, since=max(now_ms() - window, 0))
            users, registry = follow(kafka.users_topic), self._learner.items
            self._position.offsets = {kafka.clicks_topic: clicks.offsets, kafka.users_topic: users.offsets}
            items = stack.enter_context(closing(CatalogueReader(kafka, topics, registry.catalogue, registry.merge)))
            items.catch_up()
            registry.admit_described(registry.catalogue.items)
            self._set_profiles(users.backlog())
            log.info("Training on %s, with %s clicks taken in so far", kafka.clicks_topic, f"{self._learner.events:,}")
            self._lag = Lag(time.time(), patience=2 * self._config.schedule.refresh_index_every / SECOND)
            self._metrics.lag.set_function(lambda: time.time() - self._lag.read_until)
            self._metrics.ready, next_save = True, now_ms() + self._config.schedule.retrain_every
            while not self.stopping.is_set():
                self._metrics.heartbeat()
                if not self._lag.events:
                    self.stopping.wait(_PAUSE)
                items.poll(0)
                self._set_profiles(users.poll(0))
                self._observe(clicks.poll(0.1))
                self._follow_lag(clicks)
                # On a backlog, popularity is that of the past: publish only if there is no model at all.
                update = (
                    self._schedule.tick(now_ms())
                    if items.caught_up and (clicks.caught_up or not self._serving)
                    else None
                )
                if update:
                    self._publish(update)
                trained = update and update.round_seconds is not None
                if (trained or now_ms() >= next_save) and not self._learner.windows:
                    checkpoint.save(self._store, self._learner, self._position)
                    next_save = now_ms() + self._config.schedule.retrain_every
                    self._lag.resume()
            if not self._learner.windows:
                checkpoint.save(self._store, self._learner, self._position)

    def _resume(self) -> None:
        self._serving = serving = serving_weights(self._store, None)
        catalogue = Catalogue(self._store.read_catalogue()[0])
        try:
            resumed = checkpoint.load(self._store, self._config, catalogue)
        except ModelStoreError as error:
            log.error("%s; going on from the serving weights", error)
            resumed = None
        if resumed:
            self._learner, self._position = resumed
        else:
            self._learner = Learner(self._config, serving.network.snapshot() if serving else None, catalogue)
            self._position = checkpoint.ReadPosition()
            if serving:
                self._learner.take_over(serving)
        stored = self._learner.network.settings
        for name in self._config.tower.model_fields_set:
            if getattr(self._config.tower, name) != getattr(stored, name):
                log.warning("%s stays %s as in the store: only `train` changes it", name, getattr(stored, name))
        self._schedule = Schedule(self._learner, serving, now_ms())

    def _set_profiles(self, records: Iterable[ConsumerRecord]) -> None:
        for user, profile in profiles(records):
            self._learner.collector.set_profile(user, profile)

    def _observe(self, records: list[ConsumerRecord]) -> None:
        events = []
        for record in records:
            with suppress(InvalidEventError):  # the workers report it
                events.append(self._decoder.decode(record.value, record.timestamp, -1, -1))  # nothing is read twice
        skip = self._position.skip_until
        self._learner.observe([event for event in events if event.click.time > skip or event.click.type == FORGET])
        self._metrics.events.set(self._learner.events)

    def _follow_lag(self, clicks: TopicReader) -> None:
        collector, lag = self._learner.collector, self._lag
        lag.follow(time.time(), clicks.positions(), clicks.ends())
        before, collector.max_share = collector.max_share, lag.share(collector.held_share, collector.max_share)
        if collector.max_share < before:
            log.warning("%s clicks behind: going on with %.0f%% of users", f"{lag.events:,}", 100 * collector.max_share)
        self._metrics.lag_events.set(lag.events)
        self._metrics.share.set(collector.held_share)

    def _publish(self, update: Update) -> None:
        if update.weights:
            log.info("New weights, after a round of %.1f s", update.round_seconds)
        self._metrics.count(update, self._learner)
        if version := publish(
            self._store, self._learner, update.weights, self._serving, self._lists, self._lag.read_until
        ):
            self._serving = version.weights
