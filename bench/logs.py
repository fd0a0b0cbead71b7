"""Replay every public log with default settings, on its validation days or on its test, and print one table.

DATA holds the logs under the names below. Arguments after `--` go to every run. A finished run is not repeated.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click

_GLOBO = "--user-attribute=click_region,click_deviceGroup,click_referrer_type,click_os,click_environment"
_PAPERS = ("--exclude-seen=none", "--frozen")


class Benchmark(NamedTuple):
    log: str
    days: tuple[str, ...]  # when validation begins, when the test does, and when that ends if the log does not
    flags: tuple[str, ...] = ()


LOGS = {
    "globo": Benchmark(
        "globo/clicks", ("2017-10-10", "2017-10-11", "2017-10-12"), ("--items=globo/articles.csv", _GLOBO)
    ),
    "diginetica": Benchmark(
        "diginetica/clicks.csv.gz", ("2016-05-19", "2016-05-26"), ("--items=diginetica/items.csv.gz", *_PAPERS)
    ),
    "diginetica-ids": Benchmark("diginetica/clicks.csv.gz", ("2016-05-19", "2016-05-26"), _PAPERS),
    "yoochoose": Benchmark("yoochoose/clicks.csv.gz", ("2014-09-28", "2014-09-29"), _PAPERS),
    "online-retail": Benchmark("online-retail/online-retail.csv.gz", ("2011-11-12", "2011-11-26"), ("--no-anonymous",)),
    "rees46": Benchmark("rees46/events.csv.gz", ("2021-02-08", "2021-02-18"), ("--item-attribute=price",)),
    "deskdrop": Benchmark("deskdrop/events.csv.gz", ("2016-09-01", "2016-12-01")),
}


def replay(benchmark: Benchmark, data: Path, out: Path, test: bool, arguments: tuple[str, ...]) -> None:
    if (out / "metrics.json").exists():
        return
    out.mkdir(parents=True, exist_ok=True)
    window = [f"--test-{end}={day}" for end, day in zip(("from", "until"), benchmark.days[test:])]
    line = [sys.executable, "-m", "liverecall", "replay", benchmark.log, *benchmark.flags, *window, *arguments]
    with (out / "log.txt").open("w") as log:
        process = subprocess.Popen([*line, f"--out={out.resolve()}"], cwd=data, stdout=log, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"replay failed: see {log.name}")
    (out / "cpu_seconds").write_text(f"{usage.ru_utime + usage.ru_stime:.0f}")


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("arguments", nargs=-1)
@click.option("--out", type=Path, required=True)
@click.option("--logs", default=",".join(LOGS))
@click.option("--test", is_flag=True, help="Score the test days. Never tune on these.")
@click.option("--jobs", default=1)
def main(data: Path, arguments: tuple[str, ...], out: Path, logs: str, test: bool, jobs: int) -> None:
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda name: replay(LOGS[name], data, out / name, test, arguments), logs.split(",")))
    for place, name in enumerate(logs.split(",")):
        results = json.loads((out / name / "metrics.json").read_text())
        served, second = next(iter(results.values())), "mrr@20" if "--frozen" in LOGS[name].flags else "ndcg@20"
        if not place:
            print(f"| log | cases | {' | '.join(results)} | lead in HR@20 | CPU s |\n{'|---' * (len(results) + 4)}|")
        cells = [f"{mine['hr@20']:.3f} / {mine[second]:.3f}" for mine in results.values()]
        seconds = (out / name / "cpu_seconds").read_text()
        lead = "{mean:+.3f} ± {error:.3f}".format(**served["against"]["hr@20"])
        print(f"| {name} | {served['pairs']:,} | {' | '.join(cells)} | {lead} | {seconds} |")


if __name__ == "__main__":
    main()
