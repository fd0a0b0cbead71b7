"""What rules and a stock feed cost, on generated catalogues."""

import json
import random
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import msgspec
import psutil

from bench.measure import Figures, show
from bench.synthetic import LAUNCH, SyntheticShop
from liverecall.cli.broker import Broker
from liverecall.cli.process import configure_threads
from liverecall.engine.engine import Engine
from liverecall.engine.settings import EngineSettings
from liverecall.events.history_store import MemoryHistoryStore
from liverecall.events.settings import HistorySettings
from liverecall.model.search.calibration import agreement
from liverecall.model.search.topk import nothing_seen
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.settings import HOUR
from liverecall.topics.cluster import catalogue_topic
from liverecall.topics.reader import Offsets
from tests.harness.deployment import Deployment, wait_for

RULES = {
    "no rule": {},
    **{f"allow {share / 10:g}%": {"allow": f"lot=<{share}"} for share in (500, 200, 10, 1)},
    "cap, 5 values": {"cap": "region=3"},
    "cap, many": {"cap": "brand=2"},
}
models_option = click.option("--models", type=Path, required=True, help="Where the generated models are kept.")


@click.group(help=__doc__)
def main() -> None:
    configure_threads(1)


@main.command()
@models_option
@click.option("--items", default=40_000)
def rules(models: Path, items: int) -> None:
    """The engine's CPU per event in batches of 256, and its agreement with exact search on other users than it was
    calibrated on."""
    version = ModelStore(SyntheticShop.trained(items, models)).require()
    events, results = SyntheticShop(items, seed=1).events(10_240, LAUNCH, HOUR), dict[str, Figures]()
    for name, rule in RULES.items():
        engine = Engine(HistorySettings(), EngineSettings(publish="every"), ListSettings.model_validate(rule))
        engine.model.load(version)
        histories = MemoryHistoryStore()
        for start in range(0, len(events), 256):
            if start == 1024:  # warm
                began = time.process_time()
            result = engine.process(events[start : start + 256], histories.read, lambda users: [""] * len(users))
            histories.write(result.writes, 0)
        seconds = time.process_time() - began
        assert result.recommender
        index, query = result.recommender.index, (result.lists.interests, nothing_seen(len(result.lists.interests)), 50)
        results[name] = {
            "CPU µs per event": seconds / (len(events) - 1024) * 1e6,
            "agreement with exact search, %": 100 * agreement(index.search(*query), index.search_exactly(*query)),
            "index_recall, %": 100 * (index.plan.recall or 0),
        }
    show(results)


@main.command()
@models_option
@click.option("--items", default=1_000_000)
@click.option("--rate", default=1000, help="Changes a second.")
@click.option("--seconds", default=30)
def stock(models: Path, items: int, rate: int, seconds: int) -> None:
    """The CPU of the one worker that also writes the private topic, idle and under the feed."""
    store, chance, figures = SyntheticShop.trained(items, models), random.Random(0), Figures()
    with (
        TemporaryDirectory() as folder,
        Broker(Path(folder, "kafka")) as broker,
        Deployment(broker.address, Path(folder), store) as deployment,
    ):
        began, worker = time.perf_counter(), deployment.worker("--session-timeout=10s").ready(600)
        figures["start, s"], process = time.perf_counter() - began, psutil.Process(worker.process.pid)
        wait_for(lambda: process.cpu_percent(3) < 10, 600, "the catalogue to be written")
        for label, changes in (("idle", 0), (f"{rate:,} changes a second", rate // 100)):
            began, _ = time.perf_counter(), process.cpu_percent()
            for step in range(seconds * 100):
                time.sleep(max(began + step / 100 - time.perf_counter(), 0))
                values = (json.dumps({"available": chance.random() < 0.9}) for _ in range(changes))
                records = [(f"item-{chance.randrange(items)}", value) for value in values]
                deployment.send_raw(records, deployment.kafka.items_topic, wait=False)
            figures[f"% of a core, {label}"] = process.cpu_percent()
        figures["resident MB"] = process.memory_info().rss / 1e6
        time.sleep(3)
        reached = msgspec.msgpack.decode(deployment.newest(catalogue_topic(deployment.kafka))[b"offsets"], type=Offsets)
        assert reached.positions == {0: rate // 100 * 100 * seconds}, "the worker did not keep up"
    show({f"{items:,} items": figures})


if __name__ == "__main__":
    main()
