"""Replay's peak memory on a log made of several copies of one, end to end, each with its own users and items."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import polars as pl

from liverecall.events.files.log import Log
from liverecall.events.settings import LogSettings
from liverecall.settings import HOUR


@click.command()
@click.argument("logs", nargs=-1, required=True)
@click.option("--copies", default=10)
def main(logs: tuple[str, ...], copies: int) -> None:
    log = Log(logs, LogSettings())
    end = log.traffic_ends()
    span, columns = end - log.first, ["user_id", "item_id", "timestamp"]
    parts = ([(e.user, e.click.item, e.click.time) for e in events] for events in log.batches(0, end))
    rows = pl.concat(pl.DataFrame(part, columns, orient="row") for part in parts)
    with TemporaryDirectory() as folder:
        for copy in range(copies):
            renamed = rows.with_columns(pl.col("user_id", "item_id") + f"-{copy}", pl.col("timestamp") + copy * span)
            renamed.write_parquet(Path(folder, f"{copy}.parquet"))
        test_from, began = end + (copies - 1) * span - 3 * HOUR, time.monotonic()
        line = [sys.executable, "-m", "liverecall", "replay", folder, f"--test-from={test_from}", f"--out={folder}/out"]
        _, status, usage = os.wait4(subprocess.Popen(line).pid, 0)
    print(f"{rows.height * copies:,} events: {usage.ru_maxrss / 1e6:.2f} GB at most, {time.monotonic() - began:.0f} s")
    raise SystemExit(bool(status))


if __name__ == "__main__":
    main()
