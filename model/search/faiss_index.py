"""The FAISS index over all items, for what the exactly searched popular ones leave out."""

import faiss
import numpy as np
from numpy.typing import NDArray

from liverecall.model.vocabulary import Floats, Ints

_POINTS_PER_CELL = 40  # to train the cells' centres with
_UNIT_SCALE = 8  # for vectors of unit length, whose cells would otherwise be ones of popularity alone


class FaissIndex:
    """Popularity rides along as one more dimension, so that an inner product is the whole score."""

    def __init__(self, index: faiss.Index, normalised: bool = False) -> None:
        self._index, self._scale = index, _UNIT_SCALE if normalised else 1

    @staticmethod
    def build(
        vectors: Floats, log_popularity: Floats, hot: int, normalised: bool, like: "FaissIndex | None" = None
    ) -> "FaissIndex":
        """With the cells of the index that it is `like`, if that has any."""
        live = np.flatnonzero(np.isfinite(log_popularity))
        popularity = log_popularity[live]
        # The hottest items are searched exactly. Here they stay only in case they cool, so without their lead.
        popularity = popularity.clip(max=np.sort(popularity)[-min(hot, len(live))])
        points = _extended(vectors[live], popularity - popularity.mean())
        points[:, :-1] *= _UNIT_SCALE if normalised else 1
        if like:
            (index := faiss.clone_index(like._index)).reset()
        else:
            cells = max(min(int(2 * len(live) ** 0.5), len(live) // _POINTS_PER_CELL), 1)
            index = faiss.index_factory(points.shape[1], f"IVF{cells},SQ8", faiss.METRIC_INNER_PRODUCT)
            index.by_residual, index.cp.niter, index.cp.min_points_per_centroid = False, 6, 1
            index.train(points[np.random.default_rng(0).permutation(len(live))[: max(cells * _POINTS_PER_CELL, 4096)]])
        index.add_with_ids(points, live)
        return FaissIndex(index, normalised)

    @staticmethod
    def empty() -> "FaissIndex":
        """For weights that are only searched exactly."""
        return FaissIndex(faiss.IndexFlatIP(1))

    def __len__(self) -> int:
        return int(self._index.ntotal)

    def search(self, queries: Floats, count: int, probes: int, bitmap: NDArray[np.uint8]) -> Ints:
        """[B, K, d] -> [B, K * count] item rows, from among those set in `bitmap`; -1 where there are too few."""
        flat = _extended(queries.reshape(-1, queries.shape[2]) / np.float32(self._scale), np.ones(1, np.float32))
        selector = faiss.IDSelectorBitmap(bitmap)
        found: Ints = self._index.search(flat, count, params=faiss.SearchParametersIVF(nprobe=probes, sel=selector))[1]
        return found.reshape(len(queries), -1)

    def to_bytes(self) -> bytes:
        return bytes(faiss.serialize_index(self._index).data)

    @staticmethod
    def from_bytes(data: bytes, normalised: bool) -> "FaissIndex":
        return FaissIndex(faiss.deserialize_index(np.frombuffer(data, np.uint8)), normalised)


def _extended(vectors: Floats, last: NDArray[np.floating]) -> Floats:
    """FAISS's vectorised code needs a multiple of eight dimensions."""
    extended = np.zeros((len(vectors), vectors.shape[1] + 8), np.float32)
    extended[:, : vectors.shape[1]], extended[:, -1] = vectors, last
    return extended
