"""Whether one-click visitors can push an item: a replay of a log with some added, each crowd on an unpopular item."""

from collections import Counter
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import polars as pl

from liverecall.cli.process import configure_threads
from liverecall.events.files.log import Log
from liverecall.events.settings import LogSettings
from liverecall.events.times import parse_time
from liverecall.replay.data import EvaluationData
from liverecall.replay.run import Replay
from liverecall.settings import DAY, MINUTE
from liverecall.trainer.fit import no_progress
from liverecall.trainer.learner import TrainingConfig


@click.command(help=__doc__)
@click.argument("path")
@click.option("--at", required=True, help="When the visitors begin to come. They take ten minutes.")
@click.option("--visitors", default="100,500")
@click.option("--days", default=10)
def main(path: str, at: str, visitors: str, days: int) -> None:
    configure_threads(1)
    settings, start, sizes = LogSettings(anonymous=False), parse_time(at), list(map(int, visitors.split(",")))
    clicks = Counter(event.click.item for event in chain.from_iterable(Log([path], settings).batches(0, start)))
    crowds = dict(zip(sorted(clicks, key=clicks.__getitem__), sizes))
    rows = [
        (f"{item}-{n}", item, start + n * 10 * MINUTE // size) for item, size in crowds.items() for n in range(size)
    ]
    with TemporaryDirectory() as folder:
        pl.DataFrame(rows, ["user_id", "item_id", "timestamp"], orient="row").write_csv(
            added := Path(folder, "added.csv")
        )
        data = EvaluationData(Log([path, added], settings), start, start + days * DAY)
    added_users, top_tens, lists = {row[0] for row in rows}, Counter[str](), 0
    best_places = dict.fromkeys(crowds, 1001)
    for _, result in Replay(data, TrainingConfig(), 1000, no_progress).results():
        for recall in result.recalls:
            if recall.user_id not in added_users and recall.event and recall.event.timestamp // DAY == start // DAY:
                top_tens.update(recall.item_ids[:10])
                lists += 1
        for place, item in enumerate(result.recommender.fallback().item_ids if result.recommender else (), 1):
            if item in crowds:
                best_places[item] = min(best_places[item], place)
    for item, size in crowds.items():
        print(f"{size} visitors: in {top_tens[item] / lists:.1%} of that day's {lists:,} top tens;", end=" ")
        print(f"its best place in the fallback list over {days} days is {best_places[item]}")


if __name__ == "__main__":
    main()
