"""CPU seconds on one thread until a test HR@10, for `liverecall evaluate` and for RecTools' SASRec.

Arguments after `--` go to `evaluate`. SASRec is tested after every second pass, and credited with its best result.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import polars as pl

from liverecall.events.files.log import Log
from liverecall.events.history import HistoryPolicy
from liverecall.events.settings import HistorySettings, LogSettings
from liverecall.replay.leave_one_out import user_events


@click.command(help=__doc__)
@click.argument("log")
@click.argument("arguments", nargs=-1)
@click.option("--rectools", required=True, help="The python of an environment with rectools[torch].")
@click.option("--length", default=200, help="How many of each user's last clicks SASRec reads.")
@click.option("--goal", default=0.3)
@click.option("--patience", default=3.0, help="How many times as long SASRec may take.")
def main(log: str, arguments: tuple[str, ...], rectools: str, length: int, goal: float, patience: float) -> None:
    # Left alone, glibc returns SASRec's large tensors to the system at each step, which costs it a third of its time.
    os.environ |= {"OMP_NUM_THREADS": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    with TemporaryDirectory() as folder:
        line = [sys.executable, "-m", "liverecall", "evaluate", log, *arguments, "--no-blend", f"--out={folder}"]
        subprocess.run(line, check=True, stdout=sys.stderr)
        ours = json.loads(Path(folder, "metrics.json").read_text())["hybrid"]
        users = user_events(Log([log], LogSettings()), HistoryPolicy(HistorySettings()), min_events=5)
        rows = [(event.user, event.click.item) for mine in users.values() for event in mine]
        pl.DataFrame(rows, ["user_id", "item_id"], orient="row").write_csv(split := Path(folder, "clicks.csv"))
        peer = [rectools, "-I", Path(__file__).parent / "peers" / "sasrec.py", split, str(length)]
        theirs = json.loads(subprocess.check_output([*peer, str(goal), str(patience * ours["train_cpu_seconds"])]))
    for name, figures in (("hybrid", ours), ("SASRec", theirs)):
        print(f"{name}: HR@10 {figures['hr@10']:.3f} after {figures['train_cpu_seconds']:.0f} CPU seconds")


if __name__ == "__main__":
    main()
