"""The worker beside plain Faust and Quix Streams: the same clicks, weights and index, one list per event."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import psutil

from bench.rig import Rig, Service
from bench.workload import Listener, Swapper, Workload, open_loop
from liverecall.cli.broker import Broker
from liverecall.events.event import Click, Event, parse_time
from liverecall.events.log import Log
from liverecall.events.settings import LogSettings
from liverecall.model.catalogue import USER
from liverecall.model.store import ModelStore
from liverecall.settings import MINUTE

_WARM_UP, _IDLE_RATE, _SECONDS = 2000, 20, 15
_STAGES = ("decode", "state", "tower", "search", "lists", "send", "write")


@contextmanager
def started(
    name: str, rig: Rig, load: Workload, flags: tuple[str, ...]
) -> Iterator[tuple[psutil.Process, Service | None]]:
    rig.create(rig.kafka.clicks_topic, rig.kafka.recalls_topic)
    if name.startswith("liverecall"):
        load.seed_changelog(rig)
        worker = rig.worker("--publish=every", "--session-timeout=10s", *flags).ready(600)
        yield psutil.Process(worker.process.pid), worker
        return
    tokens = ModelStore(rig.models).require().weights.network.catalogue.find_tokens
    earlier = {}
    for user, history in load.earlier.items():
        clicks = [[c.time, c.item, c.session, tokens(USER, c.profile)] for c in history.clicks]
        earlier[user] = {"long": clicks[: history.start], "session": clicks[history.start :]}
    (rig.folder / "earlier.json").write_text(json.dumps(earlier))
    paths = {"models": rig.models, "state": rig.folder / "state", "earlier": rig.folder / "earlier.json"}
    environment = os.environ | {"PEER": json.dumps(rig.settings | paths, default=str)}
    with subprocess.Popen([sys.executable, "-m", f"bench.peers.{name}"], env=environment) as peer:
        try:
            yield psutil.Process(peer.pid), None
        finally:
            peer.kill()


class Run:
    def __init__(
        self, rig: Rig, swapper: Swapper, process: psutil.Process, worker: Service | None, load: Workload
    ) -> None:
        self._rig, self._swapper, self._process, self._worker = rig, swapper, process, worker
        self.listener, self._events, self._sent = Listener(rig), load.events, 0
        self.figures: dict[str, float] = {}
        strangers = [
            Event(f"warm-{n % 500}", Click(e.click.time + n, e.click.item))
            for n, e in enumerate(load.events[:_WARM_UP])
        ]
        self._pour(strangers)

    def cost(self, label: str, count: int, swapping: bool) -> None:
        """CPU per event on a backlog; or with new weights before each ten minutes' worth, idle time included."""
        events = self._next(count)
        periods = [
            list(part) for _, part in groupby(events, lambda event: swapping and event.click.time // (10 * MINUTE))
        ]
        before, cpu, began = self._counters(), self._cpu(), time.perf_counter()
        for period in periods:
            if swapping:
                self._swapper.swap()
                time.sleep(0.3)
            self._pour(period)
        self.figures[f"CPU µs per event, {label}"] = (self._cpu() - cpu) / len(events) * 1e6
        if not swapping:
            self.figures["events per second, backlog"] = len(events) / (time.perf_counter() - began)
        if self._worker:
            spent = {name: value - before[name] for name, value in self._counters().items()}
            self.figures[f"cache hit %, {label}"] = 100 * spent["hit"] / len(events)
            self.figures |= {f"  wall µs in {stage}, {label}": spent[stage] / len(events) * 1e6 for stage in _STAGES}

    def latency(self, label: str, rate: float, seconds: float = _SECONDS) -> None:
        latencies = open_loop(self._rig, self.listener, self._next(int(rate * seconds)), rate)[1]
        self.figures |= {f"p{p} ms, {label}": float(np.percentile(latencies, p)) * 1e3 for p in (50, 99)}

    def swaps(self, rate: float, count: int = 20) -> None:
        """A swap every two seconds. Around it is from the pointer's move until 200 ms after the first new list."""
        moves: list[float] = []

        def swap(second: int) -> None:
            if second % 2:
                self._swapper.swap()
                moves.append(time.perf_counter())

        due, latencies, versions = open_loop(
            self._rig, self.listener, self._next(int(rate * (2 * count + 0.9))), rate, swap
        )
        around = np.zeros(len(due), np.bool_)
        for move in moves:
            start = int(np.searchsorted(due, move))
            new = next(n for n in range(start, len(due)) if versions[n] != versions[max(start - 20, 0)])
            around |= (due >= move) & (due <= due[new] + 0.2)
        self.figures["p99 ms, between swaps"] = float(np.percentile(latencies[~around], 99)) * 1e3
        self.figures[f"p99 ms, around {len(moves)} swaps"] = float(np.percentile(latencies[around], 99)) * 1e3

    def _next(self, count: int) -> list[Event]:
        events, self._sent = self._events[self._sent : self._sent + count], self._sent + count
        if len(events) < count:
            raise click.ClickException("the log has too few events after --since")
        return events

    def _pour(self, events: list[Event]) -> None:
        target = self.listener.count + len(events)
        self._rig.pour(events)
        self.listener.wait(target)

    def _cpu(self) -> float:
        return float(sum(self._process.cpu_times()[:2]))

    def _counters(self) -> dict[str, float]:
        if not self._worker:
            return {}
        stages = {stage: self._worker.metric("stage_seconds_total", stage=stage) for stage in _STAGES}
        return stages | {"hit": self._worker.metric("cache_total", result="hit")}


@click.command()
@click.argument("logs", nargs=-1, required=True)
@click.option("--models", type=Path, required=True)
@click.option("--since", required=True, help="Where the load begins in the log.")
@click.option("--user-attribute", default="")
@click.option("--events", default=40_000, help="Events in each of the two cost measurements.")
@click.option("--rate", default=200, help="Events a second for the latency that all are compared on.")
@click.option("--apps", default="liverecall,plain_faust,quix", help="Add liverecall+rules to pass it --rule flags.")
@click.option("--rule", multiple=True)
@click.option("--latency/--no-latency", default=True)
def main(
    logs: tuple[str, ...],
    models: Path,
    since: str,
    user_attribute: str,
    events: int,
    rate: int,
    apps: str,
    rule: tuple[str, ...],
    latency: bool,
) -> None:
    load = Workload.of(
        Log(logs, LogSettings.model_validate({"user_attribute": user_attribute})),
        parse_time(since),
        2 * events + 150_000 * latency + 1000,
    )
    results = {}
    with TemporaryDirectory() as temporary, Broker(Path(temporary, "kafka")) as broker:
        for name in apps.split(","):
            folder = Path(temporary, name)
            swapper = Swapper(models, folder / "models")
            with (
                Rig(broker.address, folder, partitions=8) as rig,
                started(name, rig, load, rule if "+rules" in name else ()) as (process, worker),
            ):
                run = Run(rig, swapper, process, worker, load)
                run.cost("backlog", events, swapping=False)
                run.cost("with swaps", events, swapping=True)
                if latency:
                    run.latency(f"{rate}/s", rate)
                if latency and worker:
                    run.swaps(rate)
                    run.latency(f"{_IDLE_RATE}/s", _IDLE_RATE)
                    run.latency("half the top rate", run.figures["events per second, backlog"] / 2, 8)
                run.listener.listening = False
                results[name] = run.figures | {"resident MB": process.memory_info().rss / 1e6}
    print(f"{'':42}" + "".join(f"{name:>18}" for name in results))
    for label in dict.fromkeys(label for figures in results.values() for label in figures):
        print(f"{label:42}" + "".join(f"{f[label]:18,.1f}" if label in f else " " * 18 for f in results.values()))


if __name__ == "__main__":
    main()
