"""Measuring running apps: CPU per event, and latency under an open loop."""

import gc
import time
from collections.abc import Mapping, Sequence
from itertools import groupby

import click
import numpy as np
import psutil

from bench.workload import Listener, Swapper, open_loop
from liverecall.events.event import Click, Event
from liverecall.settings import MINUTE
from tests.harness.deployment import Deployment, Service, wait_for

Figures = dict[str, float]
_WARM_UP = 2000
_STAGES = ("decode", "state", "tower", "search", "blend", "lists", "send", "write")


class Run:
    """Each measurement takes the next of the events. `apps` are workers, or the process of a peer."""

    def __init__(self, deployment: Deployment, apps: Sequence[Service | psutil.Process], events: list[Event]) -> None:
        self._deployment, self._workers = deployment, [app for app in apps if isinstance(app, Service)]
        self._processes = [psutil.Process(app.process.pid) if isinstance(app, Service) else app for app in apps]
        self._listener, self._events, self._sent = Listener(deployment), events, 0
        self.figures: Figures = {}
        gc.freeze()  # a collection that went through the whole load would pass for the app's latency
        first = enumerate(event.click for event in events[:_WARM_UP])
        warm_up = [Event(f"warm-{n % 500}", Click(held.time + n, held.item)) for n, held in first]
        self._send_backlog(warm_up[:-200])
        open_loop(deployment, self._listener, warm_up[-200:], 500)
        for process in self._processes:
            wait_for(lambda: process.cpu_percent(1) < 10, 600, "what an app does at its start")  # noqa: B023

    def finish(self) -> Figures:
        self._listener.listening = False
        return self.figures | {"resident MB": max(process.memory_info().rss for process in self._processes) / 1e6}

    def cost(self, label: str, count: int, swapper: Swapper | None = None) -> None:
        """CPU per event on a backlog; or with new weights before each ten minutes' worth, idle time included."""
        events = self._next(count)
        periods = [
            list(part) for _, part in groupby(events, lambda event: swapper and event.click.time // (10 * MINUTE))
        ]
        before, cpu, began = self._counters(), self._cpu(), time.perf_counter()
        for period in periods:
            if swapper:
                swapper.swap()
                time.sleep(0.3)
            self._send_backlog(period)
        if not swapper:
            self.figures[f"events per second, {label}"] = len(events) / (time.perf_counter() - began)
        time.sleep(1.2)  # the last checkpoint is part of the cost
        self.figures[f"CPU µs per event, {label}"] = (self._cpu() - cpu) / len(events) * 1e6
        if self._workers:
            spent = {name: value - before[name] for name, value in self._counters().items()}
            self.figures[f"cache hit %, {label}"] = 100 * spent["hit"] / len(events)
            self.figures |= {f"  wall µs in {stage}, {label}": spent[stage] / len(events) * 1e6 for stage in _STAGES}

    def latency(self, label: str, rate: float, seconds: float) -> None:
        events, cpu = self._next(int(rate * seconds)), self._cpu()
        latencies = open_loop(self._deployment, self._listener, events, rate)[1]
        self.figures[f"CPU µs per event, {label}"] = (self._cpu() - cpu) / len(latencies) * 1e6
        self.figures |= {f"p{p} ms, {label}": float(np.percentile(latencies, p)) * 1e3 for p in (50, 99)}

    def highest_rate(self, p99: float = 0.05, seconds: float = 3) -> None:
        """By bisection, below the rate on a backlog. Each trial takes in several checkpoints."""
        good, bad = 0.0, self.figures["events per second, backlog"]
        for _ in range(5):
            events = self._next(int((rate := (good + bad) / 2) * seconds))
            latencies = open_loop(self._deployment, self._listener, events, rate)[1]
            good, bad = (rate, bad) if np.percentile(latencies, 99) < p99 else (good, rate)
        self.figures[f"highest rate with p99 under {p99 * 1e3:g} ms"] = good

    def lists(self, count: int) -> dict[tuple[str, int], bytes]:
        """The lists of a backlog, by their click's user and time."""
        self._listener.keeping = True
        self._send_backlog(self._next(count))
        return {click: arrival.value for click, arrival in self._listener.take().items()}

    def changelog_bytes(self) -> int:
        """Keys and values, before Kafka's compression."""
        self._deployment.drain()
        return sum(
            len(one.key()) + len(one.value() or b"") for one in self._deployment.read(self._deployment.changelog)
        )

    def swaps(self, swapper: Swapper, rate: float, count: int = 20) -> None:
        """A swap every two seconds. Around it is from the pointer's move until 200 ms after the first new list."""
        moves: list[float] = []

        def swap(second: int) -> None:
            if second % 2:
                swapper.swap()
                moves.append(time.perf_counter())

        due, latencies, versions = open_loop(
            self._deployment, self._listener, self._next(int(rate * (2 * count + 0.9))), rate, swap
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

    def _send_backlog(self, events: list[Event]) -> None:
        target = self._listener.count + len(events)
        self._deployment.send_backlog(events)
        self._listener.wait(target, self._processes)

    def _cpu(self) -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in self._processes))

    def _counters(self) -> dict[str, float]:
        def total(name: str, **labels: str) -> float:
            return sum(worker.metric(name, **labels) for worker in self._workers)

        stages = {stage: total("stage_seconds_total", stage=stage) for stage in _STAGES}
        return stages | {"hit": total("cache_total", result="hit")}


def show(results: Mapping[str, Figures]) -> None:
    show_runs({name: [figures] for name, figures in results.items()})


def show_runs(results: Mapping[str, Sequence[Figures]]) -> None:
    """Each figure's median, and with several runs its least and greatest."""

    def cell(runs: Sequence[Figures], label: str) -> str:
        if not (values := sorted(figures[label] for figures in runs if label in figures)):
            return ""
        middle, least, most = (f"{v:,.{0 if v >= 100 else 1}f}" for v in (np.median(values), values[0], values[-1]))
        return f"{middle} ({least}-{most})" if values[1:] else middle

    print(f"{'':42}" + "".join(f"{name:>24}" for name in results))
    for label in dict.fromkeys(label for runs in results.values() for figures in runs for label in figures):
        print(f"{label:42}" + "".join(f" {cell(runs, label):>23}" for runs in results.values()))
