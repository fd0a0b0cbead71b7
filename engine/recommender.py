"""Lists from histories, under one version. Workers, replay and `inspect` all get theirs here."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from liverecall.engine.session_cache import Request
from liverecall.engine.session_encoder import SessionEncoder
from liverecall.events.event import Event
from liverecall.events.history import HistoryPolicy
from liverecall.events.wire import Recall, Trigger
from liverecall.model.features import UserSequence
from liverecall.model.search.index import Index
from liverecall.model.search.topk import Seen, TopK
from liverecall.model.version import Version
from liverecall.model.vocabulary import Floats


@dataclass
class Lists:
    top: TopK
    interests: Floats  # [lists, K, d]
    seconds: dict[str, float]  # by stage


@dataclass
class Recommender:
    version: Version
    index: Index
    encoder: SessionEncoder  # with the session cache, which recommenders of the same weights share
    policy: HistoryPolicy
    top_n: int

    def recommend(self, requests: Sequence[Request]) -> Lists:
        """The lists that these ask for, in order."""
        began, interests = perf_counter(), self._interests(requests)
        stepped, top = perf_counter(), self.index.search(interests, self._seen(requests), self.top_n)
        return Lists(top, interests, {"tower": stepped - began, "search": perf_counter() - stepped})

    def recalls(self, top: TopK, events: Sequence[Event | None]) -> list[Recall]:
        """Lists as messages, each the answer to an event."""
        names, interests = self.index.table.names[top.rows].tolist(), top.interests.tolist()
        scores, version = top.scores.astype(np.float64).round(3).tolist(), self.version.name
        for short in np.flatnonzero(top.rows[:, -1] == 0).tolist():
            length = np.count_nonzero(top.rows[short])
            del names[short][length:], scores[short][length:], interests[short][length:]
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
        """Zero for someone with no clicks, for whom only popularity speaks."""
        clicked = [request for request in requests if request.sequence.session]
        if len(clicked) == len(requests):
            return self.encoder.interests(requests)
        tower = self.version.weights.network.tower
        has_clicks = np.repeat([bool(r.sequence.session) for r in requests], [r.size for r in requests])
        interests = np.zeros((len(has_clicks), tower.interests, tower.width), np.float32)
        if clicked:
            interests[has_clicks] = self.encoder.interests(clicked)
        return interests

    def _seen(self, requests: Sequence[Request]) -> Seen:
        """What each list leaves out. A request's lists share one run of rows, and differ in where it ends."""
        items: list[str] = []
        starts: list[int] = []
        ends: list[int] = []
        for request in requests:
            count = request.size
            starts += [len(items)] * count
            items += request.hidden
            items += (seen := self.policy.seen(request.sequence.long, request.sequence.session))
            ends += range(len(items) - count + 1, len(items) + 1) if seen else [len(items)] * count
        return Seen(self.index.rows(items), np.array(starts), np.array(ends))
