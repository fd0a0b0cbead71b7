"""The engine's CPU per event by the size of its batches, without Kafka, beside the first release's."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import msgspec

from bench.measure import Figures, show_runs
from bench.workload import Workload
from liverecall.events.files.log import Log
from liverecall.events.history_store import user_key
from liverecall.events.settings import LogSettings
from liverecall.events.times import parse_time
from tests.harness import release

_LOOP = Path(__file__).with_name("engine_loop.py")


@click.command(help=__doc__)
@click.argument("logs", nargs=-1, required=True)
@click.option("--models", type=Path, required=True)
@click.option("--release-models", type=Path, required=True, help="A store that the first release trained.")
@click.option("--since", required=True)
@click.option("--user-attribute", default="")
@click.option("--runs", default=3)
def main(logs: tuple[str, ...], models: Path, release_models: Path, since: str, user_attribute: str, runs: int) -> None:
    load = Workload.of(
        Log(logs, LogSettings.model_validate({"user_attribute": user_attribute})), parse_time(since), 40_000
    )
    results = defaultdict[str, list[Figures]](list)
    with TemporaryDirectory() as folder:
        apps = {"liverecall": models, "no blend": models, "release": release_models}
        old, path = release.unpack(Path(folder, "source")), Path(folder, "load")
        for name in list(apps) * runs:
            records = {user_key(user): record for user, record in load.records(name == "release").items()}
            path.write_bytes(msgspec.msgpack.encode((load.events, records)))
            line = [sys.executable, "-P", _LOOP, name, apps[name], path]
            environment = (old if name == "release" else os.environ) | {
                "OMP_NUM_THREADS": "1",
                "OPENBLAS_NUM_THREADS": "1",
            }
            results[name].append(json.loads(subprocess.check_output(line, env=environment)))
    show_runs(results)


if __name__ == "__main__":
    main()
