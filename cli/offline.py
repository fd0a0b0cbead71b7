"""Commands that work on files: train, replay and evaluate."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from liverecall.cli import process, terminal
from liverecall.cli.options import Chosen, GroupedCommand, option, settings
from liverecall.errors import InvalidEventError, SettingsError
from liverecall.events.settings import HistorySettings, LogSettings
from liverecall.model.settings import ListSettings, TowerSettings
from liverecall.trainer.settings import ScheduleSettings, TrainingSettings

if TYPE_CHECKING:
    from liverecall.events.files.descriptions import Descriptions
    from liverecall.events.files.log import Log
    from liverecall.replay.results import Results
    from liverecall.trainer.learner import TrainingConfig

LEARNING = (HistorySettings, TowerSettings, TrainingSettings, ScheduleSettings)
_NOT_IN_EVALUATE = ["tower", "held_out", "max_users", *ListSettings.model_fields.keys() - {"blend"}]
FOLDER = click.Path(file_okay=False, path_type=Path)

logs_argument = click.argument("logs", nargs=-1, required=True, metavar="LOG...")
models_option = option("--models", type=FOLDER, required=True, help="The model store, a folder.")
_out_option = option("--out", type=FOLDER, required=True, help="Where metrics.json and report.html go.")
_towers_option = option(
    "--tower", multiple=True, default=["hybrid"], help="A tower to evaluate; give several to compare."
)


def training_config(chosen: Chosen, **tower: object) -> "TrainingConfig":
    from liverecall.trainer.learner import TrainingConfig

    shape = chosen(TowerSettings, **tower)
    return TrainingConfig(chosen(HistorySettings), shape, chosen(TrainingSettings), chosen(ScheduleSettings))


def read_described(chosen: Chosen) -> tuple["Descriptions", "Descriptions"]:
    from liverecall.events.files.descriptions import read_descriptions

    files = chosen(LogSettings)
    items, users = (read_descriptions(files.items, "item_id", files), read_descriptions(files.users, "user_id", files))
    terminal.note(*items.notes, *users.notes)
    return items, users


def read_log(chosen: Chosen, logs: tuple[str, ...]) -> "Log":
    from liverecall.events.files.log import Log

    log = Log(logs, chosen(LogSettings))
    terminal.note(*log.summary())
    return log


def time_option(flag: str, text: str | None, default: int) -> int:
    from liverecall.events.times import parse_time

    try:
        return default if text is None else parse_time(text)
    except InvalidEventError as error:
        raise SettingsError(f"{flag}: {error}") from None


@click.command(cls=GroupedCommand)
@logs_argument
@models_option
@option("--until", help="Learn only from events before this time.  [default: where steady traffic ends]")
@settings(LogSettings, *LEARNING)
def train(chosen: Chosen, logs: tuple[str, ...], models: Path, until: str | None) -> None:
    """Fit a model on log files and publish it."""
    log, (items, users) = read_log(chosen, logs), read_described(chosen)
    end = time_option("--until", until, log.traffic_ends() + 1)
    if not until and (stragglers := log.count_between(end, log.last + 1)):
        terminal.note(f"  left out: {stragglers:,} stragglers after the steady traffic ends; --until includes them")
    process.configure_threads(process.training_threads())
    from liverecall.model.store.model_store import ModelStore
    from liverecall.trainer.fit import horizon
    from liverecall.trainer.train import train

    store, start = ModelStore(models), horizon(log, end, training_config(chosen))
    with terminal.progress() as progress:
        weights = train(
            store,
            training_config(chosen),
            log.batches(start, end),
            log.count_between(start, end),
            items,
            users,
            progress,
        )
    count = len(weights.network.vocabularies.items.rows)
    click.echo(f"Published {weights.name} with {count:,} items to {models}")
    if store.pinned:
        terminal.note("A rollback is in force: run `liverecall models release` to serve these weights.")


@click.command(cls=GroupedCommand)
@logs_argument
@_out_option
@option("--test-from", help="When the test begins.  [default: at the last tenth of the events]")
@option("--test-until", help="When the test ends.  [default: with the log]")
@option("--recalls", type=click.Path(dir_okay=False, path_type=Path), help="Write the test window's lists here.")
@option("--frozen", is_flag=True, help="Learn and count nothing once the test begins, as the papers do.")
@_towers_option
@settings(LogSettings, ListSettings, *LEARNING, without=["tower"])
def replay(
    chosen: Chosen,
    logs: tuple[str, ...],
    out: Path,
    test_from: str | None,
    test_until: str | None,
    recalls: Path | None,
    frozen: bool,
    tower: tuple[str, ...],
) -> None:
    """Evaluate on a log in time order, beside strong baselines."""
    log, (items, users) = read_log(chosen, logs), read_described(chosen)
    start = time_option("--test-from", test_from, 0) if test_from else log.time_at(log.count * 9 // 10)
    end = time_option("--test-until", test_until, log.last + 1)
    process.configure_threads(process.training_threads())
    from liverecall.replay.data import EvaluationData
    from liverecall.replay.in_time_order import replay

    data, configs = (
        EvaluationData(log, start, end, items, users, chosen(ListSettings), frozen),
        _training_configs(chosen, tower),
    )
    out.mkdir(parents=True, exist_ok=True)
    with terminal.progress() as progress, recalls.open("wb") if recalls else nullcontext() as lists:
        results = replay(data, configs, progress, lists)
    _show(results, out)


@click.command(cls=GroupedCommand)
@logs_argument
@_out_option
@option("--min-events", type=click.IntRange(1), default=5, show_default=True, help="Drop rarer items, then users.")
@_towers_option
@settings(LogSettings, HistorySettings, TowerSettings, TrainingSettings, ListSettings, without=_NOT_IN_EVALUATE)
def evaluate(chosen: Chosen, logs: tuple[str, ...], out: Path, min_events: int, tower: tuple[str, ...]) -> None:
    """Evaluate by the papers' leave-one-out protocol."""
    log, (items, users) = read_log(chosen, logs), read_described(chosen)
    process.configure_threads(process.training_threads())
    from liverecall.replay.leave_one_out import HISTORY_DEFAULTS, evaluate

    history = chosen(HistorySettings).with_defaults(HISTORY_DEFAULTS)
    configs = [replace(config, history=history) for config in _training_configs(chosen, tower)]
    out.mkdir(parents=True, exist_ok=True)
    with terminal.progress() as progress:
        results = evaluate(log, configs, items, users, min_events, progress, chosen(ListSettings).blend)
    _show(results, out)


def _training_configs(chosen: Chosen, towers: tuple[str, ...]) -> list["TrainingConfig"]:
    return [training_config(chosen, tower=name.strip()) for name in dict.fromkeys(",".join(towers).lower().split(","))]


def _show(results: "Results", out: Path) -> None:
    from liverecall.replay import report

    report.write(results, out)
    shown = ("hr@10", "hr@20", "hr@50", "hr@100", "ndcg@10", "ndcg@20", "mrr@20")
    rows = ([name, *(f"{mine[metric].mean:.4f}" for metric in shown)] for name, mine in results.figures.items())
    click.echo(f"\n{results.about[-1]}\n")
    terminal.out.print(terminal.table(None, ["", *map(str.upper, shown)], rows))
    click.echo("\n".join(["", *(words for _, words in results.verdicts()), f"Report: {out / 'report.html'}"]))
