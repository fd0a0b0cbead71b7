"""The model store: a folder of immutable weights and refreshes, and one pointer to a pair of them.

CURRENT               {"format", "weights", "refresh", "store", "pinned"}
weights/w000012/      tower.safetensors, catalogue.jsonl, index.faiss, manifest.json
refreshes/r000345/    refresh.json, manifest.json
catalogue/, counts/   see segments.py; no rollback touches them
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from liverecall.errors import ModelStoreError
from liverecall.model.catalogue import CatalogueChanges
from liverecall.model.store import migration, serialisation
from liverecall.model.store.folder import Pointer, StoreFolder
from liverecall.model.store.segments import SegmentLog
from liverecall.model.version import Refresh, Version, Weights

_KEEP_REFRESHES = 20


class ModelStore(StoreFolder):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.catalogue = SegmentLog(folder / "catalogue", serialisation.dump_catalogue, serialisation.load_catalogue)
        self.counts = SegmentLog(folder / "counts", serialisation.dump_counts, serialisation.load_counts)

    def load(self, pointer: Pointer, held: Version | None = None) -> Version:
        """A version, wholly in memory, so that pruning cannot take it away. What `held` has is not read again."""
        held = held if held and held.weights.store == pointer.store else None
        weights = self.weights_of(pointer, held.weights if held else None)
        refresh, after = self.folder / "refreshes" / pointer.refresh, held.segments if held else (0, 0)
        catalogue, described = self.read_catalogue(after[0])
        counts, counted = (
            self.counts.read(after[1]) if self.counts.exists else (migration.counts_of_format_1(weights, refresh), 0)
        )
        return Version(
            pointer.name, weights, serialisation.read_refresh(refresh), catalogue, counts, (described, counted)
        )

    def read_catalogue(self, after: int = 0) -> tuple[list[CatalogueChanges], int]:
        """The changes since this segment, and the number of the last."""
        if self.catalogue.exists:
            return self.catalogue.read(after)
        newest = [self.folder / kind / name for kind in ("weights", "refreshes") for name in self.names(kind)[-1:]]
        return migration.catalogue_of_format_1(newest[0], newest[1], self.folder / "checkpoints") if newest[
            1:
        ] else [], 0

    def weights_of(self, pointer: Pointer, held: Weights | None) -> Weights:
        if held and (held.store, held.name) == (pointer.store, pointer.weights):
            return held
        weights = self.load_weights(pointer.weights)
        weights.store = pointer.store
        return weights

    def rules(self) -> dict[str, Any]:
        """The list settings of the last trainer, if there was one."""
        with suppress(ModelStoreError):
            return serialisation.read_refresh(self.folder / "refreshes" / self.required_pointer().refresh).rules
        return {}

    def require(self) -> Version:
        return self.load(self.required_pointer())

    def load_weights(self, name: str) -> Weights:
        return serialisation.read_weights(self.folder / "weights" / name)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Be the store's only trainer. The lock ends with the process, however that ends."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / "trainer.lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise ModelStoreError(f"another trainer is using {self.folder}: stop it, or use another folder") from None
        try:
            yield
        finally:
            lock.release()

    def publish(self, weights: Weights | None, refresh: Refresh, keep: int) -> Pointer:
        """Add a refresh, and weights if they are new. Under a rollback, new weights are stored but not served."""
        if weights:
            weights.name = self._next("weights")
            serialisation.write_weights(self.folder / "weights" / weights.name, weights)
        name = self._next("refreshes")
        serialisation.write_refresh(self.folder / "refreshes" / name, refresh)
        with self._moving():
            pinned = self.pinned
            serving = self.required_pointer().weights if pinned else self.names()[-1]
            pointer = self._point(serving, name, pinned)
            if weights:
                weights.store = pointer.store
            for kind, count in (("weights", keep), ("refreshes", _KEEP_REFRESHES)):
                for stale in set(self.names(kind)[:-count]) - {pointer.weights}:
                    shutil.rmtree(self.folder / kind / stale)
        return pointer
