"""Lists from histories, under one version. Workers, replay and `inspect` all get theirs here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from liverecall.engine.session_cache import Request, redescribed
from liverecall.engine.session_encoder import SessionEncoder
from liverecall.events.event import Event
from liverecall.events.history import HistoryPolicy
from liverecall.events.summary import entries_of
from liverecall.events.wire import Recall, Trigger
from liverecall.model.features import UserSequence
from liverecall.model.search.blend import Source, score
from liverecall.model.search.candidates import FROM_TOWER, Candidates, OwnPast, rank
from liverecall.model.search.index import Index
from liverecall.model.search.sources import CountSources
from liverecall.model.search.topk import Seen, TopK, empty_top
from liverecall.model.settings import ListSettings
from liverecall.model.version import Version
from liverecall.model.vocabulary import Floats

_AT_ONCE = 32  # lists whose candidates are scored together, so that they stay in the processor's cache


@dataclass
class Lists:
    top: TopK
    sources: NDArray[np.int8]  # for each listed item, its Source flags
    tower: TopK  # what the tower alone would list
    interests: Floats  # [lists, K, d]
    seconds: dict[str, float]  # by stage


@dataclass
class Recommender:
    version: Version
    index: Index
    sources: CountSources
    encoder: SessionEncoder  # with the session cache, which recommenders of the same weights share
    policy: HistoryPolicy
    settings: ListSettings

    def recommend(self, requests: Sequence[Request]) -> Lists:
        """The lists that these ask for, in order."""
        began, interests = perf_counter(), self._interests(requests)
        blend, top_n = self.version.weights.blend if self.settings.blend else None, self.settings.top_n
        stepped, seen = perf_counter(), self._seen(requests)
        tower = self.index.search(interests, seen, max(top_n, FROM_TOWER) if blend else top_n)
        searched, top = perf_counter(), empty_top(len(interests), top_n) if blend else tower
        sources = np.zeros(top.rows.shape, np.int8)
        if blend:
            for first, found in self._candidates(requests, interests, seen, tower):
                scores = score(found.features, *blend)
                rank(top, sources, first, found, scores, tower, self.index.table.groups, self.index.cap)
        else:
            sources.fill(Source.TOWER)
        seconds = {"tower": stepped - began, "search": searched - stepped, "blend": perf_counter() - searched}
        return Lists(top, sources, tower, interests, seconds)

    def candidates(self, requests: Sequence[Request]) -> Iterator[tuple[NDArray[np.int32], Floats]]:
        """For each list, what the blend would choose from: rows and their features."""
        interests, seen = self._interests(requests), self._seen(requests)
        for _, found in self._candidates(requests, interests, seen, self.index.search(interests, seen, FROM_TOWER)):
            for start, end in pairwise([0, *found.ends.tolist()]):
                yield found.rows[start:end], found.features[start:end]

    def precompute(self, requests: Sequence[Request]) -> None:
        """Run the tower for requests that are to be answered later, under these weights and any refresh."""
        tower, clicked = self.version.weights.network.tower, [r for r in requests if r.sequence.session]
        for request in requests:  # zero for someone with no clicks, for whom only popularity speaks
            request.interests = np.zeros((1, tower.interests, tower.width), np.float32)
            request.revision, request.cached = self.index.table.catalogue.revision, 0
        if clicked:
            interests, end = self.encoder.interests(clicked), 0
            for request in clicked:
                request.interests = interests[end : (end := end + request.size)]

    def recalls(self, top: TopK, events: Sequence[Event | None]) -> list[Recall]:
        """Lists as messages, each the answer to an event."""
        names, interests = self.index.table.names.take(top.rows).tolist(), top.interests.tolist()
        scores, version = (np.rint(np.multiply(top.scores, 1000, dtype=np.float64)) / 1000).tolist(), self.version.name
        for place, listed in enumerate(names):
            if not listed[-1]:
                length = listed.index("")
                del listed[length:], scores[place][length:], interests[place][length:]
        return [
            Recall(
                event.user, *lists, version, Trigger(event.click.item, event.click.time, event.partition, event.offset)
            )
            if event
            else Recall(None, *lists, version, None)
            for event, lists in zip(events, zip(names, scores, interests))
        ]

    def fallback(self) -> Recall:
        """The list for someone with no clicks."""
        return self.recalls(self.recommend([Request("", UserSequence([], []), -1, 0)]).top, [None])[0]

    def _interests(self, requests: Sequence[Request]) -> Floats:
        catalogue = self.index.table.catalogue
        missing = [r for r in requests if r.interests is None or redescribed(r.sequence, catalogue, r.revision)]
        if len(missing) == len(requests) and all(request.sequence.session for request in requests):
            return self.encoder.interests(requests)
        self.precompute(missing)
        return np.concatenate([request.interests for request in requests if request.interests is not None])

    def _candidates(
        self, requests: Sequence[Request], interests: Floats, seen: Seen, tower: TopK
    ) -> Iterator[tuple[int, Candidates]]:
        """Some lists at a time, with the number of the first."""
        own, count = self._own_past(requests), len(interests)
        for first in range(0, count, _AT_ONCE):
            lists = range(first, min(first + _AT_ONCE, count))
            yield first, self.sources.candidates(self.index, lists, tower, interests, seen, own)

    def _own_past(self, requests: Sequence[Request]) -> OwnPast:
        items: list[str] = []
        entries: list[int] = []
        bounds: list[tuple[int, int, int, int]] = []
        longest = 0
        for request in requests:
            sequence, start = request.sequence, len(items)
            clicks = sequence.long + sequence.session
            items += request.summary
            entries += request.summary.values()
            visit = len(items) + (0 if sequence.resumed else len(sequence.long))
            items += [click.item for click in clicks]
            entries += entries_of(clicks, self.policy.purchase_types)
            session, ends = len(items) - len(sequence.session), range(len(items) - request.size + 1, len(items) + 1)
            bounds += [(start, visit, session, end) for end in ends]
            longest = max(longest, len(items) - start)
        return OwnPast(self.index.rows(items), np.array(entries, np.int64), np.array(bounds), longest)

    def _seen(self, requests: Sequence[Request]) -> Seen:
        """What each list leaves out. A request's lists share one run of rows, and differ in where it ends."""
        items: list[str] = []
        starts: list[int] = []
        ends: list[int] = []
        for request in requests:
            count = request.size
            starts += [len(items)] * count
            items += request.hidden
            items += (seen := self.policy.seen(request.summary, request.sequence.long, request.sequence.session))
            ends += range(len(items) - count + 1, len(items) + 1) if seen else [len(items)] * count
        return Seen(self.index.rows(items), np.array(starts), np.array(ends))
