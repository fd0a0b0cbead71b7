"""The catalogue or the counts in a model store: now and then a snapshot, and between those the changes."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from liverecall.errors import ModelStoreError
from liverecall.model.store import files

_SNAPSHOT, _DELTA = "s", "d"  # a snapshot holds all deltas up to its own number
_MOST_DELTAS = 64  # after a snapshot

Change = TypeVar("Change")
Contents = dict[str, bytes]


class SegmentLog(Generic[Change]):
    def __init__(
        self, folder: Path, dump: Callable[[list[Change]], Contents], load: Callable[[Contents], list[Change]]
    ) -> None:
        self._folder, self._dump, self._load = folder, dump, load

    @property
    def exists(self) -> bool:
        return bool(self._numbers(_SNAPSHOT))

    def read(self, after: int) -> tuple[list[Change], int]:
        """What has come since this segment (0 for everything), and the number of the last."""
        snapshot, last = self._numbers(_SNAPSHOT)[-1], self._last()
        if 0 < after <= last:
            try:
                return self._deltas(after, last), last
            except ModelStoreError:  # pruned, damaged, or started over
                if after >= snapshot:
                    raise
        return self._read(_SNAPSHOT, snapshot) + self._deltas(snapshot, last), last

    def append(self, changes: list[Change], whole: Callable[[], list[Change]]) -> None:
        """Store changes that `whole` already includes."""
        if not (snapshots := self._numbers(_SNAPSHOT)):
            self.start_over(whole())
        elif changes:
            files.write_folder(self._path(_DELTA, number := self._last() + 1), self._dump(changes), {})
            since = [self._size(_DELTA, delta) for delta in self._numbers(_DELTA) if delta > snapshots[-1]]
            if len(since) >= _MOST_DELTAS or sum(since) > self._size(_SNAPSHOT, snapshots[-1]):
                self._snapshot(number, whole())

    def start_over(self, whole: list[Change]) -> None:
        """A snapshot that no delta leads to, so that every reader takes it."""
        self._snapshot(self._last() + 1, whole)

    def _snapshot(self, number: int, whole: list[Change]) -> None:
        """The snapshot before stays, with its deltas, since a worker may be reading them."""
        kept = max(self._numbers(_SNAPSHOT), default=0)
        files.write_folder(self._path(_SNAPSHOT, number), self._dump(whole), {})
        for kind in (_SNAPSHOT, _DELTA):
            for old in self._numbers(kind):
                if old < kept:
                    shutil.rmtree(self._path(kind, old))

    def _deltas(self, after: int, last: int) -> list[Change]:
        return [change for number in range(after + 1, last + 1) for change in self._read(_DELTA, number)]

    def _read(self, kind: str, number: int) -> list[Change]:
        with files.reading(path := self._path(kind, number)):
            return self._load(files.read_folder(path)[0])

    def _size(self, kind: str, number: int) -> int:
        return sum(path.stat().st_size for path in self._path(kind, number).iterdir())

    def _last(self) -> int:
        return max([0, *self._numbers(_SNAPSHOT), *self._numbers(_DELTA)])

    def _numbers(self, kind: str) -> list[int]:
        return sorted(int(path.name[1:]) for path in self._folder.glob(f"{kind}[0-9]*"))

    def _path(self, kind: str, number: int) -> Path:
        return self._folder / f"{kind}{number:09}"
