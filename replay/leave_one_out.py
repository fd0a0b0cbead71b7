"""The papers' protocol: each user's last event tests, the one before validates, and the rest trains."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from liverecall.errors import InputFileError
from liverecall.events.descriptions import Descriptions
from liverecall.events.event import Event
from liverecall.events.history import History, Rules
from liverecall.events.log import Log
from liverecall.model.catalogue import Floats, Ints
from liverecall.model.features import Stretch
from liverecall.model.index import Index
from liverecall.model.select import Seen
from liverecall.model.settings import ListSettings
from liverecall.model.shelf import Shelf
from liverecall.model.tail import Tail
from liverecall.model.version import Record, Refresh, Weights
from liverecall.stream.runner import Request, Runner
from liverecall.trainer.fit import Progress, fit
from liverecall.trainer.learner import Learner, Recipe

DEPTH = 100


@dataclass
class Ranked:
    """One tower's lists for every user's held-out event."""

    ranks: Ints  # from 0; DEPTH for a miss
    rows: np.ndarray  # [users, DEPTH]
    interests: Floats
    index: Index


def sequences(log: Log, rules: Rules, min_events: int) -> dict[str, list[Event]]:
    """Each user's clicks in order, after dropping rare items and then users with few clicks."""
    events = [event for batch in log.batches() for event in batch if rules.counts(event.click.type)]
    events = list({(e.user, e.click.item, e.click.type, e.click.time): e for e in events}.values())
    clicks = Counter(event.click.item for event in events)
    users: dict[str, list[Event]] = {}
    for event in events:
        if clicks[event.click.item] >= min_events:
            users.setdefault(event.user, []).append(event)
    users = {user: mine for user, mine in users.items() if len(mine) >= max(min_events, 3)}
    if not users:
        raise InputFileError(f"no user has {min_events} events on items with as many: pass a lower --min-events")
    return users


class LeaveOneOut:
    def __init__(
        self, users: dict[str, list[Event]], recipe: Recipe, items: Descriptions, profiles: Descriptions
    ) -> None:
        self._users, self._profiles = users, profiles.attributes
        self._rules = Rules(recipe.history)
        training = recipe.training.model_copy(update={"held_out": 0.0, "max_users": len(users) + 10})
        self.learner = learner = Learner(Recipe(recipe.history, recipe.tower, training, recipe.schedule))
        learner.expect(items, profiles)
        # The protocol has no present, so all clicks count as one moment's traffic.
        fresh, votes = learner.collector.observe([e for mine in users.values() for e in mine[:-2]], 0, -1)
        learner.count(fresh, [replace(click, time=0) for click in votes])
        for item in dict.fromkeys(event.click.item for mine in users.values() for event in mine):
            if item not in learner.catalogue.items.rows:  # every item competes, clicked in training or not
                learner.describe(item, items.attributes.get(item, ""))
        self._requests = {back: list(self._requests_before(back)) for back in (2, 1)}
        self._runner: Runner | None = None
        self.curve: list[dict[str, float]] = []  # validation figures after each pass

    def train(self, progress: Progress) -> float:
        """Fit, stopping early on validation NDCG@10. Returns the seconds taken."""
        began = time.perf_counter()

        def judge(learner: Learner) -> float:
            ranks = self.rank(back=2).ranks
            gain = float(((ranks < 10) / np.log2(ranks + 2)).mean())
            self.curve.append({"seconds": time.perf_counter() - began, "hr@10": float((ranks < 10).mean())})
            import os
            if os.environ.get("V"): print(self.curve[-1], (ranks<50).mean(), flush=True)
            return gain

        fit(self.learner, progress, judge, last_pace=0.02)
        return time.perf_counter() - began

    def rank(self, back: int, with_tower: bool = True) -> Ranked:
        """Rank all items but the user's earlier ones, for their last event (1) or the one before (2)."""
        learner = self.learner
        learner.optimiser.make_room()
        network = learner.network.snapshot()
        with np.errstate(divide="ignore"):
            popularity = np.log(learner.shares()).astype(np.float32)
        weights = Weights(network, popularity, Tail.empty(), Record(0, 0))
        index = Index(weights, Refresh([], [], {}, 0), Shelf(ListSettings()))
        self._runner = self._runner or Runner(network, self._rules.session_max, 64 << 20)
        self._runner.load(network)
        interests = self._runner.interests(self._requests[back]) * np.float32(with_tower)
        users = self._users.values()
        lengths = np.array([len(mine) - back for mine in users])
        earlier = index.rows(event.click.item for mine in users for event in mine[:-back])
        rows = index.search_exactly(interests, Seen(earlier, lengths.cumsum() - lengths, lengths.cumsum()), DEPTH).rows
        found = rows == index.rows(mine[-back].click.item for mine in users)[:, None]
        return Ranked(np.where(found.any(axis=1), found.argmax(axis=1), DEPTH), rows, interests, index)

    def _requests_before(self, back: int) -> Iterator[Request]:
        for user, mine in self._users.items():
            history = History.decode(None)
            for event in mine[:-back]:
                self._rules.apply(history, event)
            stretch = Stretch.of(history, self._rules, self._profiles.get(user, ""))
            yield Request(user, stretch, len(stretch.session) - 1, 0)
