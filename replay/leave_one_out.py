"""The papers' protocol: each user's last event tests, the one before validates, and the rest trains."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from liverecall.engine.session_cache import Request
from liverecall.engine.session_encoder import SessionEncoder
from liverecall.errors import InputFileError
from liverecall.events.event import Event
from liverecall.events.files.descriptions import Descriptions
from liverecall.events.files.log import Log
from liverecall.events.history import History, HistoryPolicy, Outcome
from liverecall.events.item_update import ItemUpdate
from liverecall.model.catalogue import from_file
from liverecall.model.features import UserSequence
from liverecall.model.item_filter import ItemFilter
from liverecall.model.item_table import ItemTable
from liverecall.model.ranking import gains, ranks_of
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.search.index import Index, SearchPlan
from liverecall.model.search.topk import Seen, TopK
from liverecall.model.settings import ListSettings
from liverecall.model.version import Refresh, Weights, WeightsInfo
from liverecall.model.vocabulary import Floats
from liverecall.replay.data import DEPTH
from liverecall.replay.results import SHOWN, Results, Scorer, bands
from liverecall.trainer.fit import Progress, fit
from liverecall.trainer.learner import Learner, TrainingConfig


@dataclass
class Ranked:
    """One tower's lists for every user's held-out event."""

    ranks: NDArray[np.int16]
    top: TopK
    interests: Floats
    seconds: float  # for the tower, from an empty cache


def user_events(log: Log, policy: HistoryPolicy, min_events: int) -> dict[str, list[Event]]:
    """Each user's clicks in order, after dropping rare items and then users with few clicks."""
    histories: dict[str, History] = defaultdict(lambda: History.decode(None))
    counted = (event for batch in log.batches() for event in batch if policy.counts(event.click.type))
    events = [event for event in counted if policy.apply(histories[event.user], event) is not Outcome.DUPLICATE]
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
        self, users: dict[str, list[Event]], config: TrainingConfig, items: Descriptions, profiles: Descriptions
    ) -> None:
        self._users, self._profiles = users, profiles.attributes
        self._policy = HistoryPolicy(config.history)
        training = config.training.model_copy(update={"held_out": 0.0, "max_users": len(users) + 10})
        self.learner = learner = Learner(TrainingConfig(config.history, config.tower, training, config.schedule))
        learner.preload(items, profiles)
        # The protocol has no present, so all clicks count as one window's traffic.
        fresh, distinct = learner.collector.observe([e for mine in users.values() for e in mine[:-2]], 0, -1)
        learner.count(fresh, [replace(click, time=0) for click in distinct])
        # Every item competes, clicked in training or not.
        every = dict.fromkeys(event.click.item for mine in users.values() for event in mine)
        learner.items.merge(from_file(((item, ItemUpdate(available=True)) for item in every), items.read_at + 1))
        learner.items.admit_described(every)
        self.requests = {back: list(self._requests_before(back)) for back in (2, 1)}
        self._encoder: SessionEncoder | None = None
        self.curve: list[dict[str, float]] = []  # validation figures after each pass

    def train(self, progress: Progress) -> dict[str, float]:
        """Fit, stopping early on validation NDCG@10. Returns the time taken."""
        began, cpu = time.perf_counter(), time.process_time()

        def validation_score(learner: Learner) -> float:
            ranks = self.rank(back=2).ranks
            gain = float(gains(ranks, "ndcg@10").mean())
            self.curve.append({"seconds": time.perf_counter() - began, "hr@10": float((ranks < 10).mean())})
            return gain

        fit(self.learner, progress, validation_score, last_lr_scale=0.02)
        return {"train_seconds": time.perf_counter() - began, "train_cpu_seconds": time.process_time() - cpu}

    def rank(self, back: int, with_tower: bool = True) -> Ranked:
        """Rank all items but the user's earlier ones, for their last event (1) or the one before (2)."""
        learner = self.learner
        network = learner.snapshot()
        with np.errstate(divide="ignore"):
            popularity = np.log(learner.shares()).astype(np.float32)
        table = ItemTable(network, learner.items.catalogue, ItemFilter(ListSettings()))
        weights = Weights(network, popularity, FaissIndex.empty(), WeightsInfo(0, 0), np.zeros(0, np.float32))
        index = Index(table, weights, Refresh(), SearchPlan())
        self._encoder = self._encoder or SessionEncoder(network, self._policy.session_max, 64 << 20)
        self._encoder.load(table)
        began = time.perf_counter()
        interests = self._encoder.interests(self.requests[back]) * np.float32(with_tower)
        seconds = time.perf_counter() - began
        users = self._users.values()
        lengths = np.array([len(mine) - back for mine in users])
        earlier = index.rows(event.click.item for mine in users for event in mine[:-back])
        top = index.search_exactly(interests, Seen(earlier, lengths.cumsum() - lengths, lengths.cumsum()), DEPTH)
        targets = index.rows(mine[-back].click.item for mine in users)
        return Ranked(ranks_of(targets, top.rows), top, interests, seconds)

    def scorer(self, name: str, is_tower: bool) -> Scorer:
        ranked, scorer = self.rank(1, is_tower), Scorer(name, self.learner.vocabularies.attributes, is_tower)
        scorer.add(ranked.ranks, ranked.top.rows)
        if is_tower:
            scorer.add_interests(ranked.interests, ranked.top.interests[:, :SHOWN].ravel().tolist())
            scorer.facts = {"rebuild_microseconds": ranked.seconds / len(ranked.ranks) * 1e6, **self._step_cost()}
        return scorer

    def _step_cost(self) -> dict[str, float]:
        """The tower's CPU time for one more click of a cached session, in batches of 256."""
        assert self._encoder
        seconds, requests = 0.0, [request for request in self.requests[1] if request.first][:2048]
        for start in range(0, len(requests), 256):
            batch = requests[start : start + 256]
            before = [replace(r.sequence, session=r.sequence.session[:-1]) for r in batch]
            self._encoder.interests([Request(r.user, sequence, r.first - 1, 0) for r, sequence in zip(batch, before)])
            began = time.process_time()
            self._encoder.interests([replace(request, cached=request.first) for request in batch])
            seconds += time.process_time() - began
        return {"step_microseconds": seconds / len(requests) * 1e6} if requests else {}

    def _requests_before(self, back: int) -> Iterator[Request]:
        for user, mine in self._users.items():
            history = History.decode(None)
            for event in mine[:-back]:
                self._policy.apply(history, event)
            sequence = UserSequence.of(history, self._policy, self._profiles.get(user, ""))
            yield Request(user, sequence, len(sequence.session) - 1, 0)


