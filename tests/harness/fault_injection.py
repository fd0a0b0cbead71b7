"""Faults planted inside a real worker process. Each runs in that process before the command starts."""

import inspect
import os
import resource
import signal
from collections.abc import Callable
from itertools import count
from typing import Any

from aiokafka.errors import NotEnoughReplicasAfterAppendError

from liverecall.engine.engine import Engine
from liverecall.engine.session_cache import SessionCache
from liverecall.stream import worker
from liverecall.stream.worker import Worker
from liverecall.topics.producer import FencedProducer

STEPS = ("_send", "_log", "_store", "_advance", "_commit")  # a batch's steps after the engine, in order


def _before(owner: type, method: str, act: Callable[[], None], when: Callable[..., bool]) -> None:
    original = getattr(owner, method)

    def call(*arguments: Any, **options: Any) -> Any:
        if when(*arguments):
            act()
        return original(*arguments, **options)

    async def call_async(*arguments: Any, **options: Any) -> Any:
        return await call(*arguments, **options)

    setattr(owner, method, call_async if inspect.iscoroutinefunction(original) else call)


def signal_before(step: str, batch: int, number: int = signal.SIGKILL) -> None:
    """Signal this process once, just before a step of its `batch`th batch."""
    batches: list[None] = []
    _before(Engine, "process", lambda: batches.append(None), lambda _, events, *rest: bool(events))

    def inject() -> None:
        setattr(inject, "done", True)  # noqa: B010
        os.kill(os.getpid(), number)

    _before(Worker, step, inject, lambda *_: len(batches) >= batch and not hasattr(inject, "done"))


def fail_engine(batch: int) -> None:
    calls = count(1)
    _before(Engine, "process", _raiser(ArithmeticError("planted")), lambda *_: next(calls) == batch)


def fail_send(send: int) -> None:
    calls = count(1)
    _before(FencedProducer, "send_all", _raiser(NotEnoughReplicasAfterAppendError()), lambda *_: next(calls) == send)


def kill_during_swap() -> None:
    """Die with new weights in the compiled tower, and the old index still serving."""
    loads = count(1)  # the first weights are loaded twice
    _before(SessionCache, "clear", _kill, lambda *_: inspect.stack()[2].function == "load" and next(loads) == 3)


def reclaim_every(seconds: float) -> None:
    worker._RECLAIM_EVERY = seconds


def fill_disk(size: int) -> None:
    """No file may grow past this size."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def commit_first(batch: int) -> None:
    """Break the order on purpose, and die where that matters: the oracle must notice."""
    signal_before("_log", batch)
    process = Worker._process

    async def careless(self: Worker, fetched: Any) -> None:
        for source, records in fetched.items():
            self._partitions[source.partition].done[source] = records[-1].offset + 1
        await self._commit()
        await process(self, fetched)

    Worker._process = careless  # type: ignore[method-assign,assignment]


def _kill() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def _raiser(error: Exception) -> Callable[[], None]:
    def act() -> None:
        raise error

    return act
