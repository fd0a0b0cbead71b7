"""What every baseline is asked to do."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from liverecall.model.vocabulary import Ints
from liverecall.replay.pairs import WINDOW, Clicks

LISTS_AT_ONCE = 20_000


class Task(NamedTuple):
    clicks: Clicks
    groups: NDArray[np.int32]  # by item, as the rules have it
    cap: int
    repeats: bool  # whether lists may hold what the user has seen
    frozen: bool  # whether counting stops where the lists begin


@njit(cache=True, nogil=True)
def mark_seen(seen: Ints, item: Ints, time: Ints, previous: Ints, event: int) -> None:
    """Set `seen` to this event for the items that a pair's second click cannot be."""
    earlier = event
    while earlier >= 0 and time[earlier] >= time[event] - WINDOW:
        seen[item[earlier]], earlier = event, previous[earlier]
