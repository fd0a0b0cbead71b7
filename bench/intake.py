"""Whether a real trainer on one core keeps up with a rate of clicks, which are a log's, sent as happening now.

Its periods and the examples of a round are the default ones divided by --speed, so that a short run has several rounds.
"""

import shutil
import time
from itertools import chain, count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psutil
from msgspec import json

from bench.measure import Figures, show
from liverecall.cli.broker import Broker
from liverecall.events.files.log import Log
from liverecall.events.settings import LogSettings
from liverecall.events.wire import encode_event
from liverecall.trainer.settings import ScheduleSettings
from tests.harness.deployment import Deployment

_DISTINCT = 1_000_000  # events, which then come again from new users


def measure(deployment: Deployment, clicks: list[tuple[bytes, bytes]], rate: int, seconds: int, speed: int) -> Figures:
    default = ScheduleSettings()
    periods = (
        f"--{name.replace('_', '-')}={getattr(default, name) // speed}ms"
        for name in ("refresh_index_every", "retrain_every")
    )
    trainer = deployment.trainer(*periods, f"--max-examples={default.max_examples // speed}").ready(300)
    (process := psutil.Process(trainer.process.pid)).cpu_affinity([0])
    named = ((b"%b-%d" % (user, turn), rest) for turn in count() for user, rest in clicks)
    messages = ((user, b'{"user_id":"%b",%b' % (user, rest)) for user, rest in named)
    began, lags, _ = time.perf_counter(), [], process.cpu_percent()
    for step in range(seconds * 10):
        time.sleep(max(began + step / 10 - time.perf_counter(), 0))
        deployment.send_raw(islice(messages, rate // 10), wait=False, linger_ms=50)
        if step % 20 == 19:
            lags.append(trainer.metric("trainer_lag_seconds"))
    return {
        "sent a second": rate * seconds / (time.perf_counter() - began),
        "% of its core": process.cpu_percent(),
        "greatest lag, s": max(lags),
        "least lag in the last third, s": min(lags[-len(lags) // 3 :]),
        "% of users in the sample": 100 * trainer.metric("trainer_user_share"),
        "thinnings for lag": trainer.log.count("clicks behind"),
        "last round, s": trainer.metric("trainer_round_seconds"),
        "resident MB": process.memory_info().rss / 1e6,
    }


@click.command(help=__doc__)
@click.argument("logs", nargs=-1, required=True)
@click.option("--models", type=Path, required=True)
@click.option("--user-attribute", default="")
@click.option("--rates", default="20000,50000")
@click.option("--seconds", default=150)
@click.option("--speed", default=10)
def main(logs: tuple[str, ...], models: Path, user_attribute: str, rates: str, seconds: int, speed: int) -> None:
    log, clicks, results = Log(logs, LogSettings.model_validate({"user_attribute": user_attribute})), [], {}
    for event in islice(chain.from_iterable(log.batches()), _DISTINCT):
        rest = {
            key: held for key, held in json.decode(encode_event(event)).items() if key not in ("user_id", "timestamp")
        }
        clicks.append((event.user.encode(), json.encode(rest)[1:]))
    with TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        for rate in map(int, rates.split(",")):
            store = Path(shutil.copytree(models, Path(folder, f"models-{rate}")))
            with Deployment(broker.address, Path(folder, str(rate)), store, partitions=8) as deployment:
                results[f"{rate:,}/s"] = measure(deployment, clicks, rate, seconds, speed)
    show(results)


if __name__ == "__main__":
    main()
