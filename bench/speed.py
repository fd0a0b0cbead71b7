"""The worker beside an app that only echoes, its peers and the first release: the same clicks, and a list for each.

The apps are liverecall, echo, quix, plain_faust, and with --release-models also release. liverecall+rules gets --rule.
"""

import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import msgspec
import psutil

from bench.measure import Figures, Run, show_runs
from bench.workload import Swapper, Workload
from liverecall.cli.broker import Broker
from liverecall.events.files.log import Log
from liverecall.events.settings import LogSettings
from liverecall.events.times import parse_time
from tests.harness import release
from tests.harness.deployment import Deployment, Service
from tests.harness.oracle import alike

_FLAGS = ("--publish=every", "--session-timeout=10s")
_COMPARED = 2000  # lists
_PEERS = ("quix", "plain_faust")


@contextmanager
def started(
    name: str, deployment: Deployment, load: Workload, flags: tuple[str, ...]
) -> Iterator[psutil.Process | Service]:
    deployment.create(deployment.kafka.clicks_topic, deployment.kafka.recalls_topic)
    if name == "release" or name.startswith("liverecall"):
        load.seed_changelog(deployment, first_format=name == "release")
        prepare = partial(release.become, release.unpack(deployment.folder / "source")) if name == "release" else None
        yield deployment.worker(*_FLAGS, *flags, prepare=prepare).ready(600)
        return
    paths = {
        "models": deployment.models,
        "state": deployment.folder / "state",
        "earlier": deployment.folder / "earlier",
    }
    paths["earlier"].write_bytes(msgspec.msgpack.encode(load.records()))
    environment = os.environ | {
        "PEER": json.dumps(deployment.settings | paths, default=str),
        "OPENBLAS_NUM_THREADS": "1",
    }
    with subprocess.Popen([sys.executable, "-m", f"bench.peers.{name}"], env=environment) as peer:
        try:
            yield psutil.Process(peer.pid)
        finally:
            peer.kill()


def measure(name: str, run: Run, events: int, tests: list[str], swapper: Swapper | None) -> Figures:
    worker = name.startswith("liverecall")
    logged = run.changelog_bytes() if worker and "changelog" in tests else 0
    if "live" in tests:
        run.latency("200/s", 200, 15)
    if logged:
        run.figures["changelog bytes per click, 200/s"] = (run.changelog_bytes() - logged) / 3000
    run.cost("backlog", events)
    if "busy" in tests and name != "plain_faust":
        run.latency("1,000/s", 1000, 5)
        run.latency("5,000/s", 5000, 5)
    if "highest" in tests and name not in ("echo", "release"):
        run.highest_rate()
    if "quiet" in tests:
        run.latency("20/s", 20, 15)
    if "swaps" in tests and worker and swapper:
        run.swaps(swapper, 200, count=8)
    return run.finish()


@click.command(help=__doc__)
@click.argument("logs", nargs=-1, required=True)
@click.option("--models", type=Path, required=True)
@click.option("--release-models", type=Path, help="A store that the first release trained.")
@click.option("--since", required=True, help="Where the load begins in the log.")
@click.option("--user-attribute", default="")
@click.option("--events", default=40_000, help="Events in the backlog.")
@click.option("--apps", default="liverecall,echo,quix")
@click.option("--rule", multiple=True)
@click.option(
    "--tests", default="live,changelog,busy,highest", help="Beside the backlog. There are also quiet and swaps."
)
@click.option("--runs", default=3)
def main(
    logs: tuple[str, ...],
    models: Path,
    release_models: Path | None,
    since: str,
    user_attribute: str,
    events: int,
    apps: str,
    rule: tuple[str, ...],
    tests: str,
    runs: int,
) -> None:
    log = Log(logs, LogSettings.model_validate({"user_attribute": user_attribute}))
    load = Workload.of(log, parse_time(since), events + 180_000 * ("highest" in tests) + 50_000)
    results, lists = defaultdict[str, list[Figures]](list), {}
    with TemporaryDirectory() as temporary, Broker(Path(temporary, "kafka")) as broker:
        warm_up(broker.address, Path(temporary, "warm"), load)
        for name in [*apps.split(","), *["release"] * bool(release_models)] * runs:
            folder = Path(temporary, name)
            swapper = None if name == "release" else Swapper(models, folder / "models")
            with (
                Deployment(broker.address, folder, None if swapper else release_models, partitions=8) as deployment,
                started(name, deployment, load, rule if "+rules" in name else ()) as app,
            ):
                run = Run(deployment, [app], load.events)
                lists[name] = run.lists(_COMPARED)
                if name in _PEERS and "liverecall" in lists:
                    equal = sum(alike(mine, lists["liverecall"][click_]) for click_, mine in lists[name].items())
                    if equal < 0.995 * _COMPARED:
                        raise click.ClickException(f"only {equal} of {name}'s {_COMPARED} lists equal the worker's")
                    run.figures["lists equal to the worker's, %"] = 100 * equal / _COMPARED
                results[name].append(measure(name, run, events, tests.split(","), swapper))
            shutil.rmtree(folder)
    show_runs(results)


def warm_up(broker: str, folder: Path, load: Workload) -> None:
    """A broker is slow until Java has compiled it, which would count against the first app."""
    with Deployment(broker, folder, partitions=8) as deployment, started("echo", deployment, load, ()) as app:
        run = Run(deployment, [app], load.events)
        run.latency("", 1000, 4)
        run.finish()


if __name__ == "__main__":
    main()
