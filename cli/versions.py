"""Commands that look into the system: models and inspect."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from liverecall.cli import process, terminal
from liverecall.cli.offline import FOLDER, models_option
from liverecall.cli.options import Chosen, GroupedCommand, option, settings
from liverecall.events.settings import HistorySettings
from liverecall.model.settings import ListSettings
from liverecall.model.store.folder import StoreFolder
from liverecall.settings import counted
from liverecall.topics.settings import KafkaSettings

if TYPE_CHECKING:
    from liverecall.model.store.model_store import ModelStore


def _store(folder: Path) -> "ModelStore":
    from liverecall.model.store.model_store import ModelStore

    return ModelStore(folder)


@click.group()
def models() -> None:
    """List, roll back, release and export model versions."""


@models.command("list")
@models_option
@settings()
def list_(_: Chosen, models: Path) -> None:
    """Show the stored weights, and which are serving."""
    from liverecall.errors import ModelStoreError
    from liverecall.events.times import format_time
    from liverecall.model.store.files import read_manifest

    store, rows = StoreFolder(models), []
    pointer = store.required_pointer()
    for name in store.names():
        mark = ("pinned" if pointer.pinned else "serving") if name == pointer.weights else ""
        try:
            about = read_manifest(models / "weights" / name).about
        except ModelStoreError:
            rows.append([name, "damaged"])
            continue
        record = about["record"]
        figures = (record["validation"].get("loss"), record["validation"].get("hr@20"), record["index_recall"])
        until = format_time(record["trained_until"])[:16] if record["trained_until"] >= 0 else "-"
        shown = ("-" if figure is None else f"{figure:.3f}" for figure in figures)
        rows.append([name, mark, about["settings"]["tower"], until, f"{about['items']:,}", *shown])
    header = ("weights", "", "tower", "trained until", "items", "loss", "HR@20", "recall")
    terminal.out.print(terminal.table(None, header, rows))
    click.echo(f"Workers serve {pointer.name}")


@models.command()
@click.argument("weights", required=False)
@models_option
@settings()
def rollback(_: Chosen, weights: str | None, models: Path) -> None:
    """Serve WEIGHTS, or those before the serving ones, until `release`."""
    click.echo(f"Pinned {StoreFolder(models).rollback(weights).weights}; popularity and new items keep refreshing")


@models.command()
@models_option
@settings()
def release(_: Chosen, models: Path) -> None:
    """End a rollback, and serve the newest weights."""
    click.echo(f"Serving {StoreFolder(models).release().weights}")


@models.command()
@models_option
@option("--out", type=FOLDER, required=True, help="The folder to write to.")
@settings(ListSettings, without=["top_n", "cap"])
def export(chosen: Chosen, models: Path, out: Path) -> None:
    """Write the serving tower as TorchScript, and the item vectors with their ids."""
    from liverecall.model.store.export import export

    version = _store(models).require()
    export(version, chosen(ListSettings), out)
    click.echo(f"Exported {version.name} to {out}")


@click.command(cls=GroupedCommand)
@click.argument("user")
@models_option
@option("--state", type=FOLDER, help="A worker's state folder, which is quicker to ask than the changelog.")
@settings(ListSettings, HistorySettings, KafkaSettings)
def inspect(chosen: Chosen, user: str, models: Path, state: Path | None) -> None:
    """Show what is known of USER, and why they get their list."""
    process.configure_threads(threads=1)
    from liverecall.cli.explanation import render
    from liverecall.engine.explain import explain
    from liverecall.engine.live_model import LiveModel
    from liverecall.events.history import HistoryPolicy
    from liverecall.topics.lookup import look_up

    version = _store(models).require()
    policy = HistoryPolicy(chosen(HistorySettings).with_defaults(version.weights.info.history))
    model = LiveModel(policy, chosen(ListSettings), cache_mb=1)
    history, profile = look_up(user, chosen(KafkaSettings), state, model.catalogue, model.merge)
    if not history.clicks:
        remembered = counted(len(history.summary), "item")
        click.echo(
            f"{terminal.printable(user)} has no recent clicks, and {remembered} remembered: they get the fallback list"
        )
        return
    model.load(version)
    assert model.recommender
    terminal.out.print(render(explain(user, history, profile, model.recommender)))
