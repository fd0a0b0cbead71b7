"""A worker's memory while a whole log passes through it, and what it ends up storing for each user."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psutil

from liverecall.cli.broker import Broker
from liverecall.events.files.log import Log
from liverecall.events.settings import LogSettings
from tests.harness.deployment import Deployment


@click.command()
@click.argument("logs", nargs=-1, required=True)
@click.option("--models", type=Path, required=True)
@click.option("--user-attribute", default="")
@click.option("--flag", "flags", multiple=True, help="For the worker.")
def main(logs: tuple[str, ...], models: Path, user_attribute: str, flags: tuple[str, ...]) -> None:
    log = Log(logs, LogSettings.model_validate({"user_attribute": user_attribute}))
    with (
        TemporaryDirectory() as folder,
        Broker(Path(folder, "kafka")) as broker,
        Deployment(broker.address, Path(folder), models, partitions=8) as deployment,
    ):
        worker, sent, tenths = deployment.worker("--session-timeout=10s", *flags).ready(300), 0, 1
        for events in log.batches():
            deployment.send_backlog(events)
            sent += len(events)
            if sent * 10 >= tenths * log.count:
                deployment.drain(900)
                tenths += 1
                print(f"{sent:>10,} events: {psutil.Process(worker.process.pid).memory_info().rss / 1e6:,.0f} MB")
        print(f"{worker.metric('events_total'):,.0f} events accounted for")
        assert worker.stop() == 0
        sizes = [len(record) for record in deployment.records().values()]
        logged = sum(
            len(message.key()) + len(message.value() or b"") for message in deployment.read(deployment.changelog)
        )
        disk = sum(path.stat().st_size for path in Path(folder, "state").rglob("*.sst"))
    print(f"{logged / sent:.0f} B of changelog for each event")
    print(f"{len(sizes):,} users: {sum(sizes) / len(sizes):.0f} B a record, {disk / len(sizes):.0f} B each on disk")


if __name__ == "__main__":
    main()
