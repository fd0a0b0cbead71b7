"""`liverecall replay`: towers and baselines on the same pairs."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import numpy as np
from msgspec.structs import replace

from liverecall.errors import InputFileError
from liverecall.events.history import HistoryPolicy, Transition
from liverecall.events.times import format_time
from liverecall.events.wire import encode
from liverecall.model.item_filter import BLOCKED, UNCAPPED, ItemFilter
from liverecall.model.ranking import MISS, ranks_of
from liverecall.model.vocabulary import Ints
from liverecall.replay.baselines import Baselines
from liverecall.replay.data import DEPTH, EvaluationData
from liverecall.replay.pairs import Clicks, read_clicks
from liverecall.replay.results import SHOWN, Results, Scorer, bands
from liverecall.replay.run import Replay
from liverecall.settings import DAY, HOUR, MINUTE, format_duration
from liverecall.trainer.fit import Progress
from liverecall.trainer.learner import TrainingConfig

_POSITIONS = {"1": 1, "2": 2, "3-4": 3, "5-9": 5, "10-49": 10, "50+": 50}
_AGES = {"<10 min": 0, "<1 hour": 10 * MINUTE, "<6 hours": HOUR, "<1 day": 6 * HOUR, "<1 week": DAY, "older": 7 * DAY}


def replay(
    data: EvaluationData, configs: list[TrainingConfig], progress: Progress, recalls: IO[bytes] | None = None
) -> Results:
    """`recalls` gets the first tower's lists."""
    if not data.log.count_between(0, data.test_from):
        raise InputFileError(f"no event comes before {format_time(data.test_from)}: pass a later --test-from")
    progress("Finding pairs", 0, 1)
    clicks = read_clicks(data, HistoryPolicy(configs[0].history))
    progress("Finding pairs", 1, 1)
    targets = clicks.targets(clicks.test_start, len(clicks.item))
    if not (clicks.kind[targets[targets >= 0]] == Transition.PAIR).any():
        raise InputFileError(
            f"from {format_time(data.test_from)} on, no user clicks a second item within a visit, so there is "
            "nothing to score: pass an earlier --test-from, or use `liverecall evaluate`"
        )
    wanted = np.where(targets >= 0, clicks.item[targets], 0)
    with ThreadPoolExecutor(1) as pool:  # the baselines are compiled, and leave the GIL to the towers
        baselines = pool.submit(_baselines, data, clicks, wanted)
        towers = [
            _tower(data, config, clicks, wanted, progress, None if place else recalls)
            for place, config in enumerate(configs)
        ]
        return _results(data, configs[0], clicks, targets, towers + baselines.result())


def _baselines(data: EvaluationData, clicks: Clicks, wanted: Ints) -> list[Scorer]:
    names, item_filter = clicks.items.names, ItemFilter(data.lists)
    groups = item_filter.groups(names, items := clicks.catalogue.find(names))
    groups[[not item.available for item in items]], groups[0] = BLOCKED, UNCAPPED
    baselines, scorers = Baselines(clicks, groups, item_filter.cap), []
    for name, params in zip(("popularity", "co-visitation"), baselines.tune()):
        scorers.append(scorer := Scorer(name, clicks.attributes, is_tower=False))
        done = 0
        for lists in baselines.lists(params, clicks.test_start, len(clicks.item), DEPTH):
            scorer.add(ranks_of(wanted[done : done + len(lists)], lists), lists)
            done += len(lists)
        tuned = params._asdict() if params.pair_half_life else {"half_life": params.half_life}
        scorer.facts["settings"] = {k: format_duration(v) if "half_life" in k else v for k, v in tuned.items()}
    return scorers


def _tower(
    data: EvaluationData,
    config: TrainingConfig,
    clicks: Clicks,
    wanted: Ints,
    progress: Progress,
    recalls: IO[bytes] | None,
) -> Scorer:
    name, began, done = config.tower.tower, time.perf_counter(), 0
    scorer, names, top_n = Scorer(name, clicks.attributes, is_tower=True), clicks.items.names, data.lists.top_n
    run = Replay(data, config, max(DEPTH, top_n), lambda task, *counts: progress(f"{name}: {task}", *counts))
    trained, serving = time.perf_counter(), 0.0
    for events, result in run.results():
        made = {id(event): recall for event, recall in zip(result.answered, result.recalls)}
        ranks, lists = np.full(len(events), MISS, np.int16), np.zeros((len(events), SHOWN), np.int64)
        for place, (event, target) in enumerate(zip(events, wanted[done : done + len(events)].tolist())):
            if recall := made.get(id(event)):
                if names[target] in recall.item_ids:
                    ranks[place] = recall.item_ids.index(names[target])
                lists[place, : len(recall.item_ids)] = clicks.items.find(recall.item_ids[:SHOWN])
                if recalls:
                    cut = {part: getattr(recall, part)[:top_n] for part in ("item_ids", "scores", "interests")}
                    recalls.write(encode(replace(recall, **cut)) + b"\n")
        scorer.add(ranks, lists)
        if result.recalls:
            scorer.add_interests(result.interests, result.recalls[0].interests[:SHOWN])
        done, serving = done + len(events), serving + sum(result.seconds.values())
    scorer.facts = {
        "train_seconds": trained - began,
        "replay_seconds": time.perf_counter() - trained,
        "serve_microseconds": serving / done * 1e6,
        "rounds": run.rounds,
        "withheld": run.withheld,
        "half_life": format_duration(run.learner.popularity.half_life),
    }
    if run.index_recalls:
        scorer.facts["index_recall"] = float(np.mean(run.index_recalls))
    return scorer


def _results(
    data: EvaluationData, config: TrainingConfig, clicks: Clicks, targets: Ints, scorers: list[Scorer]
) -> Results:
    test = slice(clicks.test_start, None)
    kinds = np.where(targets >= 0, clicks.kind[targets], Transition.NONE)
    pairs, repeats, returning = kinds == Transition.PAIR, kinds == Transition.REPEAT, clicks.returning[test] > 0
    hours: dict[str, float] = {f"{hour:02}": hour for hour in range(24)}
    users = {"new": pairs & ~returning, "returning": pairs & returning}
    has_long_term = returning | (clicks.position[test] > config.history.session_max)
    excluding = config.history.exclude_seen == "window"
    period = f"{format_time(data.test_from)} to {format_time(clicks.time[-1])}"
    return Results(
        "Replay in time order",
        [
            *data.log.summary(),
            f"Tested from {period} UTC, on {pairs.sum():,} pairs",
        ],
        scorers,
        clicks.user[test],
        pairs,
        {
            "hour of the day (UTC)": bands(clicks.time[test] // HOUR % 24, hours, pairs),
            "position in the visit": bands(clicks.position[test], dict(_POSITIONS), pairs),
            "user": {label: chosen for label, chosen in users.items() if chosen.any()},
            "age of the target item": bands(clicks.age[targets], dict(_AGES), pairs),
        },
        {"repeats": repeats, "first clicks of return visits": kinds == Transition.RETURN},
        {
            "same_timestamp": float((clicks.time[test] == clicks.time[targets])[pairs].mean()),
            "without_long_term": float(1 - has_long_term[pairs].mean()),
            "lost_to_exclude_seen": float(excluding * repeats.sum() / (repeats.sum() + pairs.sum())),
        },
    )
