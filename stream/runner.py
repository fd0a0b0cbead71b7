"""The scripted tower: one step for a click whose session is cached, a rebuild for any other."""

from collections.abc import Sequence

import numpy as np
import torch

from liverecall.model.catalogue import Floats, Ints
from liverecall.model.features import Encoder, Stretch
from liverecall.model.network import Network
from liverecall.model.script import Scripted, serving
from liverecall.model.towers.base import Step
from liverecall.stream.cache import Cache, Request

_CELLS = 16_384  # sessions times clicks in one call, which bounds the working memory
_SHORT = 8  # sessions up to this long are stepped apart, so that they are not padded to the longest
_MANY = 192  # with fewer sessions than this, padding costs less than another call


class Runner:
    def __init__(self, network: Network, session_max: int, cache_bytes: int) -> None:
        self.settings = network.settings
        self._tower = Scripted(network.tower)
        self.cache = Cache(network.tower, session_max, cache_bytes)
        self.hits = self.misses = 0  # clicks that took one step, and sessions that were rebuilt
        self.load(network)

    def load(self, network: Network) -> None:
        """Take other weights of the same settings, and drop what the old ones computed."""
        self._tower.load(network.tower)
        self._network, self._encoder = network, Encoder(network.catalogue)
        self.cache.clear()

    def interests(self, requests: Sequence[Request]) -> Floats:
        """[wanted clicks, K, d], in the requests' order."""
        step = self.cache.at_once
        with serving():
            parts = [self._run(requests[start : start + step]) for start in range(0, len(requests), step)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _run(self, requests: Sequence[Request]) -> Floats:
        network, tower, cache, tensor = self._network, self._tower, self.cache, torch.from_numpy
        slots, position = cache.claim(requests)
        left = [
            Stretch([], request.stretch.session[held:], request.stretch.profile) if held else request.stretch
            for request, held in zip(requests, position.tolist())
        ]
        features = self._encoder.encode(left)[0]
        embedded = network.embed(features, slice(None), slice(None))
        vectors, profiles = embedded.parts.sum(1), embedded.profile_parts.sum(1).numpy()

        misses = np.flatnonzero(position == 0)
        for group in _groups(misses, features.long.lengths[misses], 32, 16 * _CELLS):
            profile = tensor(profiles[features.context.padded(group, 1)[:, 0]])
            long, resumed = tensor(features.long.padded(group)), tensor(features.resumed[group])
            cache.carry[slots[group]] = tower.begin(network.past(embedded, vectors, long, profile, resumed)).numpy()

        first = np.array([request.first for request in requests])
        skipped, ends = position.copy(), position + features.session.lengths
        places = np.cumsum(ends - first) - ends  # plus a click's position, its place in the result
        result = np.empty((int((ends - first).sum()), network.tower.interests, self.settings.width), np.float32)
        self.misses += len(misses)
        self.hits += len(result) - len(misses)
        # A session's new clicks are taken in powers of two, so that no call is padded and there are few calls.
        for size in (1 << power for power in reversed(range(int(features.session.lengths.max()).bit_length()))):
            due = np.flatnonzero(features.session.lengths & size)
            for group in _groups(due, position[due] + size, _SHORT, _CELLS):
                at, skip, slot = position[group], position[group] - skipped[group], slots[group]
                clicks = at[:, None] + np.arange(size)
                wanted = clicks >= first[group, None]
                items = vectors.numpy()[features.session.padded(group, size, skip)]
                context = profiles[features.context.padded(group, size, skip)]
                parts = (items, context, cache.carry[slot], cache.memory(slot, at.max()), at, wanted)
                stepped = tower.advance(Step(*map(tensor, parts)))
                cache.carry[slot] = stepped.carry.numpy()
                cache.extend(slot, clicks, stepped.memory.numpy())
                result[(places[group, None] + clicks)[wanted]] = stepped.interests.numpy()
                position[group] += size
        return result


def _groups(members: Ints, lengths: Ints, short: int, cells: int) -> list[Ints]:
    """Split into calls: the short apart from the long where there are many, and none over `cells`."""
    if len(members) <= _MANY and len(members) * lengths.max(initial=0) <= cells:
        return [members] if len(members) else []
    groups = []
    for chosen in (lengths <= short, lengths > short):
        part, size = members[chosen], max(cells // int(lengths[chosen].max(initial=1)), 1)
        groups += [part[start : start + size] for start in range(0, len(part), size)]
    return groups
