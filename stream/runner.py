"""The scripted tower and its cache: one step for a click whose session is cached, a rebuild for any other."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
import torch
from msgspec import Struct
from torch.nn.functional import embedding

from liverecall.model.catalogue import Floats, Ints
from liverecall.model.features import Encoder, Stretch
from liverecall.model.network import Network
from liverecall.model.script import script, serving
from liverecall.model.towers.base import Step

_CELLS = 16_384  # sessions times clicks in one call, which bounds the working memory
_SHORT = 8  # sessions up to this long are stepped apart, so that they are not padded to the longest


class Request(Struct):
    """Interests are wanted after each click of the session from `first` on."""

    user: str
    stretch: Stretch
    first: int
    cached: int  # how many of the session's clicks are as they were at this user's last request


class Runner:
    def __init__(self, network: Network, session_max: int, cache_bytes: int) -> None:
        self.settings = network.settings
        self._tower = script(network.tower)
        tower = self._tower
        self._session_max = session_max
        self._held: OrderedDict[str, tuple[int, int, str]] = OrderedDict()  # slot, clicks, profile
        self._free: list[int] = []
        self._parameters = dict(self._tower.tower.named_parameters())  # type: ignore[union-attr]
        self.hits = self.misses = 0  # clicks that took one step, and sessions that were rebuilt
        self.resize(max(cache_bytes // (4 * (tower.carry_size + session_max * tower.memory_size)), 1))
        self.load(network)

    def resize(self, slots: int) -> None:
        """Memory is laid out by position, so that short sessions leave most of its pages untouched."""
        self._carry = torch.from_numpy(np.zeros((slots, self._tower.carry_size), np.float32))
        self._memory = torch.from_numpy(np.zeros((self._session_max, slots, self._tower.memory_size), np.float32))
        self.clear()

    def load(self, network: Network) -> None:
        """Take other weights of the same settings, and drop what the old ones computed."""
        for name, parameter in network.tower.named_parameters():
            self._parameters[name].copy_(parameter.detach())
        self._network, self._encoder = network, Encoder(network.catalogue)
        self.clear()

    def clear(self) -> None:
        self._held.clear()
        self._free = list(range(len(self._carry) - 1, -1, -1))

    def drop(self, user: str) -> None:
        if entry := self._held.pop(user, None):
            self._free.append(entry[0])

    def interests(self, requests: Sequence[Request]) -> Floats:
        """[wanted clicks, K, d], in the requests' order."""
        step = min(len(self._carry), 2048)
        with serving():
            parts = [self._run(requests[start : start + step]) for start in range(0, len(requests), step)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _run(self, requests: Sequence[Request]) -> Floats:
        slots, position, stretches = self._claim(requests)
        network, tower, tensor = self._network, self._tower, torch.from_numpy
        features = self._encoder.encode(stretches)[0]
        embedded = network.embed(features, slice(None), slice(None))
        vectors, profiles = embedded.parts.sum(1), embedded.profile_parts.sum(1)

        misses = np.flatnonzero(position == 0)
        for group in _groups(misses, features.long.lengths[misses], 32, 16 * _CELLS):
            profile = embedding(tensor(features.context.padded(group, 1)[:, 0]), profiles)
            long, resumed = tensor(features.long.padded(group)), tensor(features.resumed[group])
            carry = tower.begin(network.past(embedded, vectors, long, profile, resumed))
            self._carry.index_copy_(0, tensor(slots[group]), carry)

        first = np.array([request.first for request in requests])
        skipped, ends = position.copy(), position + features.session.lengths
        places = np.cumsum(ends - first) - ends  # plus a click's position, its place in the result
        result = np.empty((int((ends - first).sum()), tower.interests, self.settings.width), np.float32)
        self.misses += len(misses)
        self.hits += len(result) - len(misses)
        # A session's new clicks are taken in powers of two, so that no call is padded and there are few calls.
        for size in (1 << power for power in reversed(range(int(features.session.lengths.max()).bit_length()))):
            due = np.flatnonzero(features.session.lengths & size)
            for group in _groups(due, position[due] + size, _SHORT, _CELLS):
                at, skip, slot = position[group], position[group] - skipped[group], tensor(slots[group])
                clicks = at[:, None] + np.arange(size)
                wanted = clicks >= first[group, None]
                stepped = tower.advance(
                    Step(
                        embedding(tensor(features.session.padded(group, size, skip)), vectors),
                        embedding(tensor(features.context.padded(group, size, skip)), profiles),
                        self._carry.index_select(0, slot),
                        self._memory[: at.max()].index_select(1, slot).transpose(0, 1),
                        tensor(at),
                        tensor(wanted),
                    )
                )
                self._carry.index_copy_(0, slot, stepped.carry)
                self._memory.numpy()[clicks, slots[group, None]] = stepped.memory.numpy()
                result[(places[group, None] + clicks)[wanted]] = stepped.interests.numpy()
                position[group] += size

        for request, held in zip(requests, slots.tolist()):
            self.drop(request.user)
            self._held[request.user] = (held, len(request.stretch.session), request.stretch.profile)
        return result

    def _claim(self, requests: Sequence[Request]) -> tuple[Ints, Ints, list[Stretch]]:
        """A slot for each request, how many of its clicks that slot holds, and what is left to compute."""
        entries = [self._held.pop(request.user, None) for request in requests]
        slots, positions, stretches = [], [], []
        for request, entry in zip(requests, entries):
            stretch = request.stretch
            if entry and entry[1] == request.cached and entry[2] == stretch.profile:
                stretches.append(Stretch([], stretch.session[request.cached :], stretch.profile))
                positions.append(request.cached)
            else:
                stretches.append(stretch)
                positions.append(0)
            slots.append(entry[0] if entry else self._free.pop() if self._free else self._held.popitem(False)[1][0])
        return np.array(slots), np.array(positions), stretches


def _groups(members: Ints, lengths: Ints, short: int, cells: int) -> list[Ints]:
    """Split into calls: the short apart from the long where there are many, and none over `cells`."""
    many = len(members) > 32
    groups = []
    for chosen in (lengths <= short, lengths > short) if many else (np.ones(len(members), np.bool_),):
        part, size = members[chosen], max(cells // int(lengths[chosen].max(initial=1)), 1)
        groups += [part[start : start + size] for start in range(0, len(part), size)]
    return groups
