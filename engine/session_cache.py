"""What a tower computed for recent sessions, in a fixed amount of memory."""

from collections import OrderedDict
from collections.abc import Collection, Sequence

import numpy as np
from msgspec import Struct
from numba import njit
from numpy.typing import NDArray

from liverecall.events.summary import Summary
from liverecall.model.catalogue import Catalogue
from liverecall.model.features import UserSequence
from liverecall.model.towers.base import Tower
from liverecall.model.vocabulary import Floats, Ints

_CLICKS_PER_SESSION = 4  # the mix that the memory is divided for


class Request(Struct):
    """A list is wanted after each click of the session from `first` on, or just one if there are no clicks."""

    user: str
    sequence: UserSequence
    first: int
    cached: int  # how many of the session's clicks are as they were at this user's last request
    hidden: Collection[str] = ()  # items that this user is never shown
    summary: Summary = {}
    interests: Floats | None = None  # if they were computed ahead, and the catalogue's revision then
    revision: int = 0

    @property
    def size(self) -> int:
        return len(self.sequence.session) - self.first


class _Entry(Struct, gc=False):
    slot: int
    clicks: int
    profile: str
    born: int  # how many clicks the ring had taken before this session's first
    revision: int  # of the catalogue


class SessionCache:
    """Each session has a slot, the least recently used one. Its clicks lie in a ring that all sessions share."""

    def __init__(self, tower: Tower, session_max: int, size: int) -> None:
        slots = max(size // (4 * (tower.carry_size + session_max + _CLICKS_PER_SESSION * tower.memory_size)), 1)
        self.carry = np.zeros((slots, tower.carry_size), np.float32)
        self._places = np.zeros((slots, session_max), np.int32)  # where in the ring each click lies
        self._ring = np.zeros((max(slots * _CLICKS_PER_SESSION, 2 * session_max), tower.memory_size), np.float32)
        self._written = 0
        self.at_once = min(slots, len(self._ring) // (2 * session_max), 2048)  # the most requests in a claim
        self.clear()

    def __len__(self) -> int:
        return len(self._held)

    def clear(self) -> None:
        self._held: OrderedDict[str, _Entry] = OrderedDict()
        self._free: list[int] = []
        self._unused = iter(range(len(self.carry)))

    def drop(self, user: str) -> None:
        if entry := self._held.pop(user, None):
            self._free.append(entry.slot)

    def claim(self, requests: Sequence[Request], catalogue: Catalogue) -> tuple[list[int], list[int]]:
        """A slot for each request, and how many of its clicks that slot holds. The caller adds the rest."""
        held, now = self._held, self._written
        # The caller may write all of these clicks before it reads the last session, and so overwrite older ones.
        oldest_safe = now + sum([len(request.sequence.session) for request in requests]) - len(self._ring)
        slots, positions, entries = [], [], []
        for request, entry in [(request, held.pop(request.user, None)) for request in requests]:
            profile, position, born = request.sequence.profile, 0, now
            intact = entry and entry.clicks == request.cached and entry.profile == profile and entry.born >= oldest_safe
            if entry and intact and not redescribed(request.sequence, catalogue, entry.revision):
                position, born = entry.clicks, entry.born
            slots.append(slot := entry.slot if entry else self._spare_slot())
            positions.append(position)
            entries.append(_Entry(slot, len(request.sequence.session), profile, born, catalogue.revision))
        for request, entry in zip(requests, entries):
            self.drop(request.user)  # one user can have several sessions in a batch
            held[request.user] = entry
        return slots, positions

    def read(self, slots: Ints, clicks: int) -> tuple[Floats, Floats]:
        """The carry, and the memory [B, clicks, memory_size]. Whatever lies past a session's end is another's."""
        return self.carry.take(slots, 0), self._ring.take(self._places[slots, :clicks], 0)

    def extend(self, slots: Ints, positions: Ints, carry: Floats, memory: Floats) -> None:
        """Add T clicks to each session, from its position on."""
        new = np.ascontiguousarray(carry), np.ascontiguousarray(memory)
        self._written = _extend(self.carry, self._places, self._ring, self._written, slots, positions, *new)

    def _spare_slot(self) -> int:
        slot = self._free.pop() if self._free else next(self._unused, None)
        return self._held.popitem(last=False)[1].slot if slot is None else slot


def redescribed(sequence: UserSequence, catalogue: Catalogue, since: int) -> bool:
    """Whether the attributes of any clicked item have changed since this revision."""
    if since == catalogue.revision:
        return False
    return any(catalogue[click.item].revision > since for click in sequence.long + sequence.session)


@njit(cache=True)
def _extend(
    carries: Floats,
    places: NDArray[np.int32],
    ring: Floats,
    written: int,
    slots: Ints,
    positions: Ints,
    carry: Floats,
    memory: Floats,
) -> int:
    for session, slot in enumerate(slots):
        for entry in range(carry.shape[1]):
            carries[slot, entry] = carry[session, entry]
        for click in range(memory.shape[1]):
            places[slot, positions[session] + click] = place = written % len(ring)
            for entry in range(memory.shape[2]):
                ring[place, entry] = memory[session, click, entry]
            written += 1
    return written
