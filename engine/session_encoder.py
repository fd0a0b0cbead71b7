"""The scripted tower: one step for a click whose session is cached, a rebuild for any other."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

import numpy as np
from msgspec import Struct
from torch import from_numpy

from liverecall.engine.session_cache import Request, SessionCache
from liverecall.events.attributes import Attributes
from liverecall.model import inputs
from liverecall.model.features import Key, UserSequence, keys_of
from liverecall.model.item_table import ItemTable
from liverecall.model.network import Network
from liverecall.model.script import Scripted, serving
from liverecall.model.towers.base import Step
from liverecall.model.vocabulary import Floats

# How many clicks count as short, and the most sessions times clicks in one call, which bounds the working memory.
_SESSIONS, _LONG_TERM = (8, 16_384), (32, 65_536)
_MANY = 48  # with fewer sessions than this, padding costs less than another call


class _Task(Struct, gc=False):
    """One session's part in a call of the tower."""

    sequence: UserSequence
    slot: int
    length: int  # of its long-term part for `begin`; for `advance`, of the session after the call
    first: int = 0  # the first click whose interests are wanted
    offset: int = 0  # plus a click's position, its place in the result


class SessionEncoder:
    def __init__(self, network: Network, session_max: int, cache_bytes: int) -> None:
        self.settings = network.settings
        self._tower = Scripted(network.tower)
        self.cache = SessionCache(network.tower, session_max, cache_bytes)
        self.hits = self.misses = 0  # clicks that took one step, and sessions that were rebuilt

    def load(self, table: ItemTable) -> None:
        """Take a table's weights, which have this encoder's settings, and drop what the old ones computed."""
        self._tower.load(table.network.tower)
        self._table, self._network = table, table.network
        self.cache.clear()

    def interests(self, requests: Sequence[Request]) -> Floats:
        """[wanted clicks, K, d], in the requests' order."""
        step = self.cache.at_once
        with serving():
            parts = [self._run(requests[start : start + step]) for start in range(0, len(requests), step)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _run(self, requests: Sequence[Request]) -> Floats:
        misses, steps, count = [], defaultdict[int, list[_Task]](list), 0
        for request, slot, held in zip(requests, *self.cache.claim(requests, self._table.catalogue)):
            sequence, first = request.sequence, request.first
            if not held:
                misses.append(_Task(sequence, slot, len(sequence.long)))
            # A session's new clicks are taken in powers of two, so that no call is padded and there are few calls.
            while left := len(sequence.session) - held:
                held += (size := 1 << left.bit_length() - 1)
                steps[size].append(_Task(sequence, slot, held, first, count - first))
            count += held - first
        self.misses += len(misses)
        self.hits += count - len(misses)
        for tasks in _calls(misses, *_LONG_TERM):
            self._begin(tasks)
        calls = [(tasks, size) for size in sorted(steps, reverse=True) for tasks in _calls(steps[size], *_SESSIONS)]
        if len(calls) == 1:
            return self._advance(*calls[0])
        result = np.empty((count, self._network.tower.interests, self.settings.width), np.float32)
        for tasks, size in calls:
            places = [t.offset + at for t in tasks for at in range(max(t.length - size, t.first), t.length)]
            result[places] = self._advance(tasks, size)
        return result

    def _begin(self, tasks: list[_Task]) -> None:
        keys: list[Key] = [""]
        long = np.zeros((len(tasks), max(1, *map(_length, tasks))), np.int64)
        for row, task in enumerate(tasks):
            if task.length:
                long[row, : task.length] = np.arange(len(keys), len(keys) + task.length)
                keys += keys_of(reversed(task.sequence.long))
        embedded, network = inputs.NO_PARTS, self._network
        if network.tower.reads_parts:
            rows, tokens = map(from_numpy, self._table.features.look_up(keys))
            embedded = inputs.embed(network.tables, rows, tokens.long(), rows[:0, None])
        profiles = self._profiles([(task.sequence.profile, task.sequence.session[0].profile) for task in tasks])
        resumed = np.array([task.sequence.resumed for task in tasks], np.float32)
        vectors, clicks, profile, flags = map(from_numpy, (self._table.click_vectors(keys), long, profiles, resumed))
        past = inputs.past(embedded, vectors, clicks, profile, flags, self.settings.long_term)
        self.cache.carry[[task.slot for task in tasks]] = self._tower.begin(past).numpy()

    def _advance(self, tasks: list[_Task], size: int) -> Floats:
        """Step each session by `size` clicks, and return the wanted interests."""
        new = [(t.sequence.profile, click) for t in tasks for click in t.sequence.session[t.length - size : t.length]]
        items = self._table.click_vectors(keys_of([click for _, click in new]))
        profiles = self._profiles([(stored, click.profile) for stored, click in new])
        slots, at = np.array([task.slot for task in tasks]), np.array([task.length - size for task in tasks])
        wanted = [click >= t.first for t in tasks for click in range(t.length - size, t.length)]
        shape, cached = (len(tasks), size, -1), self.cache.read(slots, max(map(_length, tasks)) - size)
        arrays = (items.reshape(shape), profiles.reshape(shape), *cached, at, np.array(wanted).reshape(shape[:2]))
        interests, carry, memory = self._tower.advance(Step._make([*map(from_numpy, arrays), all(wanted)]))
        self.cache.extend(slots, at, carry.numpy(), memory.numpy())
        return interests.numpy()

    def _profiles(self, profiles: list[tuple[Attributes, Attributes]]) -> Floats:
        return self._network.profile_vectors(self._table.features.profile_tokens(profiles))


_length = attrgetter("length")


def _calls(tasks: list[_Task], short: int, cells: int) -> list[list[_Task]]:
    """Split into calls: the short apart from the long where there are many, and none over `cells`."""
    if len(tasks) <= _MANY:
        return [tasks] if tasks else []
    calls = []
    for part in ([task for task in tasks if task.length <= short], [task for task in tasks if task.length > short]):
        size = max(cells // max([1, *map(_length, part)]), 1)
        calls += [part[start : start + size] for start in range(0, len(part), size)]
    return calls
