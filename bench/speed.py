"""The worker beside plain Faust and Quix Streams: the same clicks, weights and index, one list per event."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psutil

from bench.measure import Run, show
from bench.workload import Swapper, Workload
from liverecall.cli.broker import Broker
from liverecall.events.files.log import Log
from liverecall.events.settings import LogSettings
from liverecall.events.times import parse_time
from liverecall.model.store.model_store import ModelStore
from liverecall.model.vocabulary import USER
from tests.harness.deployment import Deployment, Service

_IDLE_RATE = 20


@contextmanager
def started(
    name: str, deployment: Deployment, load: Workload, flags: tuple[str, ...]
) -> Iterator[psutil.Process | Service]:
    deployment.create(deployment.kafka.clicks_topic, deployment.kafka.recalls_topic)
    if name.startswith("liverecall"):
        load.seed_changelog(deployment)
        yield deployment.worker("--publish=every", "--session-timeout=10s", *flags).ready(600)
        return
    tokens = ModelStore(deployment.models).require().weights.network.vocabularies.find_tokens
    earlier = {}
    for user, history in load.earlier.items():
        clicks = [[c.time, c.item, c.session, tokens(USER, c.profile)] for c in history.clicks]
        earlier[user] = {"long": clicks[: history.start], "session": clicks[history.start :]}
    (deployment.folder / "earlier.json").write_text(json.dumps(earlier))
    paths = {
        "models": deployment.models,
        "state": deployment.folder / "state",
        "earlier": deployment.folder / "earlier.json",
    }
    environment = os.environ | {"PEER": json.dumps(deployment.settings | paths, default=str)}
    with subprocess.Popen([sys.executable, "-m", f"bench.peers.{name}"], env=environment) as peer:
        try:
            yield psutil.Process(peer.pid)
        finally:
            peer.kill()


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
                Deployment(broker.address, folder, partitions=8) as deployment,
                started(name, deployment, load, rule if "+rules" in name else ()) as app,
            ):
                run = Run(deployment, [app], load.events)
                run.cost("backlog", events)
                run.cost("with swaps", events, swapper)
                if latency:
                    run.latency(f"{rate}/s", rate, 30)
                if latency and isinstance(app, Service):
                    run.swaps(swapper, rate)
                    run.latency(f"{_IDLE_RATE}/s", _IDLE_RATE, 30)
                    for part in (4, 2):
                        run.latency(f"1/{part} of the top rate", run.figures["events per second, backlog"] / part, 10)
                results[name] = run.finish()
    show(results)


if __name__ == "__main__":
    main()
