"""The scripted tower: one step for a click whose session is cached, a rebuild for any other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from liverecall.engine.session_cache import Request, SessionCache
from liverecall.model import inputs
from liverecall.model.features import Features, UserSequence
from liverecall.model.inputs import Embedded
from liverecall.model.item_table import ItemTable
from liverecall.model.network import Network
from liverecall.model.script import Scripted, serving
from liverecall.model.towers.base import Step
from liverecall.model.vocabulary import Floats, Ints

# How many clicks count as short, and the most sessions times clicks in one call, which bounds the working memory.
_SESSIONS, _LONG_TERM = (8, 16_384), (32, 65_536)
_MANY = 192  # with fewer sessions than this, padding costs less than another call


class _Work(NamedTuple):
    """Some requests' uncached clicks, looked up."""

    features: Features
    embedded: Embedded
    vectors: torch.Tensor  # [distinct clicks, d]
    profiles: Floats  # [distinct profiles, d]
    slots: Ints


class SessionEncoder:
    def __init__(self, network: Network, session_max: int, cache_bytes: int) -> None:
        self.settings = network.settings
        self._tower = Scripted(network.tower)
        self.cache = SessionCache(network.tower, session_max, cache_bytes)
        self.hits = self.misses = 0  # clicks that took one step, and sessions that were rebuilt

    def load(self, table: ItemTable) -> None:
        """Take a table's weights, which have this encoder's settings, and drop what the old ones computed."""
        self._tower.load(table.network.tower)
        self._network, self._features, self._catalogue = table.network, table.features, table.catalogue
        self.cache.clear()

    def interests(self, requests: Sequence[Request]) -> Floats:
        """[wanted clicks, K, d], in the requests' order."""
        step = self.cache.at_once
        with serving():
            parts = [self._run(requests[start : start + step]) for start in range(0, len(requests), step)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _run(self, requests: Sequence[Request]) -> Floats:
        slots, held = self.cache.claim(requests, self._catalogue)
        left = [
            UserSequence([], request.sequence.session[clicks:], request.sequence.profile)
            if clicks
            else request.sequence
            for request, clicks in zip(requests, held.tolist())
        ]
        features = self._features.extract(left)[0]
        embedded = self._network.embed(features, slice(None), slice(None))
        work = _Work(
            features, embedded, self._network.vectors_of(embedded), embedded.profile_parts.sum(1).numpy(), slots
        )
        self._begin(work, misses := np.flatnonzero(held == 0))
        interests = self._advance(work, held, np.array([request.first for request in requests]))
        self.misses += len(misses)
        self.hits += len(interests) - len(misses)
        return interests

    def _begin(self, work: _Work, sessions: Ints) -> None:
        features, tensor = work.features, torch.from_numpy
        for group in _groups(sessions, features.long.lengths[sessions], *_LONG_TERM):
            profile = tensor(work.profiles[features.context.padded(group, 1)[:, 0]])
            long, resumed = tensor(features.long.padded(group)), tensor(features.resumed[group])
            past = inputs.past(work.embedded, work.vectors, long, profile, resumed, self.settings.long_term)
            self.cache.carry[work.slots[group]] = self._tower.begin(past).numpy()

    def _advance(self, work: _Work, held: Ints, first: Ints) -> Floats:
        """Step each session from its `held` clicks to its end, and return the interests from click `first` on."""
        features, cache, lengths = work.features, self.cache, work.features.session.lengths
        position, counts = held.copy(), held + lengths - first
        places = np.cumsum(counts) - counts - first  # plus a click's position, its place in the result
        result = np.empty((int(counts.sum()), self._network.tower.interests, self.settings.width), np.float32)
        # A session's new clicks are taken in powers of two, so that no call is padded and there are few calls.
        for size in (1 << power for power in reversed(range(int(lengths.max()).bit_length()))):
            due = np.flatnonzero(lengths & size)
            for group in _groups(due, position[due] + size, *_SESSIONS):
                at, slots = position[group], work.slots[group]
                clicks, done = at[:, None] + np.arange(size), at - held[group]
                wanted = clicks >= first[group, None]
                items = work.vectors.numpy()[features.session.padded(group, size, done)]
                profiles = work.profiles[features.context.padded(group, size, done)]
                parts = (items, profiles, cache.carry[slots], cache.memory(slots, at.max()), at, wanted)
                stepped = self._tower.advance(Step(*map(torch.from_numpy, parts)))
                cache.carry[slots] = stepped.carry.numpy()
                cache.extend(slots, clicks, stepped.memory.numpy())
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
