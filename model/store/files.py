"""Model artefacts on disk: folders that appear whole or not at all, checksummed, and free of code."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
import torch
from msgspec import Struct
from pydantic import ValidationError
from xxhash import xxh3_128_hexdigest

from liverecall.errors import ModelStoreError
from liverecall.model.network import Network, blank_tower
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.settings import TowerSettings
from liverecall.model.version import Refresh, Weights, WeightsInfo
from liverecall.model.vocabulary import MAX_TOKENS, Vocabularies, Vocabulary

FORMAT = 1
_LINE = 4096  # names on a line of catalogue.jsonl; a thread that loads it yields the GIL between lines


class Manifest(Struct):
    format: int
    checksums: dict[str, str]
    about: dict[str, Any]
    about_checksum: str


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, RuntimeError, msgspec.DecodeError, ValidationError) as error:
        raise ModelStoreError(f"{path} cannot be used: {str(error).splitlines()[0]}") from None


def check_format(found: int) -> None:
    if found != FORMAT:
        raise ValueError(f"it has format {found}, and this release reads {FORMAT}; upgrade liverecall")


def replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}")
    _write(draft, data)
    draft.replace(path)
    _sync(path.parent)


def write_folder(folder: Path, contents: dict[str, bytes], about: dict[str, Any]) -> None:
    draft = folder.with_name(".draft")  # one trainer writes at a time, and a dead one's draft is overwritten
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    checksums = {name: xxh3_128_hexdigest(data) for name, data in contents.items()}
    manifest = Manifest(FORMAT, checksums, about, xxh3_128_hexdigest(msgspec.json.encode(about)))
    for name, data in {**contents, "manifest.json": msgspec.json.format(msgspec.json.encode(manifest))}.items():
        _write(draft / name, data)
    _sync(draft)
    draft.rename(folder)
    _sync(folder.parent)


def read_manifest(folder: Path) -> Manifest:
    with reading(folder):
        manifest = msgspec.json.decode((folder / "manifest.json").read_bytes(), type=Manifest)
        check_format(manifest.format)
        if xxh3_128_hexdigest(msgspec.json.encode(manifest.about)) != manifest.about_checksum:
            raise ValueError("manifest.json does not match its checksum")
        return manifest


def read_folder(folder: Path) -> tuple[dict[str, bytes], Manifest]:
    manifest = read_manifest(folder)
    with reading(folder):
        contents = {name: (folder / name).read_bytes() for name in manifest.checksums}
        for name, data in contents.items():
            if xxh3_128_hexdigest(data) != manifest.checksums[name]:
                raise ValueError(f"{name} does not match its checksum")
    return contents, manifest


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
        "unavailable": sorted(vocabularies.unavailable),
    }
    lines = [(kind, names[at : at + _LINE]) for kind, names in lists.items() for at in range(0, len(names), _LINE)]
    return {
        "tower.safetensors": safetensors.torch.save({name: t.contiguous() for name, t in (tensors | more).items()}),
        "catalogue.jsonl": msgspec.json.Encoder().encode_lines(lines),
    }


def load_network(contents: dict[str, bytes], settings: dict[str, Any]) -> tuple[Network, dict[str, torch.Tensor]]:
    tensors = safetensors.torch.load(contents["tower.safetensors"])
    lists: dict[str, list[str]] = {kind: [] for kind in ("items", "tokens", "attributes", "fields", "unavailable")}
    for line in contents["catalogue.jsonl"].splitlines():
        kind, names = msgspec.json.decode(line, type=tuple[str, list[str]])
        lists[kind] += names
    item_tokens = tensors["item_tokens"].numpy()
    vocabularies = Vocabularies(
        Vocabulary(lists["items"]),
        Vocabulary(lists["tokens"]),
        lists["attributes"],
        np.pad(item_tokens, [(0, 0), (0, MAX_TOKENS - item_tokens.shape[1])]),
        tensors["token_fields"].numpy(),
        lists["fields"],
        set(lists["unavailable"]),
    )
    tower = blank_tower(shape := TowerSettings(**settings))
    tower.load_state_dict({name: tensors[f"tower.{name}"] for name in tower.state_dict()})
    return Network(shape, vocabularies, tensors["item_table"], tensors["token_table"], tower), tensors


def write_weights(folder: Path, weights: Weights) -> None:
    network = weights.network
    contents = dump_network(network, {"log_popularity": torch.from_numpy(weights.log_popularity)})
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
            FaissIndex.from_bytes(contents["index.faiss"]),
            msgspec.convert(manifest.about["record"], WeightsInfo),
        )
        return Weights(network, tensors["log_popularity"].numpy(), faiss_index, info, folder.name)


def write_refresh(folder: Path, refresh: Refresh) -> None:
    write_folder(folder, {"refresh.json": msgspec.json.encode(refresh)}, {})


def read_refresh(folder: Path) -> Refresh:
    with reading(folder):
        return msgspec.json.decode(read_folder(folder)[0]["refresh.json"], type=Refresh)


def _write(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
