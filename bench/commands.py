"""Wall time of each command that a user calls, from start to exit, on a small log and on a large one."""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from bench.measure import Figures, show
from liverecall.cli.broker import Broker, free_port
from liverecall.events.files.log import Log
from liverecall.events.settings import LogSettings
from tests.harness.deployment import Deployment, fetch, wait_for

_COMMAND = [sys.executable, "-m", "liverecall"]


def timed(*arguments: object) -> float:
    began = time.perf_counter()
    subprocess.run([*_COMMAND, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def worker_start(deployment: Deployment) -> float:
    """Until it is ready. Unlike the harness's own workers, this one pays for its imports."""
    began, port = time.perf_counter(), free_port()
    flags = [
        f"--models={deployment.models}",
        f"--state={deployment.folder / 'state'}",
        f"--metrics-port={port}",
        *deployment.flags,
    ]
    with subprocess.Popen([*_COMMAND, "worker", *flags]) as worker:
        wait_for(lambda: fetch(port, "/ready"), 600)
        seconds = time.perf_counter() - began
        deployment.drain(1800)
        worker.terminate()
    return seconds


def measure(deployment: Deployment, pattern: str) -> Figures:
    began, log = time.perf_counter(), Log([pattern], LogSettings())
    figures = {"events": log.count, "reading the log, s": time.perf_counter() - began}
    figures["--help, s"] = timed("--help")
    figures["produce, s"] = timed("produce", pattern, *deployment.flags)
    figures["worker's first start, s"] = worker_start(deployment)
    figures["worker's restart, s"] = worker_start(deployment)
    shutil.rmtree(deployment.folder / "state")
    figures["the same without its state, s"] = worker_start(deployment)
    figures["subscribe, s"] = timed("subscribe", "--no-follow", *deployment.flags)
    inspect = ["inspect", next(log.batches())[0].user, "--models", deployment.models, *deployment.flags]
    figures["inspect, s"] = timed(*inspect)
    figures["inspect --state, s"] = timed(*inspect, "--state", deployment.folder / "state")
    figures["models list, s"] = timed("models", "list", "--models", deployment.models)
    return figures


@click.command(help=__doc__)
@click.argument("logs", nargs=-1, required=True)
@click.option("--models", type=Path, required=True)
def main(logs: tuple[str, ...], models: Path) -> None:
    results = {}
    with TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        for number, pattern in enumerate(logs):
            with Deployment(broker.address, Path(folder, str(number)), models, partitions=8) as deployment:
                results[Path(pattern).name[-17:]] = measure(deployment, pattern)
    show(results)


if __name__ == "__main__":
    main()
