"""Networks, weights, refreshes, the catalogue and the counts as files."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from liverecall.model.catalogue import CatalogueChanges
from liverecall.model.network import Network, blank_tower
from liverecall.model.search.blend import Blend
from liverecall.model.search.counts import CountsUpdate, CountTotals
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.settings import TowerSettings
from liverecall.model.store.files import read_folder, reading, write_folder
from liverecall.model.version import Refresh, Weights, WeightsInfo
from liverecall.model.vocabulary import MAX_TOKENS, Vocabularies, Vocabulary

_LINE = 4096  # names on a line of catalogue.jsonl; a thread that loads it yields the GIL between lines


def dump_network(network: Network, more: dict[str, torch.Tensor]) -> dict[str, bytes]:
    """A snapshot's files, with `more` tensors beside its own."""
    vocabularies = network.vocabularies
    width = np.count_nonzero(vocabularies.item_tokens.any(axis=0))
    tensors = {f"tower.{name}": tensor for name, tensor in network.tower.state_dict().items()} | {
        "item_table": network.item_table,
        "token_table": network.token_table,
        "item_tokens": torch.from_numpy(vocabularies.item_tokens[:, :width].copy()),
        "token_fields": torch.from_numpy(vocabularies.token_fields),
    }
    lists = {
        "items": vocabularies.items.names,
        "tokens": vocabularies.tokens.names,
        "attributes": vocabularies.attributes,
        "fields": vocabularies.fields,
    }
    lines = [(kind, names[at : at + _LINE]) for kind, names in lists.items() for at in range(0, len(names), _LINE)]
    return {
        "tower.safetensors": safetensors.torch.save({name: t.contiguous() for name, t in (tensors | more).items()}),
        "catalogue.jsonl": msgspec.json.Encoder().encode_lines(lines),
    }


def read_names(contents: dict[str, bytes]) -> dict[str, list[str]]:
    lists: dict[str, list[str]] = defaultdict(list)
    for line in contents["catalogue.jsonl"].splitlines():
        kind, names = msgspec.json.decode(line, type=tuple[str, list[str]])
        lists[kind] += names
    return lists


def load_network(contents: dict[str, bytes], settings: dict[str, Any]) -> tuple[Network, dict[str, torch.Tensor]]:
    tensors = safetensors.torch.load(contents["tower.safetensors"])
    lists = read_names(contents)
    item_tokens = tensors["item_tokens"].numpy()
    vocabularies = Vocabularies(
        Vocabulary(lists["items"]),
        Vocabulary(lists["tokens"]),
        lists["attributes"],
        np.pad(item_tokens, [(0, 0), (0, MAX_TOKENS - item_tokens.shape[1])]),
        tensors["token_fields"].numpy(),
        lists["fields"],
    )
    # Format 1 knows no normalised tower.
    tower = blank_tower(shape := TowerSettings.model_validate({"normalised": False} | settings))
    tower.load_state_dict({name: tensors[f"tower.{name}"] for name in tower.state_dict()})
    return Network(shape, vocabularies, tensors["item_table"], tensors["token_table"], tower), tensors


def write_weights(folder: Path, weights: Weights) -> None:
    network = weights.network
    arrays = {"log_popularity": weights.log_popularity, "queries": weights.queries}
    arrays |= {f"blend.{name}": array for name, array in zip(Blend._fields, weights.blend or ())}
    contents = dump_network(network, {name: torch.from_numpy(array) for name, array in arrays.items()})
    about = {
        "settings": network.settings.model_dump(),
        "record": msgspec.to_builtins(weights.info),
        "items": len(network.vocabularies.items.rows),
    }
    write_folder(folder, contents | {"index.faiss": weights.faiss_index.to_bytes()}, about)


def read_weights(folder: Path) -> Weights:
    contents, manifest = read_folder(folder)
    with reading(folder):
        network, tensors = load_network(contents, manifest.about["settings"])
        faiss_index, info = (
            FaissIndex.from_bytes(contents["index.faiss"], network.tower.normalised),
            msgspec.convert(manifest.about["record"], WeightsInfo),
        )
        info.eligible = info.eligible or len(network.vocabularies.items.rows)  # format 1 does not say
        queries = tensors.get("queries", torch.zeros(0, 0, 0)).numpy()
        blend = (
            Blend(*(tensors[f"blend.{name}"].numpy() for name in Blend._fields)) if "blend.linear" in tensors else None
        )
        return Weights(network, tensors["log_popularity"].numpy(), faiss_index, info, queries, blend, folder.name)


def write_refresh(folder: Path, refresh: Refresh) -> None:
    write_folder(folder, {"refresh.json": msgspec.json.encode(refresh)}, {})


def read_refresh(folder: Path) -> Refresh:
    with reading(folder):
        return msgspec.json.decode(read_folder(folder)[0]["refresh.json"], type=Refresh)


def dump_catalogue(changes: list[CatalogueChanges]) -> dict[str, bytes]:
    return {"catalogue.msgpack": msgspec.msgpack.encode(changes)}


def load_catalogue(contents: dict[str, bytes]) -> list[CatalogueChanges]:
    chunks = msgspec.msgpack.decode(contents["catalogue.msgpack"], type=list[msgspec.Raw])
    return [msgspec.msgpack.decode(chunk, type=CatalogueChanges) for chunk in chunks]  # yields the GIL between


def dump_counts(updates: list[CountsUpdate]) -> dict[str, bytes]:
    (update,) = updates
    about = msgspec.msgpack.encode((update.whole, update.totals, update.names))
    return {"counts.msgpack": about, "counts.safetensors": safetensors.numpy.save(update.arrays)}


def load_counts(contents: dict[str, bytes]) -> list[CountsUpdate]:
    about = msgspec.msgpack.decode(contents["counts.msgpack"], type=tuple[bool, CountTotals, list[str]])
    return [CountsUpdate(*about, safetensors.numpy.load(contents["counts.safetensors"]))]
