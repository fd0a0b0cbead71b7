"""The examples of one stretch of time, as features beside the traffic of that time, cut into batches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from liverecall.events.history import HistoryPolicy
from liverecall.model.features import FeatureExtractor, Features, Key, item_of
from liverecall.model.search.counts import Doubles
from liverecall.model.vocabulary import Ints
from liverecall.trainer.examples import TrainingSequence


@dataclass
class TrainingBatch:
    features: Features
    clicks: Ints  # the entries of the features' tables that this batch uses; the fields below index these
    profiles: Ints
    long: Ints  # [B, L]
    session: Ints  # [B, T]
    context: Ints  # [B, T]
    resumed: NDArray[np.bool_]  # [B]
    wanted: NDArray[np.bool_]  # [B, T]
    candidates: Ints  # [C]; the first is no item, and is where padding points
    bias: Doubles  # [C] the log of each candidate's popularity over its chance of being drawn
    targets: Ints  # [N, next items] into candidates
    seen: Ints  # [N, any] into candidates


class TrainingWindow:
    """`traffic` names distinct items, every target among them, and `shares` their popularity."""

    def __init__(
        self,
        features: FeatureExtractor,
        sequences: Sequence[TrainingSequence],
        traffic: Sequence[Key],
        shares: Doubles,
        power: float = 1.0,
    ) -> None:
        self.features, keys = features.extract([entry.sequence for entry in sequences], traffic)
        self._shares = np.append(0.0, shares)
        flatter = np.append(0.0, shares**power)
        self._draws = flatter * (shares.sum() / flatter.sum())  # the chance of each item at each draw of a negative
        numbers: dict[str, int] = defaultdict(count().__next__)
        self._items = np.array([numbers[item_of(key)] for key in keys], np.int32)  # traffic keeps its places
        self._first = np.array([entry.first for entry in sequences])
        self._sizes = self.features.session.lengths - self._first
        self.size = int(self._sizes.sum())

    def groups(self, size: int, random: np.random.Generator) -> list[Ints]:
        """Sequences of like length, about `size` examples to a group, in random order."""
        lengths = self.features.session.lengths
        order = np.argsort(lengths + random.random(len(lengths)))
        steps = max(round(self.size / size), 1)
        step = (np.cumsum(self._sizes[order]) - 1) * steps // self.size
        groups = np.split(order, np.flatnonzero(np.diff(step)) + 1)
        return [groups[index] for index in random.permutation(len(groups))]

    def batches(
        self, size: int, negatives: int | None, next_items: int, policy: HistoryPolicy, random: np.random.Generator
    ) -> Iterator[TrainingBatch]:
        """Without a number of `negatives`, all of the traffic competes."""
        for group in self.groups(size, random):
            batch = self._batch(group, negatives, next_items, policy, random)
            if len(batch.targets):
                yield batch

    def _batch(
        self, group: Ints, negatives: int | None, next_items: int, policy: HistoryPolicy, random: np.random.Generator
    ) -> TrainingBatch:
        features = self.features
        long, whole = features.long.padded(group), features.session.padded(group)
        steps = np.arange(whole.shape[1] - 1)
        wanted = (steps + 1 >= self._first[group, None]) & (whole[:, 1:] > 0)
        owners, places = np.nonzero(wanted)
        session_items = self._items[whole]
        ahead = np.pad(session_items, [(0, 0), (0, next_items)])
        targets = ahead[owners[:, None], places[:, None] + np.arange(1, next_items + 1)]

        # What the list would leave out is neither a target nor a rival.
        lengths = features.long.lengths[group]
        first_seen = np.array([policy.first_seen(length) for length in lengths.tolist()])[:, None]
        long_seen = np.where(lengths[:, None] - 1 - np.arange(long.shape[1]) >= first_seen, self._items[long], 0)
        session_seen = np.where(lengths[:, None] + steps >= first_seen, session_items[:, :-1], 0)
        seen = np.concatenate([np.where(steps <= places[:, None], session_seen[owners], 0), long_seen[owners]], axis=1)
        seen = np.ascontiguousarray(seen[:, seen.any(axis=0)])
        targets[(targets[:, :, None] == seen[:, None]).any(axis=2)] = 0
        listed = targets[:, 0] > 0
        wanted[owners[~listed], places[~listed]] = False
        targets, seen = targets[listed], seen[listed]

        chance = np.ones_like(self._shares)
        if negatives is not None:
            chance = -np.expm1(-negatives * self._draws)
        drawn = random.random(len(chance)) < chance
        drawn[0] = drawn[targets] = True
        candidates = np.flatnonzero(drawn)
        shares = self._shares[candidates[1:]]
        # Other examples' targets are rivals too, so they count as draws.
        odds = 1.0 if negatives is None else -np.expm1(-negatives * self._draws[candidates[1:]] - targets.size * shares)
        columns = np.zeros(len(self._items), np.int64)
        columns[candidates] = np.arange(len(candidates))

        session, context = whole[:, :-1], features.context.padded(group)[:, :-1]
        used = np.zeros(len(self._items), np.bool_)
        used[long] = used[session] = used[candidates] = True
        place = np.cumsum(used) - 1
        profiles, profile_places = np.unique(context, return_inverse=True)
        return TrainingBatch(
            features,
            np.flatnonzero(used),
            profiles,
            place[long],
            place[session],
            profile_places,
            features.resumed[group],
            wanted,
            place[candidates],
            np.append(-1e9, np.log(shares / odds)),
            columns[targets],
            columns[seen],
        )
