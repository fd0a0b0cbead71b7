"""A version in forms that other systems read."""

from dataclasses import replace
from pathlib import Path

import msgspec
import safetensors.numpy

from liverecall.model import script
from liverecall.model.catalogue import Catalogue
from liverecall.model.item_filter import ItemFilter
from liverecall.model.item_table import ItemTable
from liverecall.model.search.counts import counts_from
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.search.index import Index, SearchPlan
from liverecall.model.search.sources import CountSources
from liverecall.model.settings import ListSettings
from liverecall.model.version import Version


def export(version: Version, lists: ListSettings, folder: Path) -> None:
    """Rules that `lists` leaves unset are the trainer's."""
    folder.mkdir(parents=True, exist_ok=True)
    network, item_filter = version.weights.network, ItemFilter(lists.with_defaults(version.refresh.rules))
    table = ItemTable(network, Catalogue(version.catalogue), item_filter)
    popularity = CountSources(table, counts_from(version.counts)).log_popularity()
    bias = Index(table, FaissIndex.empty(), popularity, version.refresh.described_share, SearchPlan()).bias
    vocabularies = replace(network.vocabularies, item_tokens=table.item_tokens[: table.in_weights])
    script.export(replace(network, vocabularies=vocabularies), folder / "tower.pt")
    tensors = {"vectors": table.vectors[: len(table)], "log_popularity": bias}
    (folder / "items.safetensors").write_bytes(safetensors.numpy.save(tensors))
    names = {"version": version.name, "items": table.names[: len(table)].tolist(), "tokens": vocabularies.tokens.names}
    (folder / "ids.json").write_bytes(msgspec.json.encode(names))
