"""The papers' protocol: each user's last event tests, the one before validates, and the rest trains."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from liverecall.engine.live_model import LiveModel
from liverecall.engine.recommender import Recommender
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
from liverecall.model.ranking import gains, ranks_of
from liverecall.model.search.index import SearchPlan
from liverecall.model.settings import ListSettings
from liverecall.model.vocabulary import Ints
from liverecall.replay.data import DEPTH
from liverecall.replay.results import ALONE, SHOWN, Results, Scorer, bands
from liverecall.settings import DAY
from liverecall.trainer.fit import Progress, fit
from liverecall.trainer.learner import Learner, TrainingConfig
from liverecall.trainer.versions import build_version, build_weights, start_over

# People rate and review in a few sittings, months apart. So by default all of a user's events are one visit,
# cut into sessions, and whatever came before is long-term.
HISTORY_DEFAULTS = {"session_gap": 3650 * DAY, "window": 3650 * DAY, "session_max": 20, "history_max": 200}
_VALIDATING_USERS = 3000  # after each pass
_BLEND_USERS = 40_000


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
        learner.count(*learner.collector.observe([e for mine in users.values() for e in mine[:-2]], 0, -1))
        # Every item competes, clicked in training or not.
        every = dict.fromkeys(event.click.item for mine in users.values() for event in mine)
        learner.items.merge(from_file(((item, ItemUpdate(available=True)) for item in every), items.read_at + 1))
        learner.items.admit_described(every)
        self.requests = {back: list(self._requests_before(back)) for back in (2, 1)}
        self.model = LiveModel(self._policy, ListSettings(top_n=DEPTH), 64, learner.items.catalogue)
        self.curve: list[dict[str, float]] = []  # validation figures after each pass

    def train(self, progress: Progress) -> dict[str, float]:
        """Fit the tower, stopping early on validation NDCG@10, and then the blend. Returns the tower's time."""
        began, cpu = time.perf_counter(), time.process_time()
        some = slice(0, None, max(len(self._users) // _VALIDATING_USERS, 1))

        def validation_score(learner: Learner) -> float:
            lists = self._recommender(blend=False).recommend(self.requests[2][some])
            ranks = ranks_of(self.targets(2)[some], lists.top.rows)
            self.curve.append({"seconds": time.perf_counter() - began, "hr@10": float((ranks < 10).mean())})
            return float(gains(ranks, "ndcg@10").mean())

        fit(self.learner, progress, validation_score, last_lr_scale=0.02)
        seconds = {"train_seconds": time.perf_counter() - began, "train_cpu_seconds": time.process_time() - cpu}
        found = self._recommender().candidates(self.requests[2][:_BLEND_USERS])
        for (rows, features), target in zip(found, self.targets(2)):
            self.learner.blend.add(features.astype(np.float16), rows == target)
        self.learner.blend.fit(anew=True)
        return seconds

    def targets(self, back: int) -> Ints:
        """Each user's last item (1), or the one before (2)."""
        return self.learner.vocabularies.items.find(mine[-back].click.item for mine in self._users.values())

    def test(self, name: str) -> list[Scorer]:
        """What is served, the tower alone, and popularity. Each ranks all items but the user's earlier ones."""
        recommender, attributes, targets = self._recommender(), self.learner.vocabularies.attributes, self.targets(1)
        served, alone = (Scorer(label, attributes, is_tower=True) for label in (name, name + ALONE))
        lists = recommender.recommend(self.requests[1])
        served.add(targets, lists.top.rows, lists.sources)
        alone.add(targets, lists.tower.rows)
        alone.add_interests(lists.interests, lists.tower.interests[:, :SHOWN])
        alone.facts = {"rebuild_microseconds": lists.seconds["tower"] / len(targets) * 1e6}
        alone.facts |= self._step_cost(recommender.encoder)
        recommender.index.use(SearchPlan(margin=1e-3))  # exact, where all affinities are zero
        strangers = [Request("", UserSequence([], []), -1, 0, request.hidden) for request in self.requests[1]]
        (popularity := Scorer("popularity", attributes, is_tower=False)).add(
            targets, recommender.recommend(strangers).top.rows
        )
        return [served, alone, popularity]

    def _recommender(self, blend: bool = True) -> Recommender:
        start_over(self.learner)
        weights = build_weights(self.learner)
        weights.blend = weights.blend if blend else None
        self.model.load(build_version(self.learner, weights))
        assert self.model.recommender
        return self.model.recommender

    def _step_cost(self, encoder: SessionEncoder) -> dict[str, float]:
        """The tower's CPU time for one more click of a cached session, in batches of 256."""
        seconds, requests = 0.0, [request for request in self.requests[1] if request.first][:2048]
        for start in range(0, len(requests), 256):
            batch = requests[start : start + 256]
            before = [replace(r.sequence, session=r.sequence.session[:-1]) for r in batch]
            encoder.interests([Request(r.user, sequence, r.first - 1, 0) for r, sequence in zip(batch, before)])
            began = time.process_time()
            encoder.interests([replace(request, cached=request.first) for request in batch])
            seconds += time.process_time() - began
        return {"step_microseconds": seconds / len(requests) * 1e6} if requests else {}

    def _requests_before(self, back: int) -> Iterator[Request]:
        for user, mine in self._users.items():
            history = History.decode(None)
            for event in mine[:-back]:
                self._policy.apply(history, event)
            sequence = UserSequence.of(history, self._policy, self._profiles.get(user, ""))
            yield Request(
                user, sequence, len(sequence.session) - 1, 0, [e.click.item for e in mine[:-back]], history.summary
            )


def evaluate(
    log: Log,
    configs: list[TrainingConfig],
    items: Descriptions,
    profiles: Descriptions,
    min_events: int,
    progress: Progress,
    blend: bool = True,
) -> Results:
    users, scorers = user_events(log, HistoryPolicy(configs[0].history), min_events), []
    for config in configs:
        name, split = config.tower.tower, LeaveOneOut(users, config, items, profiles)
        seconds = split.train(lambda task, *counts, name=name: progress(f"{name}: {task}", *counts))
        served, alone, popularity = split.test(name)
        served.facts = {**seconds, "validation": split.curve}
        alone.facts |= served.facts
        alone.name = alone.name if blend else name
        scorers += [served, alone] if blend else [alone]
    scorers.append(popularity)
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
