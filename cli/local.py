"""Commands that run the system on this machine: demo and broker."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

import click

from liverecall.cli import process
from liverecall.cli.offline import FOLDER, read_described, read_log
from liverecall.cli.options import Chosen, GroupedCommand, option, settings
from liverecall.errors import BrokerError
from liverecall.events.settings import LogSettings


def _unwind_on_signals() -> None:
    """So that the processes started here are stopped too."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=9092, show_default=True, help="The port on loopback.")
@option("--dir", "folder", type=FOLDER, required=True, help="Where the broker keeps its data.")
def broker(port: int, folder: Path) -> None:
    """Run a single-node Apache Kafka on loopback."""
    from liverecall.cli.broker import KAFKA, Broker

    _unwind_on_signals()
    with suppress(KeyboardInterrupt), Broker(folder, port) as running:
        click.echo(f"Apache Kafka {KAFKA} is listening on {running.address}")
        assert running.process
        raise BrokerError(f"Kafka ended with status {running.process.wait()}: see {folder / 'kafka.log'}")


@click.command(cls=GroupedCommand)
@click.argument("logs", nargs=-1, metavar="[LOG...]")
@settings(LogSettings)
def demo(chosen: Chosen, logs: tuple[str, ...]) -> None:
    """Show the whole system live, on a generated shop or on your LOG."""
    _unwind_on_signals()
    process.configure_threads(process.training_threads())
    from liverecall.cli import demo, shop

    demo.run(
        demo.scenario_of(read_log(chosen, logs), *read_described(chosen)) if logs else demo.shop_scenario(shop.Shop())
    )
