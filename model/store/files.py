"""Folders that appear whole or not at all, checksummed, and free of code."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from pydantic import ValidationError
from xxhash import xxh3_128_hexdigest

from liverecall.errors import ModelStoreError

FORMAT = 2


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
    if not 1 <= found <= FORMAT:
        raise ValueError(f"it has format {found}, and this release reads up to {FORMAT}; upgrade liverecall")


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
