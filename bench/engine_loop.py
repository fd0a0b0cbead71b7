"""One run of bench/engine.py, under this code or the first release's."""

import gc
import json
import sys
import time
from pathlib import Path

import msgspec
import torch

from liverecall.events.event import Event
from liverecall.events.settings import HistorySettings
from liverecall.model.settings import ListSettings

_EVENTS = {1: 3000, 4: 4000, 32: 9600, 256: 15_360}  # by batch size
_WARM_UP = 4000


def engine_of(name: str, models: Path):
    if name == "release":
        from liverecall.model.index import Index
        from liverecall.model.shelf import Shelf
        from liverecall.model.store import ModelStore
        from liverecall.stream.engine import Engine, Served
        from liverecall.stream.settings import EngineSettings

        engine, version = Engine(HistorySettings(), EngineSettings(publish="every"), 50), ModelStore(models).require()
        engine.switch(Served(version.name, Index(version.weights, version.refresh, Shelf(ListSettings()))))
        return engine
    from liverecall.engine.engine import Engine
    from liverecall.engine.settings import EngineSettings
    from liverecall.model.store.model_store import ModelStore

    engine = Engine(HistorySettings(), EngineSettings(publish="every"), ListSettings(blend=name == "liverecall"))
    engine.model.load(ModelStore(models).require())
    return engine


def main(name: str, models: str, load: str) -> None:
    events, records = msgspec.msgpack.decode(Path(load).read_bytes(), type=tuple[list[Event], dict[bytes, bytes]])
    engine, done, figures = engine_of(name, Path(models)), 0, {}
    torch.set_flush_denormal(True)
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)

    def read(keys):
        return list(map(records.get, keys))

    for size, count in ((100, _WARM_UP), *_EVENTS.items()):
        began = time.process_time()
        for start in range(done, done := done + count, size):
            batch = events[start : start + size]
            records |= engine.process(batch, read, lambda users: [""] * len(users)).writes
        if size in _EVENTS:
            figures[f"CPU µs per event, batches of {size}"] = (time.process_time() - began) / count * 1e6
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
