"""Random runs of all that can happen to an item, against a model of what its owner has said.

Everything is the product's own code but Kafka, whose topics are lists here so that a run can compact them at will.
"""

import asyncio
import json
import random
from collections import defaultdict
from itertools import count
from types import SimpleNamespace

import pytest
import safetensors.numpy

from liverecall.engine.engine import Engine
from liverecall.engine.settings import EngineSettings
from liverecall.events.files.descriptions import Descriptions
from liverecall.events.history_store import MemoryHistoryStore
from liverecall.events.settings import HistorySettings
from liverecall.model.settings import ListSettings
from liverecall.model.store.export import export
from liverecall.model.store.model_store import ModelStore
from liverecall.settings import HOUR
from liverecall.stream.shared_topics import SharedTopicWriter
from liverecall.topics.catalogue import CatalogueReader
from liverecall.topics.cluster import Topic, catalogue_topic
from liverecall.topics.reader import Offsets
from liverecall.topics.settings import KafkaSettings
from liverecall.trainer import checkpoint
from liverecall.trainer.schedule import Schedule
from liverecall.trainer.train import train
from liverecall.trainer.versions import publish
from tests.support import NOW, click, resumed, small_config

KAFKA, RULES = KafkaSettings(), ListSettings(deny="category=adult,price=>100")
TOPICS = {name: Topic(name, 1, name) for name in (KAFKA.items_topic, catalogue_topic(KAFKA))}
CONFIG = small_config("shan", shape={"width": 8}, held_out=0)
NAMES = list("abcdef")
RECORDS = [
    None,
    *({"available": word} for word in (True, True, 12, False, 0, "sold out")),
    *({"attributes": {"category": category}} for category in ("adult", "toys", "toys", None)),
    *({"attributes": {"price": price}} for price in (5, 9, 500)),
    {"available": False, "attributes": {"size": {"nested": 1}}},
    {"attributes": {"size": {"nested": 1}, "category": "adult"}},
]


