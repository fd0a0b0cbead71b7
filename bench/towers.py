"""Tables of towers alone, and of their ablations: one `liverecall` run for each row, then the figures side by side.

Arguments after `--` go to every run. A row whose folder already holds figures is not run again.
"""

import json
import subprocess
import sys
from pathlib import Path

import click

from liverecall.model.towers import TOWERS

ROWS = {name: [f"--tower={name}"] for name in TOWERS} | {
    "lsmnet-l": ["--tower=lsmnet", "--no-long-term"],
    "lsmnet-g": ["--tower=lsmnet", "--no-graph"],
    "no-long-term": ["--no-long-term"],
    "one-interest": ["--interests=1"],
    "frozen-popularity": ["--refresh-index-every=10m"],
    "no-retraining": ["--min-examples=1000000000"],
}
COLUMNS = {
    "evaluate": [f"{metric}@{cutoff}" for metric in ("hr", "ndcg") for cutoff in (10, 50, 100)],
    "replay": ["hr@20", "ndcg@20"],
}
COSTS = {"evaluate": ["train_cpu_seconds", "step_microseconds"], "replay": ["serve_microseconds"]}


@click.command()
@click.argument("command", type=click.BaselineParams(list(COLUMNS)))
@click.argument("arguments", nargs=-1)
@click.option("--rows", default=",".join([*TOWERS, "lsmnet-l", "lsmnet-g"]))
@click.option("--out", type=Path, required=True)
def main(command: str, arguments: tuple[str, ...], rows: str, out: Path) -> None:
    table = {}
    for row in rows.split(","):
        if not (path := out / row / "metrics.json").exists():
            line = [
                sys.executable,
                "-m",
                "liverecall",
                command,
                *arguments,
                *ROWS[row],
                "--no-blend",
                f"--out={path.parent}",
            ]
            subprocess.run(line, check=True, stdout=sys.stderr)
        (_, table[row]), *baselines = json.loads(path.read_text()).items()
    header = ["", *map(str.upper, COLUMNS[command]), f"± on {COLUMNS[command][0].upper()}", *COSTS[command]]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row, figures in (*table.items(), *baselines):
        cells = [f"{figures[column]:.3f}" for column in COLUMNS[command]]
        cells.append(f"{figures['interval'][COLUMNS[command][0]]:.3f}")
        cells += [f"{figures[cost]:.0f}" if cost in figures else "" for cost in COSTS[command]]
        print(f"| {row} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
