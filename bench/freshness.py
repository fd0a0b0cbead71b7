"""A real trainer and worker while a log flows: how soon a new item is listed, and whether swaps lose events.

The trainer's periods are the default ones divided by --speed, as is the log's pace.
"""

import json
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from bench.workload import Workload
from liverecall.cli.broker import Broker
from liverecall.cli.live import paced_by
from liverecall.events.event import Click, Event
from liverecall.events.files.log import Log
from liverecall.events.settings import LogSettings
from liverecall.events.times import parse_time
from liverecall.model.store.model_store import ModelStore
from tests.harness.deployment import Deployment


@click.command()
@click.argument("logs", nargs=-1, required=True)
@click.option("--models", type=Path, required=True)
@click.option("--since", required=True)
@click.option("--user-attribute", default="")
@click.option("--events", default=60_000)
@click.option("--speed", default=60)
def main(logs: tuple[str, ...], models: Path, since: str, user_attribute: str, events: int, speed: int) -> None:
    load = Workload.of(
        Log(logs, LogSettings.model_validate({"user_attribute": user_attribute})), parse_time(since), events
    )
    with (
        TemporaryDirectory() as folder,
        Broker(Path(folder, "kafka")) as broker,
        Deployment(
            broker.address, Path(folder), Path(shutil.copytree(models, Path(folder, "models"))), partitions=8
        ) as deployment,
    ):
        load.seed_changelog(deployment)
        trainer = deployment.trainer(f"--refresh-index-every={60 / speed}s", f"--retrain-every={600 / speed}s").ready(
            300
        )
        worker = deployment.worker("--publish=every", "--session-timeout=10s").ready(300)
        launches, sent, next_launch = {}, 0, time.monotonic() + 20
        for due in paced_by(speed, [load.events]):
            if due and time.monotonic() > next_launch:  # a story breaks: 30 readers open an unknown item at once
                item, next_launch = f"story-{len(launches)}", next_launch + 20.37
                due += [Event(f"{item}-{n}", Click(due[-1].click.time, item)) for n in range(30)]
                launches[item] = (time.time(), int(ModelStore(deployment.models).required_pointer().refresh[1:]))
            deployment.send(due, wait=False)
            sent += len(due)
        deployment.send([])
        deployment.drain()
        answered, weights, listed = set(), set(), {}
        for message in deployment.read(deployment.kafka.recalls_topic):
            recall = json.loads(message.value())
            answered.add((recall["event"]["partition"], recall["event"]["offset"]))
            version, refresh = recall["model_version"].split("-r")
            weights.add(version)
            for item in launches.keys() & recall["item_ids"]:
                listed[item] = min(listed.get(item, (1e18, 0)), (message.timestamp()[1] / 1000, int(refresh)))
        print(f"{sent:,} events sent, {len(answered):,} answered, over {len(weights) - 1} swaps of weights")
        print(f"live HR@20 {worker.metric('hits_total') / worker.metric('pairs_total'):.3f}")
        print(f"last round {trainer.metric('trainer_round_seconds'):.1f} s")
        for item, (moment, refresh) in launches.items():
            seen = listed.get(item)
            print(
                item,
                f"listed after {seen[1] - refresh} refreshes, {seen[0] - moment:.1f} s" if seen else "never listed",
            )


if __name__ == "__main__":
    main()
