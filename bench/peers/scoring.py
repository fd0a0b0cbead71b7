"""What the peers share: a stored history per user, and the tower over whole sessions, with no cache.

They get the worker's own code for everything else: decoding, histories, the compiled tower, the index and the blend.
Histories from before the benchmark come from memory, which spares them the restore that the worker goes through.
"""

import gc
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from torch import from_numpy

from liverecall.cli.process import configure_threads
from liverecall.engine.live_model import LiveModel
from liverecall.engine.session_cache import Request
from liverecall.events.event import Event
from liverecall.events.history import History, HistoryPolicy, Outcome
from liverecall.events.settings import EventSettings, HistorySettings
from liverecall.events.wire import EventDecoder, encode
from liverecall.model import inputs
from liverecall.model.features import UserSequence, keys_of
from liverecall.model.script import Scripted, serving
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore

CONFIG = json.loads(os.environ["PEER"])
_MANY = 48  # more sessions than this go in several calls, by length, so that little is padded


class Scorer:
    def __init__(self) -> None:
        configure_threads(1)
        gc.set_threshold(200_000, 20, 100)
        self._earlier = msgspec.msgpack.decode(Path(CONFIG["earlier"]).read_bytes())
        self._store, self._policy = ModelStore(Path(CONFIG["models"])), HistoryPolicy(HistorySettings())
        self._version, self._checked, self._decode = self._store.require(), 0.0, EventDecoder(EventSettings()).decode
        self._tower = Scripted(self._version.weights.network.tower)
        self._model = LiveModel(self._policy, ListSettings(), cache_mb=1)
        self._model.load(self._version)
        self._runs: list[tuple[Request, list[Event]]] = []
        self._open: dict[str, tuple[Request, list[Event]]] = {}
        self.waiting = 0
        gc.freeze()

    def click(self, record: bytes | None, value: bytes, timestamp: int, partition: int, offset: int) -> bytes:
        """Ask for a list, and return the user's new record."""
        event = self._decode(value, timestamp, partition, offset)
        history = History.decode(record or self._earlier.pop(event.user, None))
        if self._policy.apply(history, event) is Outcome.EXTENDED and (run := self._open.get(event.user)):
            run[0].sequence.session.append(event.click)
            run[1].append(event)
        else:
            sequence = UserSequence.of(history, self._policy, "")
            request = Request(event.user, sequence, len(sequence.session) - 1, 0, history.hidden, history.summary)
            self._open[event.user] = run = (request, [event])
            self._runs.append(run)
        self.waiting += 1
        return history.encode()

    def lists(self) -> Iterator[tuple[bytes, bytes]]:
        """The keys and values of all that were asked for."""
        self._reload()
        runs, self._runs, self._open, self.waiting = self._runs, [], {}, 0
        requests, events = [request for request, _ in runs], [event for _, events in runs for event in events]
        ordered = sorted(requests, key=lambda request: len(request.sequence.session))
        step = max(_MANY, len(ordered) // 8)
        for start in range(0, len(ordered), step):
            self._run_tower(ordered[start : start + step])
        recommender = self._model.recommender
        for event, recall in zip(events, recommender.recalls(recommender.recommend(requests).top, events)):
            yield event.user.encode(), encode(recall)

    def _run_tower(self, requests: list[Request]) -> None:
        table, sequences = self._model.recommender.index.table, [request.sequence for request in requests]
        width = max(len(sequence.session) for sequence in sequences)
        long = np.zeros((len(requests), max(1, *(len(sequence.long) for sequence in sequences))), np.int64)
        wanted, keys, padded = np.zeros((len(requests), width), np.bool_), [""], []
        for row, (request, sequence) in enumerate(zip(requests, sequences)):
            long[row, : len(sequence.long)] = np.arange(len(keys), len(keys) + len(sequence.long))
            keys += keys_of(reversed(sequence.long))
            wanted[row, request.first : len(sequence.session)] = True
            padded += sequence.session + sequence.session[-1:] * (width - len(sequence.session))
        profiles = table.network.profile_vectors(table.features.profile_tokens([("", one.profile) for one in padded]))
        items, profiles = (
            from_numpy(part.reshape(len(requests), width, -1))
            for part in (table.click_vectors(keys_of(padded)), profiles)
        )
        resumed = from_numpy(np.array([sequence.resumed for sequence in sequences], np.float32))
        past = inputs.past(
            inputs.NO_PARTS, from_numpy(table.click_vectors(keys)), from_numpy(long), profiles[:, 0], resumed, True
        )
        with serving():
            carry, size = self._tower.begin(past), table.network.tower.memory_size
            interests = self._tower.advance(
                inputs.first_step(items, profiles, carry, size, from_numpy(wanted))
            ).interests
        interests, end = interests.numpy(), 0
        for request in requests:
            request.interests, request.revision = interests[end : (end := end + request.size)], table.catalogue.revision

    def _reload(self) -> None:
        if time.monotonic() - self._checked > 0.2:
            self._checked, pointer = time.monotonic(), self._store.required_pointer()
            if pointer.name != self._version.name:
                self._version = self._store.load(pointer, self._version)
                self._tower.load(self._version.weights.network.tower)
                self._model.load(self._version)