class Run:
    def __init__(self, folder, seed):
        self.random, self.clock, self.store = random.Random(seed), count(1), ModelStore(folder)
        self.topics, self.offsets = defaultdict(list), defaultdict(count)
        self.said = {name: {"category": "toys", "available": True} for name in NAMES}  # the model
        self.worker = self.trainer = None
        self.worker_is_behind = self.trainer_is_behind = False  # the items topic, when each last kept what it read
        self.checks, self.has_had_a_trainer = 0, False

    def listable(self):
        return {
            name
            for name, said in self.said.items()
            if said["available"] and said["category"] != "adult" and said.get("price", 0) <= 100
        }

    def reader(self, kafka, topic, offsets=None):
        reader = SimpleNamespace(offsets=offsets or Offsets(topic.id), caught_up=False, close=lambda: None)

        def poll(seconds):
            records = [r for r in self.topics[topic.name] if r.offset >= reader.offsets.positions.get(0, 0)]
            reader.caught_up = True
            if records:
                reader.offsets.positions[0] = records[-1].offset + 1
            return records

        reader.poll = poll
        return reader

    def append(self, topic, key, value):
        place = {"topic": topic, "partition": 0, "offset": next(self.offsets[topic])}
        self.topics[topic].append(SimpleNamespace(key=key, value=value, timestamp=next(self.clock), **place))
        return place["offset"] + 1

    async def send(self, producer_id, outgoing):
        ends = [self.append(topic, *message[:2]) for (topic, _), messages in outgoing.items() for message in messages]
        return max(ends, default=0)

    def clicks(self, users):
        """They carry whichever category would do most harm."""
        return [
            click(f"u{user}", name, next(self.clock), attributes=self.carried(name))
            for user in self.random.sample(range(50), users)
            for name in self.random.sample(NAMES, 3)
        ]

    def carried(self, name):
        return "category=toys" if self.said[name]["category"] == "adult" else "category=adult"

    def record(self):
        name, record = self.random.choice(NAMES), self.random.choice(RECORDS)
        self.append(KAFKA.items_topic, name.encode(), record and json.dumps(record).encode())
        self.said[name] |= (record or {}).get("attributes", {})
        if not record or "available" in record:
            self.said[name]["available"] = bool(record) and record["available"] in (True, 12)
        self.worker_is_behind = self.trainer_is_behind = True

    def compact(self):
        """The broker waits a day, in which a worker or the trainer is taken to have run."""
        if not (self.worker_is_behind and self.trainer_is_behind):
            for name, records in self.topics.items():
                newest = {record.key: record for record in records}
                self.topics[name] = [r for r in records if newest[r.key] is r and r.value is not None]

    def train(self, first=False):
        self.trainer, items = None, Descriptions(read_at=next(self.clock))
        for name in NAMES if first else self.random.sample(NAMES, self.random.choice([0, 2])):
            self.said[name]["category"] = category = "toys" if first else self.random.choice(["toys", "adult"])
            items.attributes[name] = f"category={category}"
            if self.random.random() < 0.3:
                self.said[name]["available"] = items.available[name] = self.random.random() < 0.7
        train(self.store, CONFIG, [events := self.clicks(10)], len(events), items, Descriptions())

    def run_trainer(self):
        if not self.trainer:
            learner, position = resumed(self.store, CONFIG)
            items = CatalogueReader(KAFKA, TOPICS, learner.items.catalogue, learner.items.merge)
            self.trainer = Schedule(learner, self.store.require().weights, NOW), items, position
        schedule, items, position = self.trainer
        items.catch_up()
        items.poll(0)
        schedule.learner.observe(self.clicks(self.random.choice([1, 1, 50])))
        update = schedule.tick(NOW + next(self.clock) * HOUR)
        publish(self.store, schedule.learner, update.weights, schedule.best, RULES)
        checkpoint.save(self.store, schedule.learner, position)
        self.trainer_is_behind, self.has_had_a_trainer = False, True

    def run_worker(self):
        if not self.worker:
            engine = Engine(HistorySettings(exclude_seen="none"), EngineSettings(cache_mb=1), RULES)
            items = CatalogueReader(KAFKA, TOPICS, engine.model.catalogue, engine.model.merge)
            self.worker, self.version = (engine, items, SharedTopicWriter(KAFKA, engine.model, self)), None
        engine, items, writer = self.worker
        items.catch_up()
        items.poll(0)
        self.version = self.store.load(self.store.pointer(), self.version)
        items.mark_changed(engine.model.load(self.version))
        for _ in range(self.random.choice([0, 2, 2])):  # it may be killed before it has written anything
            asyncio.run(writer.write(self, items))
            items.poll(0)
            self.checks += 1
            assert set(json.loads(self.topics[KAFKA.fallback_topic][-1].value)["item_ids"]) == self.listable()
            self.worker_is_behind = any(any(messages.values()) for messages in items.unsent())
        result = engine.process(self.clicks(2), MemoryHistoryStore().read, lambda users: [""] * len(users))
        assert [set(recall.item_ids) for recall in result.recalls] == [self.listable()] * 2

    def stop_worker(self):
        self.worker = None

    def stop_trainer(self):
        self.trainer = None

    def rollback(self):
        self.store.rollback(self.random.choice(self.store.names()))

    def release(self):
        self.store.release()

    def export(self):
        if not self.trainer_is_behind:
            export(
                self.store.require(),
                ListSettings() if self.has_had_a_trainer else RULES,
                folder := self.store.folder / "export",
            )
            scores = safetensors.numpy.load_file(folder / "items.safetensors")["log_popularity"]
            names = json.loads((folder / "ids.json").read_text())["items"]
            assert {name for name, score in zip(names, scores) if score > -1e9} == self.listable()


@pytest.mark.parametrize("seed", range(6))
def test_lists_fallbacks_and_exports_hold_exactly_the_items_that_the_owner_allows(seed, tmp_path, monkeypatch):
    run = Run(tmp_path, seed)
    monkeypatch.setattr("liverecall.topics.catalogue.TopicReader", run.reader)
    monkeypatch.setattr("liverecall.model.script.export", lambda *_: None)
    run.train(first=True)
    steps = {"record": 8, "run_worker": 6, "run_trainer": 2, "compact": 4, "train": 1, "export": 3}
    steps |= {"stop_worker": 2, "stop_trainer": 1, "rollback": 2, "release": 1}
    for step in run.random.choices(list(steps), list(steps.values()), k=150):
        getattr(run, step)()
    assert run.checks > 10
