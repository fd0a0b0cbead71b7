"""Seeded faults against real workers on Apache Kafka, while a log flows."""

import random
import shutil
import signal
import time
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path

from liverecall.cli.broker import Broker
from liverecall.events.event import FORGET, Click, Event
from liverecall.model.store.model_store import ModelStore
from tests.harness import fault_injection
from tests.harness.deployment import Deployment, Service, wait_for

FAULTS = (
    *("kill", "terminate", "scale", "freeze", "delete state", "corrupt state", "engine error", "send error"),
    *(f"kill before {step}" for step in fault_injection.STEPS),
    "kill during swap",
    *("freeze before _send", "freeze before _log"),
)
BROKER_RESTART = "restart broker"


class FaultRun:
    """Each fault is injected while its share of the events is being sent."""

    def __init__(
        self, deployment: Deployment, broker: Broker, events: list[Event], faults: list[str], seed: int
    ) -> None:
        self._deployment, self._broker, self._random, self._faults = deployment, broker, random.Random(seed), faults
        self._events, self._share = iter(events), len(events) // len(faults)
        self._workers: dict[str, Service] = {}
        self.injected: Counter[str] = Counter()
        self.fenced = 0.0

    def run(self) -> None:
        self._deployment.create(self._deployment.kafka.clicks_topic)
        self._start("a").ready()
        self._start("b")
        for fault in self._faults:
            self._left = self._share
            self._inject(fault, self._random.choice(sorted(self._workers)))
            self._send_events(self._left)
            self.injected[fault] += 1
            for name, worker in self._workers.items():
                assert worker.process.exitcode is None, f"{name} ended after {fault}: {worker.log}"
        self._deployment.send(self._events)
        self._deployment.drain(600)

    def _inject(self, fault: str, name: str) -> None:
        victim, state = self._workers[name], self._deployment.folder / name
        self._send_events(self._share // 3)
        time.sleep(self._random.random() * 0.2)
        match fault.split():
            case ["kill"]:
                victim.kill()
            case ["terminate"]:
                assert victim.ready(300).stop() == 0, victim.log
            case ["scale"]:
                return self._scale()
            case ["freeze"]:
                victim.ready(300).signal(signal.SIGSTOP)
                return self._resume(victim)
            case ["delete", "state"]:
                victim.kill()
                shutil.rmtree(state, ignore_errors=True)
            case ["corrupt", "state"]:
                victim.kill()
                for path in state.glob("*/MANIFEST*"):
                    path.write_bytes(self._random.randbytes(200))
            case ["engine" | "send" as part, "error"]:
                planted = (
                    partial(fault_injection.fail_engine, 2)
                    if part == "engine"
                    else partial(fault_injection.fail_send, 20)
                )
                assert self._start_faulty(name, planted).process.exitcode == 1
            case ["kill", "before", step]:
                faulty = self._start_faulty(
                    name, partial(fault_injection.signal_before, step, self._random.randint(1, 3))
                )
                assert faulty.process.exitcode == -signal.SIGKILL, faulty.log
            case ["kill", "during", "swap"]:
                self._workers[name].stop()
                faulty = self._start(name, partial(fault_injection.kill_during_swap)).ready(300)
                store = ModelStore(self._deployment.models)
                version = store.require()
                store.publish(version.weights, version.refresh, keep=2)  # the same, so the oracle's lists hold
                self._send_events(self._left // 2)
                assert faulty.ended() == -signal.SIGKILL, faulty.log
            case ["freeze", "before", step]:
                return self._resume(
                    self._start_faulty(name, partial(fault_injection.signal_before, step, 2, signal.SIGSTOP))
                )
            case _:
                self._broker.stop()
                self._broker.start()
                for name, worker in list(self._workers.items()):  # a worker may give up, as under a supervisor
                    self._send_events(10)
                    if worker.ended(3) is not None:
                        self._start(name)
                return None
        self._start(name)
        return None

    def _scale(self) -> None:
        """From two workers to three, to one, and back."""
        self._start("c").ready(300)
        self._send_events(self._left // 2)
        for name in ("c", "b"):
            assert self._workers.pop(name).ready(300).stop() == 0
        self._send_events(self._left // 2)
        self._workers["a"].ready(300)
        self._start("b")

    def _start_faulty(self, name: str, planted: "partial[None]") -> Service:
        """Replace a worker with one that has a fault planted, and feed it until that goes off."""
        self._workers[name].stop()
        worker = self._start(name, planted)

        def gone_off() -> bool:
            self._send_events(max(self._share // 100, 5))
            status = Path(f"/proc/{worker.process.pid}/stat")
            return worker.process.exitcode is not None or (status.exists() and ") T " in status.read_text())

        wait_for(gone_off, 300, f"{planted} to go off")
        return worker

    def _resume(self, frozen: Service) -> None:
        """Wake a worker only after another has taken all partitions and moved on."""
        other = next(worker for worker in self._workers.values() if worker is not frozen)
        wait_for(lambda: other.metric("partitions") == self._deployment.kafka.partitions, 300, "the takeover")
        self._send_events(self._left // 2)
        self._deployment.drain(300)
        frozen.signal(signal.SIGCONT)

        def returned() -> bool:
            assert frozen.process.exitcode is None, (frozen.process.exitcode, frozen.log)
            return other.metric("partitions") < self._deployment.kafka.partitions

        wait_for(returned, 300, "the return")
        self.fenced += frozen.metric("fenced_total")

    def _send_events(self, count: int) -> None:
        """Send events, with the resends, rubbish and requests to be forgotten of a real topic."""
        events = list(islice(self._events, max(count, 0)))
        self._left -= len(events)
        if not events:  # a planted fault needs batches, even when the log has run out
            events = [Event(f"extra-{n}", Click(time.time_ns() // 10**6, "extra")) for n in range(min(count, 20))]
        leaver = [
            Event(e.user, Click(e.click.time, "", type=FORGET)) for e in events[:1] if self._random.random() < 0.1
        ]
        self._deployment.send_raw([(b"nobody", b"{")], wait=False)
        self._deployment.send([*events, *leaver, *self._random.sample(events, len(events) // 50)])

    def _start(self, name: str, planted: "partial[None] | None" = None) -> Service:
        self._workers[name] = self._deployment.worker(
            "--session-timeout=2s", "--cache-mb=32", state=name, prepare=planted
        )
        return self._workers[name]
