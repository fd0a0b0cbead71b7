"""The catalogue in a model store: now and then a snapshot, and between those the changes. No rollback touches it."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec

from liverecall.errors import ModelStoreError
from liverecall.model.catalogue import Catalogue, CatalogueChanges
from liverecall.model.store import files

_SNAPSHOT, _DELTA = "s", "d"  # a snapshot holds all deltas up to its own number
_FILE = "catalogue.msgpack"
_MOST_DELTAS = 64  # after a snapshot


class CatalogueLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def exists(self) -> bool:
        return bool(self._numbers(_SNAPSHOT))

    def read(self, after: int) -> tuple[list[CatalogueChanges], int]:
        """What has come since this segment (0 for everything), and the number of the last."""
        snapshot = self._numbers(_SNAPSHOT)[-1]
        last = max([snapshot, *self._numbers(_DELTA)])
        if 0 < after <= last:
            try:
                return self._deltas(after, last), last
            except ModelStoreError:  # pruned or damaged
                if after >= snapshot:
                    raise
        return self._read(_SNAPSHOT, snapshot) + self._deltas(snapshot, last), last

    def append(self, changes: list[CatalogueChanges], whole: Catalogue) -> None:
        """Store changes that `whole` already has."""
        snapshots = self._numbers(_SNAPSHOT)
        if not snapshots:
            self._write(_SNAPSHOT, max(self._numbers(_DELTA), default=0) + 1, whole.changes(whole.items))
        elif changes:
            number = max([snapshots[-1], *self._numbers(_DELTA)]) + 1
            self._write(_DELTA, number, changes)
            since = [self._size(_DELTA, delta) for delta in self._numbers(_DELTA) if delta > snapshots[-1]]
            if len(since) >= _MOST_DELTAS or sum(since) > self._size(_SNAPSHOT, snapshots[-1]):
                self._write(_SNAPSHOT, number, whole.changes(whole.items))
                self._prune(snapshots[-1])

    def _prune(self, before: int) -> None:
        """The snapshot before the newest stays, with its deltas, since a worker may be reading them."""
        for kind in (_SNAPSHOT, _DELTA):
            for number in self._numbers(kind):
                if number < before:
                    shutil.rmtree(self._path(kind, number))

    def _deltas(self, after: int, last: int) -> list[CatalogueChanges]:
        return [chunk for number in range(after + 1, last + 1) for chunk in self._read(_DELTA, number)]

    def _read(self, kind: str, number: int) -> list[CatalogueChanges]:
        with files.reading(path := self._path(kind, number)):
            chunks = msgspec.msgpack.decode(files.read_folder(path)[0][_FILE], type=list[msgspec.Raw])
            return [msgspec.msgpack.decode(chunk, type=CatalogueChanges) for chunk in chunks]  # yields the GIL between

    def _write(self, kind: str, number: int, changes: Iterable[CatalogueChanges]) -> None:
        files.write_folder(self._path(kind, number), {_FILE: msgspec.msgpack.encode(list(changes))}, {})

    def _size(self, kind: str, number: int) -> int:
        return (self._path(kind, number) / _FILE).stat().st_size

    def _numbers(self, kind: str) -> list[int]:
        return sorted(int(path.name[1:]) for path in self._folder.glob(f"{kind}[0-9]*"))

    def _path(self, kind: str, number: int) -> Path:
        return self._folder / f"{kind}{number:09}"
