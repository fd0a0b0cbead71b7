"""Ranking metrics, with intervals that allow for one user's clicks being alike."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

CUTOFFS = (10, 20, 50, 100)
MISS = 10_000  # the rank of a target that is not in the list


class Estimate(NamedTuple):
    mean: float
    error: float  # half the width of the 95% interval


def ranks_of(targets: NDArray[Any], lists: NDArray[Any]) -> NDArray[np.int16]:
    """Each target's place in its list, from 0. Row 0 is no item, and never matches."""
    found = (lists == targets[:, None]) & (lists > 0)
    return np.where(found.any(axis=1), found.argmax(axis=1), MISS).astype(np.int16)


def gains(ranks: NDArray[Any], metric: str) -> NDArray[np.float64]:
    """What each rank earns under a metric such as `ndcg@20`."""
    name, _, cutoff = metric.partition("@")
    places = ranks + 1.0
    worth: NDArray[np.float64] = {"hr": np.ones_like(places), "ndcg": 1 / np.log2(places + 1), "mrr": 1 / places}[name]
    return np.where(places <= int(cutoff), worth, 0.0)


def estimate(values: NDArray[Any], users: NDArray[Any]) -> Estimate:
    """The mean, with the cluster-robust standard error over users."""
    if not len(values):
        return Estimate(0.0, 0.0)
    mean = float(values.mean())
    sums = np.bincount(np.unique(users, return_inverse=True)[1], values - mean)
    variance = np.square(sums).sum() * len(sums) / max(len(sums) - 1, 1)
    return Estimate(mean, 1.96 * float(variance**0.5) / len(values) if len(sums) > 1 else 1.0)


METRICS = [f"{name}@{cutoff}" for name in ("hr", "ndcg", "mrr") for cutoff in CUTOFFS]
