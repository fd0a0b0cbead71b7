"""Which partition a user belongs on: where Kafka's Java clients would put a record keyed by their id."""

from collections.abc import Iterable

import numpy as np
from numba import njit
from numpy.typing import NDArray

_MIX, _LOW = 0x5BD1E995, 0xFFFFFFFF


def partition_of(keys: Iterable[bytes], partitions: int) -> list[int]:
    """murmur2 for a whole batch; the clients' own Python versions would cost more than the rest of the check."""
    listed = list(keys)
    lengths = np.fromiter(map(len, listed), np.int64, len(listed))
    found: list[int] = (_murmur2(np.frombuffer(b"".join(listed), np.uint8), lengths) % partitions).tolist()
    return found


@njit(cache=True)
def _murmur2(data: NDArray[np.uint8], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    hashes, start = np.empty(len(lengths), np.int64), 0
    for key, length in enumerate(lengths):
        state = 0x9747B28C ^ length
        for offset in range(0, length, 4):
            word = 0
            for byte in range(min(4, length - offset)):
                word |= int(data[start + offset + byte]) << (8 * byte)
            if length - offset >= 4:
                word = (word * _MIX) & _LOW
                state = ((state * _MIX) ^ ((word ^ (word >> 24)) * _MIX)) & _LOW
            else:
                state = ((state ^ word) * _MIX) & _LOW
        state = ((state ^ (state >> 13)) * _MIX) & _LOW
        hashes[key] = (state ^ (state >> 15)) & 0x7FFFFFFF
        start += length
    return hashes
