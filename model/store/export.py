"""A version in forms that other systems read."""

from dataclasses import replace
from pathlib import Path

import msgspec
import safetensors.numpy

from liverecall.model import script
from liverecall.model.catalogue import Catalogue
from liverecall.model.item_filter import ItemFilter
from liverecall.model.item_table import ItemTable
from liverecall.model.search.index import Index, SearchPlan
from liverecall.model.settings import ListSettings
from liverecall.model.version import Version


def export(version: Version, lists: ListSettings, folder: Path) -> None:
    """Rules that `lists` leaves unset are the trainer's."""
    folder.mkdir(parents=True, exist_ok=True)
    network, item_filter = version.weights.network, ItemFilter(lists.with_defaults(version.refresh.rules))
    table = ItemTable(network, Catalogue(version.catalogue), item_filter)
    bias = Index(table, version.weights, version.refresh, SearchPlan()).bias
    vocabularies = replace(network.vocabularies, item_tokens=table.item_tokens)
    script.export(replace(network, vocabularies=vocabularies), folder / "tower.pt")
    tensors = {"vectors": table.vectors[: len(table)], "log_popularity": bias}
    (folder / "items.safetensors").write_bytes(safetensors.numpy.save(tensors))
    names = {"version": version.name, "items": table.names[: len(table)].tolist(), "tokens": vocabularies.tokens.names}
    (folder / "ids.json").write_bytes(msgspec.json.encode(names))