def evaluate(
    log: Log,
    configs: list[TrainingConfig],
    items: Descriptions,
    profiles: Descriptions,
    min_events: int,
    progress: Progress,
) -> Results:
    users, scorers = user_events(log, HistoryPolicy(configs[0].history), min_events), []
    for config in configs:
        name, split = config.tower.tower, LeaveOneOut(users, config, items, profiles)
        seconds = split.train(lambda task, *counts, name=name: progress(f"{name}: {task}", *counts))
        scorers.append(scorer := split.scorer(name, is_tower=True))
        scorer.facts |= {**seconds, "validation": split.curve}
    scorers.append(split.scorer("popularity", is_tower=False))
    everyone, lengths = np.ones(len(users), np.bool_), np.array([len(mine) for mine in users.values()])
    sizes: dict[str, float] = {"<20": 0, "20-49": 20, "50-99": 50, "100-299": 100, "300+": 300}
    repeats = [mine[-1].click.item in {event.click.item for event in mine[:-1]} for mine in users.values()]
    kept = (
        f"Kept {len(users):,} users, {len(split.learner.vocabularies.items.rows):,} items and {lengths.sum():,} events"
    )
    shares = {
        "without_long_term": float(np.mean([not request.sequence.long for request in split.requests[1]])),
        "lost_to_exclude_seen": float(np.mean(repeats)),
    }
    breakdowns = {"events of the user": bands(lengths, sizes, everyone)}
    about = [*log.summary(), kept]
    return Results("Leave-one-out", about, scorers, np.arange(len(users)), everyone, breakdowns, shares=shares)
