"""A stretch of a log as a benchmark's load, with its users' earlier histories, and ways to drive it."""

import shutil
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import psutil
from msgspec import Struct
from msgspec.structs import astuple

from liverecall.events import history_store
from liverecall.events.event import Event
from liverecall.events.files.log import Log
from liverecall.events.history import UNCHANGED, History, HistoryPolicy
from liverecall.events.settings import HistorySettings
from liverecall.events.wire import encode_event
from liverecall.model.store.model_store import ModelStore
from liverecall.topics.partitioner import partition_of
from tests.harness.deployment import LINGER_MS, Deployment, wait_for


@dataclass
class Workload:
    events: list[Event]  # each gets a list
    earlier: dict[str, History] = field(default_factory=dict)

    @staticmethod
    def of(log: Log, since: int, count: int) -> "Workload":
        policy = HistoryPolicy(HistorySettings())
        events = list(islice(chain.from_iterable(log.batches(since)), count))
        earlier = {event.user: History.decode(None) for event in events}
        for event in chain.from_iterable(log.batches(since - policy.window, since)):
            if event.user in earlier:
                policy.apply(earlier[event.user], event)
        trial = {user: History.decode(history.encode()) for user, history in earlier.items()}
        events = [event for event in events if policy.apply(trial[event.user], event) not in UNCHANGED]
        return Workload(events, {user: history for user, history in earlier.items() if history.clicks})

    def records(self, first_format: bool = False) -> dict[str, bytes]:
        """The earlier histories, if need be as the first release stored them."""
        if first_format:
            return {user: msgspec.msgpack.encode((1, *astuple(held)[1:8])) for user, held in self.earlier.items()}
        return {user: history.encode() for user, history in self.earlier.items()}

    def seed_changelog(self, deployment: Deployment, users: int = 0, first_format: bool = False) -> None:
        """Store the earlier histories, and copies of them under neighbouring ids until there are `users`."""
        deployment.create(deployment.kafka.clicks_topic, deployment.changelog)
        records = list(self.records(first_format).values())
        for done in range(0, max(users, len(records)), max(len(records), 1)):
            names = [f"{user}-{done}" if done else user for user in self.earlier][: users - done if done else None]
            places = partition_of((user.encode() for user in names), deployment.kafka.partitions)
            keyed = sorted(zip(places, map(history_store.user_key, names), records), key=itemgetter(0))
            for place, entries in groupby(keyed, itemgetter(0)):
                deployment.send_raw((entry[1:] for entry in entries), deployment.changelog, wait=False, partition=place)
        deployment.send_raw([])


class Swapper:
    """A copy of a store's serving weights under two names, so that each swap is a full load."""

    def __init__(self, source: Path, folder: Path) -> None:
        self._pointer, self._store, self._swaps = ModelStore(source).required_pointer(), ModelStore(folder), 0
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("weights", "checkpoint*"))
        for name in ("w000001", "w000002"):
            shutil.copytree(source / "weights" / self._pointer.weights, folder / "weights" / name)
        self.swap()

    def swap(self) -> str:
        self._swaps += 1
        return self._store._point(f"w{self._swaps % 2 + 1:06}", self._pointer.refresh).name


class _Trigger(Struct):
    timestamp: int


class _Received(Struct):
    model_version: str
    event: _Trigger


class Arrival(NamedTuple):
    time: float
    version: str
    value: bytes


_decode = msgspec.json.Decoder(_Received).decode


class Listener(threading.Thread):
    """Counts lists as they come. While `keeping`, it also notes them with their time, to be read afterwards."""

    def __init__(self, deployment: Deployment) -> None:
        super().__init__(daemon=True)
        self._consumer = deployment.consumer(deployment.kafka.recalls_topic, partition_ends=False)
        self.count, self.keeping, self.listening = 0, False, True
        self._kept: list[tuple[float, list[Any]]] = []
        self.start()

    def run(self) -> None:
        while self.listening:
            if (first := self._consumer.poll(0.1)) is not None:
                now, messages = time.perf_counter(), [first, *self._consumer.consume(10_000, 0)]
                if self.keeping:
                    self._kept.append((now, messages))
                self.count += len(messages)
        self._consumer.close()

    def take(self) -> dict[tuple[str, int], Arrival]:
        """What was kept, by its click's user and time."""
        kept, self._kept, self.keeping = self._kept, [], False
        decoded = ((now, one, _decode(one.value())) for now, messages in kept for one in messages)
        return {
            (one.key().decode(), about.event.timestamp): Arrival(now, about.model_version, one.value())
            for now, one, about in decoded
        }

    def wait(self, count: int, apps: Sequence[psutil.Process] = ()) -> None:
        def arrived() -> bool:
            if any(app.status() == psutil.STATUS_ZOMBIE for app in apps):
                raise RuntimeError("the app under test has exited")
            return self.count >= count

        wait_for(arrived, 1800, f"{count} lists", pause=0.005)


def open_loop(
    deployment: Deployment,
    listener: Listener,
    events: list[Event],
    rate: float,
    each_second: Callable[[int], object] | None = None,
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Send on a Poisson schedule, whatever comes back. Each event's due time, latency and model version."""
    messages = [(event.user.encode(), encode_event(event)) for event in events]
    listener.keeping, target, second = True, listener.count + len(events), 0
    due = time.perf_counter() + 0.1 + np.random.default_rng(0).exponential(1 / rate, len(events)).cumsum()
    # A request for each event would leave a broker on the same cores no time. The wait counts as latency.
    sent, linger_ms = 0, LINGER_MS if rate > 1000 else 0
    while sent < len(events):
        time.sleep(max(due[sent] - time.perf_counter(), linger_ms / 5000))
        ready = max(int(np.searchsorted(due, time.perf_counter())), sent + 1)
        deployment.send_raw(messages[sent:ready], wait=False, linger_ms=linger_ms)
        sent = ready
        if each_second and int(due[sent - 1] - due[0]) > second:
            each_second(second := second + 1)
    listener.wait(target)
    arrivals = listener.take()
    received = [arrivals[event.user, event.click.time] for event in events]
    return due, np.array([one.time for one in received]) - due, [one.version for one in received]
