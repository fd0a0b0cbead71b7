"""How a worker's cost per event changes with the catalogue, the stored users, the session and a second worker."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from bench.measure import Figures, Run, show
from bench.recall import agreement_with_exact_search
from bench.synthetic import LAUNCH, SyntheticShop
from bench.workload import Workload
from liverecall.cli.broker import Broker
from liverecall.cli.process import configure_threads
from liverecall.events.event import Click, Event
from liverecall.events.files.log import Log
from liverecall.events.settings import LogSettings
from liverecall.events.times import parse_time
from liverecall.settings import HOUR, SECOND
from tests.harness.deployment import Deployment, wait_for

_EVENTS = 100_000
_AT_ONCE = 2000  # sessions under way, in the made-up loads


@dataclass
class Bench:
    broker: str
    folder: Path

    def measure(
        self,
        models: Path,
        load: Workload,
        users: int = 0,
        workers: int = 1,
        partitions: int = 8,
        standbys: int = 1,
    ) -> Figures:
        with Deployment(self.broker, self.folder / "deployment", models, partitions=partitions) as deployment:
            deployment.create(deployment.kafka.clicks_topic, deployment.kafka.recalls_topic)
            load.seed_changelog(deployment, users)
            began, flags = time.perf_counter(), ("--publish=every", "--session-timeout=10s", f"--standbys={standbys}")
            services = [deployment.worker(*flags, state=f"state-{n}") for n in range(workers)]
            wait_for(lambda: all(one.metric("partitions") == partitions / workers for one in services), 1800)
            figures = {"start and restore, s": time.perf_counter() - began}
            run = Run(deployment, services, load.events)
            run.cost("backlog", len(load.events))
            figures |= run.finish() | {"state MB": services[0].metric("state_bytes") / 1e6}
            lists = [service.metric("lists_total") for service in services]
            figures["the busiest worker's share, %"] = 100 * max(lists) / sum(lists)
            figures["agreement with exact search, %"] = 100 * agreement_with_exact_search(deployment, load)
        shutil.rmtree(deployment.folder)
        return figures


@contextmanager
def local_broker() -> Iterator[Bench]:
    configure_threads(threads=1)
    with TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        yield Bench(broker.address, Path(folder))


def sessions_of(length: int, clicks: list[Click]) -> Workload:
    """The log's clicks dealt out to new users, `length` each."""
    events = []
    for place, held in enumerate(clicks):
        turn, seat = divmod(place, _AT_ONCE)
        moment = clicks[0].time + turn * SECOND
        events.append(Event(f"{turn // length}-{seat}", Click(moment, held.item, profile=held.profile)))
    return Workload(events)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--models", type=Path, required=True, help="Where the generated catalogues' models are kept.")
@click.option("--sizes", default="35000,1000000")
def items(models: Path, sizes: str) -> None:
    """On generated catalogues."""
    results = {}
    with local_broker() as runs_on:
        for size in map(int, sizes.split(",")):
            store = SyntheticShop.trained(size, models)
            load = Workload((shop := SyntheticShop(size, seed=1)).events(_EVENTS, LAUNCH, HOUR))
            figures = runs_on.measure(store, load)
            results[f"{size:,} items"] = figures | shop.time_trainer(shutil.copytree(store, runs_on.folder / str(size)))
    show(results)


@main.command()
@click.argument("logs", nargs=-1, required=True)
@click.option("--models", type=Path, required=True)
@click.option("--since", required=True, help="Where the load begins in the log.")
@click.option("--user-attribute", default="")
@click.option("--cases", default="300k-users,5M-users,two-workers,no-standby,3-clicks,50-clicks")
def users(logs: tuple[str, ...], models: Path, since: str, user_attribute: str, cases: str) -> None:
    """On a real log."""
    log = Log(logs, LogSettings.model_validate({"user_attribute": user_attribute}))
    load = Workload.of(log, parse_time(since), _EVENTS)
    clicks = [event.click for event in load.events]
    with local_broker() as runs_on:
        runs = {
            "300k-users": lambda: runs_on.measure(models, load, users=300_000),
            "5M-users": lambda: runs_on.measure(models, load, users=5_000_000),
            "two-workers": lambda: runs_on.measure(models, load, users=300_000, workers=2),
            "no-standby": lambda: runs_on.measure(models, load, users=300_000, workers=2, standbys=0),
            # With more partitions, a batch would hold many clicks of each user, and long sessions would look cheap.
            "3-clicks": lambda: runs_on.measure(models, sessions_of(3, clicks), partitions=1),
            "50-clicks": lambda: runs_on.measure(models, sessions_of(50, clicks), partitions=1),
        }
        show({case: runs[case]() for case in cases.split(",")})


if __name__ == "__main__":
    main()
