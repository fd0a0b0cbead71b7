"""The long fault run: seeded faults while a log flows, and then the oracle."""

import random
import shutil
import time
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from liverecall.cli.broker import Broker
from liverecall.cli.process import configure_threads
from liverecall.events.files.log import Log
from liverecall.events.settings import LogSettings
from tests.harness.deployment import Deployment
from tests.harness.fault_run import BROKER_RESTART, FAULTS, FaultRun
from tests.harness.oracle import differences


@click.command()
@click.argument("logs", nargs=-1, required=True)
@click.option("--models", type=Path, required=True)
@click.option("--events", default=1_000_000)
@click.option("--faults", default=200)
@click.option("--seed", default=0)
def main(logs: tuple[str, ...], models: Path, events: int, faults: int, seed: int) -> None:
    configure_threads(threads=1)  # for the oracle
    flow = list(islice(chain.from_iterable(Log(logs, LogSettings()).batches()), events))
    plan = [FAULTS[n % len(FAULTS)] if n % 50 != 25 else BROKER_RESTART for n in range(faults)]
    random.Random(seed).shuffle(plan)
    began = time.monotonic()
    with TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        with Deployment(
            broker.address, Path(folder), shutil.copytree(models, Path(folder, "models")), partitions=4
        ) as deployment:
            (run := FaultRun(deployment, broker, flow, plan, seed)).run()
        wrong = differences(deployment)
    print(
        f"{len(flow):,} events, {run.injected.total()} faults in {time.monotonic() - began:.0f} s: {dict(run.injected)}"
    )
    print(f"{run.fenced:.0f} stale writes refused; {len(wrong)} differences from the oracle {wrong[:10]}")
    raise SystemExit(bool(wrong))


if __name__ == "__main__":
    main()
