"""What a model store holds, and its pointer. This needs no torch, so that listing and rolling back are quick."""

from pathlib import Path
from uuid import uuid4

import msgspec
from filelock import FileLock
from msgspec import Struct

from liverecall.errors import ModelStoreError
from liverecall.model.store import files


class Pointer(Struct, frozen=True):
    format: int
    weights: str
    refresh: str
    store: str  # tells this store from one made anew in its place, whose names begin again
    pinned: bool = False  # a rollback holds the weights until `release`

    @property
    def name(self) -> str:
        return f"{self.weights}-{self.refresh}"


class StoreFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def pointer(self) -> Pointer | None:
        path = self.folder / "CURRENT"
        if not path.exists():
            return None
        with files.reading(path):
            pointer = msgspec.json.decode(path.read_bytes(), type=Pointer)
            files.check_format(pointer.format)
            return pointer

    def required_pointer(self) -> Pointer:
        if pointer := self.pointer():
            return pointer
        raise ModelStoreError(f"{self.folder} holds no model: run `liverecall train` or `liverecall trainer`")

    @property
    def pinned(self) -> bool:
        return bool((pointer := self._intact_pointer()) and pointer.pinned)

    def names(self, kind: str = "weights") -> list[str]:
        """Oldest first."""
        return sorted((path.name for path in (self.folder / kind).glob(f"{kind[0]}[0-9]*")), key=_number)

    def rollback(self, name: str | None = None) -> Pointer:
        """Serve these weights, or those before the serving ones, until `release`."""
        with self._moving():
            old, names = self.required_pointer(), self.names()
            earlier = [other for other in names if _number(other) < _number(old.weights)]
            if not name and not earlier:
                raise ModelStoreError(f"{self.folder} holds no weights older than {old.weights}")
            name = name.partition("-")[0] if name else earlier[-1]
            if name not in names:
                raise ModelStoreError(f"no weights {name}: the store holds {', '.join(names)}")
            files.read_folder(self.folder / "weights" / name)
            return self._point(name, old.refresh, pinned=True)

    def release(self) -> Pointer:
        """Serve the newest weights again."""
        with self._moving():
            return self._point(refresh=self.required_pointer().refresh, weights=self.names()[-1])

    def _intact_pointer(self) -> Pointer | None:
        try:
            return self.pointer()
        except ModelStoreError:  # the next publication mends it
            return None

    def _moving(self) -> FileLock:
        if not self.folder.is_dir():
            self.required_pointer()
        return FileLock(self.folder / "pointer.lock")

    def _point(self, weights: str, refresh: str, pinned: bool = False) -> Pointer:
        old = self._intact_pointer()
        pointer = Pointer(files.FORMAT, weights, refresh, old.store if old else uuid4().hex, pinned)
        files.replace(self.folder / "CURRENT", msgspec.json.encode(pointer))
        return pointer

    def _next(self, kind: str) -> str:
        return f"{kind[0]}{max(map(_number, self.names(kind)), default=0) + 1:06}"


def _number(name: str) -> int:
    return int(name[1:])
