"""A version in forms that other systems read."""

from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from liverecall.model import script
from liverecall.model.item_filter import ItemFilter
from liverecall.model.search.index import Index
from liverecall.model.settings import ListSettings
from liverecall.model.version import Version


def export(version: Version, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    network, index = version.weights.network, Index(version.weights, version.refresh, ItemFilter(ListSettings()))
    rows = np.arange(len(index.bias))
    script.export(network, folder / "tower.pt")
    tensors = {"vectors": index.vectors(rows), "log_popularity": index.bias}
    (folder / "items.safetensors").write_bytes(safetensors.numpy.save(tensors))
    names = {"version": version.name, "items": index.names(rows).tolist(), "tokens": network.vocabularies.tokens.names}
    (folder / "ids.json").write_bytes(msgspec.json.encode(names))
