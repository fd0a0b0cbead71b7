"""Commands that talk to Kafka: worker, trainer, produce, subscribe and migrate."""

import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from liverecall.cli import process, terminal
from liverecall.cli.offline import (
    FOLDER,
    LEARNING,
    models_option,
    read_described,
    read_log,
    time_option,
    training_config,
)
from liverecall.cli.options import Chosen, GroupedCommand, option, settings
from liverecall.engine.settings import EngineSettings
from liverecall.errors import SettingsError
from liverecall.events.settings import EventSettings, HistorySettings, LogSettings
from liverecall.model.settings import ListSettings
from liverecall.settings import MonitoringSettings, counted
from liverecall.stream.settings import WorkerSettings
from liverecall.topics.settings import KafkaSettings

if TYPE_CHECKING:
    from liverecall.events.event import Event

_SERVICE = (KafkaSettings, EventSettings, MonitoringSettings)


@click.command(cls=GroupedCommand)
@models_option
@option("--state", type=FOLDER, required=True, help="This worker's own folder for RocksDB.")
@settings(ListSettings, EngineSettings, WorkerSettings, HistorySettings, *_SERVICE)
def worker(chosen: Chosen, models: Path, state: Path) -> None:
    """Turn clicks into lists."""
    terminal.start_logging(chosen(MonitoringSettings).log_format)
    signal.signal(signal.SIGTERM, lambda *_: process.exit_now(0))  # until there is something to drain
    process.configure_threads(chosen(WorkerSettings).threads)
    import asyncio

    from liverecall.stream.faust_app import serve
    from liverecall.stream.metrics import WorkerMetrics
    from liverecall.stream.worker import Setup, Worker

    metrics = WorkerMetrics()
    metrics.serve(chosen(MonitoringSettings))
    parts = (chosen(WorkerSettings), chosen(HistorySettings), chosen(EventSettings), chosen(EngineSettings))
    setup = Setup(models, state, chosen(KafkaSettings), *parts, chosen(ListSettings))
    sys.setswitchinterval(0.0005)  # a batch never waits long for the thread that loads a version
    asyncio.new_event_loop().run_until_complete(serve(Worker(setup, metrics)))


@click.command(cls=GroupedCommand)
@models_option
@settings(*reversed(LEARNING), ListSettings, *_SERVICE, without=["epochs"])
def trainer(chosen: Chosen, models: Path) -> None:
    """Keep the weights and the item index fresh."""
    terminal.start_logging(chosen(MonitoringSettings).log_format)
    signal.signal(signal.SIGTERM, lambda *_: process.exit_now(0))
    process.configure_threads(process.training_threads())
    from liverecall.model.store.model_store import ModelStore
    from liverecall.trainer.service import Trainer, TrainerMetrics

    metrics = TrainerMetrics()
    metrics.serve(chosen(MonitoringSettings))
    parts = (chosen(KafkaSettings), chosen(EventSettings), chosen(ListSettings))
    service = Trainer(ModelStore(models), training_config(chosen), *parts, metrics)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: service.stopping.set() if metrics.ready else process.exit_now(0))
    service.run()


@click.command(cls=GroupedCommand)
@click.argument("logs", nargs=-1, metavar="[LOG...]")
@option(
    "--speed",
    type=click.FloatRange(0, min_open=True),
    help="Keep the log's pace, this many times faster.  [default: as fast as possible]",
)
@option("--since", help="Send only events from this time on.")
@option("--until", help="Send only events before this time.")
@settings(LogSettings, KafkaSettings)
def produce(chosen: Chosen, logs: tuple[str, ...], speed: float | None, since: str | None, until: str | None) -> None:
    """Send log files to the clicks topic, and --items and --users to theirs."""
    from liverecall.events.wire import encode_description, encode_event
    from liverecall.topics.bulk import send_all

    kafka, files = chosen(KafkaSettings), chosen(LogSettings)
    if not (logs or files.items or files.users):
        raise SettingsError("nothing to send: give a LOG, --items or --users")
    log = read_log(chosen, logs) if logs else None
    for topic, described in zip((kafka.items_topic, kafka.users_topic), read_described(chosen)):
        if sent := [(name.encode(), encode_description(update)) for name, update in described.updates()]:
            click.echo(f"Sent {counted(send_all(kafka, topic, [sent]), 'record')} to {topic}")
    if log:
        batches = log.batches(time_option("--since", since, 0), time_option("--until", until, log.last + 1))
        paced = paced_by(speed, batches) if speed else batches
        messages = ([(event.user.encode(), encode_event(event)) for event in events] for events in paced)
        click.echo(f"Sent {counted(send_all(kafka, kafka.clicks_topic, messages), 'event')} to {kafka.clicks_topic}")


def paced_by(speed: float, batches: Iterable[list["Event"]]) -> Iterator[list["Event"]]:
    """Each event when it is due, together with any others that are."""
    origin = None
    for batch in batches:
        due: list[Event] = []
        for event in batch:
            origin = origin or time.monotonic() - event.click.time / 1000 / speed
            moment = origin + event.click.time / 1000 / speed
            if moment > time.monotonic():
                yield due
                due = []
                time.sleep(max(moment - time.monotonic(), 0))
            due.append(event)
        yield due


@click.command(cls=GroupedCommand)
@option("--user", help="Only this user's lists.")
@option(
    "--from-start/--from-now",
    default=True,
    help="Begin with the lists that the topic already holds.  [default: from-start]",
)
@option("--follow/--no-follow", default=True, help="Wait for more lists.  [default: follow]")
@settings(KafkaSettings)
def subscribe(chosen: Chosen, user: str | None, from_start: bool, follow: bool) -> None:
    """Print lists as JSON lines."""
    from liverecall.events.times import now_ms
    from liverecall.events.wire import Recall, encode
    from liverecall.topics import cluster
    from liverecall.topics.reader import TopicReader

    kafka, key = chosen(KafkaSettings), user.encode() if user else None
    topic = cluster.ensure_topics(kafka, [kafka.recalls_topic])[kafka.recalls_topic]
    with (
        cluster.kafka_errors(kafka),
        closing(TopicReader(kafka, topic, since=0 if from_start else now_ms(), key=key)) as lists,
        suppress(KeyboardInterrupt),
    ):
        while follow or not lists.caught_up:
            for record in lists.poll(0.2):  # a tombstone shows as an empty list
                line = record.value or encode(Recall(record.key.decode(errors="replace"), [], [], [], "", None))
                sys.stdout.buffer.write(line + b"\n")
            sys.stdout.flush()


@click.command(cls=GroupedCommand)
@option("--from-app-id", required=True, help="The app id to copy from. Stop its workers first.")
@settings(KafkaSettings, HistorySettings)
def migrate(chosen: Chosen, from_app_id: str) -> None:
    """Carry users' histories and the catalogue over to a new --app-id."""
    from liverecall.topics.migration import migrate

    new = chosen(KafkaSettings)
    count = migrate(chosen(KafkaSettings, app_id=from_app_id), new, chosen(HistorySettings).window)
    click.echo(f"Copied {counted(count, 'record')} from {from_app_id} to {new.app_id}")
