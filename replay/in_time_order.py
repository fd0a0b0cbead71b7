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
from liverecall.model.item_table import ItemTable
from liverecall.model.vocabulary import Ints, Vocabulary
from liverecall.replay.baselines.task import Task
from liverecall.replay.baselines.tuning import tuned_baselines
from liverecall.replay.data import DEPTH, EvaluationData
from liverecall.replay.pairs import Clicks, read_clicks
from liverecall.replay.results import ALONE, SHOWN, Results, Scorer, bands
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
    repeats = configs[0].history.exclude_seen == "none"
    if not clicks.scored(targets, repeats).any():
        raise InputFileError(
            f"from {format_time(data.test_from)} on, no user clicks a second item within a visit, so there is "
            "nothing to score: pass an earlier --test-from, or use `liverecall evaluate`"
        )
    wanted = np.where(targets >= 0, clicks.item[targets], 0)
    with ThreadPoolExecutor(1) as pool:  # the baselines are compiled, and leave the GIL to the towers
        baselines = pool.submit(_baselines, data, clicks, wanted, repeats)
        towers = [
            scorer
            for place, config in enumerate(configs)
            for scorer in _tower(data, config, clicks, wanted, progress, None if place else recalls)
        ]
        return _results(data, configs[0], clicks, targets, towers + baselines.result())


def _baselines(data: EvaluationData, clicks: Clicks, wanted: Ints, repeats: bool) -> list[Scorer]:
    names, item_filter = clicks.items.names, ItemFilter(data.lists)
    groups = item_filter.groups(names, items := clicks.catalogue.find(names))
    groups[[not item.available for item in items]], groups[0] = BLOCKED, UNCAPPED
    task, scorers = Task(clicks, groups, item_filter.cap, repeats, data.frozen), []
    for name, (lists_of, params) in tuned_baselines(task).items():
        scorers.append(scorer := Scorer(name, clicks.attributes, is_tower=False))
        done = 0
        for lists in lists_of(task, params, clicks.test_start, len(clicks.item), DEPTH, 1):
            scorer.add(wanted[done : done + len(lists)], lists)
            done += len(lists)
        tuned = {"half_life": params.half_life} if name == "popularity" else params._asdict()
        scorer.facts["settings"] = {k: format_duration(v) if "half_life" in k else v for k, v in tuned.items()}
    return scorers


def _tower(
    data: EvaluationData,
    config: TrainingConfig,
    clicks: Clicks,
    wanted: Ints,
    progress: Progress,
    recalls: IO[bytes] | None,
) -> list[Scorer]:
    """What is served, and the tower alone if that is something else."""
    name, began, done, top_n = config.tower.tower, time.perf_counter(), 0, data.lists.top_n
    served, alone = (Scorer(label, clicks.attributes, is_tower=True) for label in (name, name + ALONE))
    run = Replay(data, config, max(DEPTH, top_n), lambda task, *counts: progress(f"{name}: {task}", *counts))
    trained, serving, rows = time.perf_counter(), 0.0, _RowsInLog(clicks.items)
    for events, result in run.results():
        lists, sources = np.zeros((2, len(events), DEPTH), np.int32), np.zeros((len(events), DEPTH), np.int8)
        if result.lists and result.recommender:
            places = {id(event): place for place, event in enumerate(events)}
            answered, table = [places[id(event)] for event in result.answered], result.recommender.index.table
            lists[:, answered] = [rows.of(table)[top.rows[:, :DEPTH]] for top in (result.lists.top, result.lists.tower)]
            sources[answered] = result.lists.sources[:, :DEPTH]
            alone.add_interests(result.lists.interests, result.lists.tower.interests[:1, :SHOWN])
            for place in np.argsort(answered).tolist() if recalls else ():
                recall = result.recalls[place]
                cut = {part: getattr(recall, part)[:top_n] for part in ("item_ids", "scores", "interests")}
                assert recalls
                recalls.write(encode(replace(recall, **cut)) + b"\n")
        served.add(wanted[done : done + len(events)], lists[0], sources)
        alone.add(wanted[done : done + len(events)], lists[1])
        done, serving = done + len(events), serving + sum(result.seconds.values())
    scorers = [served, alone] if data.lists.blend else [alone]
    scorers[0].name, scorers[0].facts = (
        name,
        {
            "train_seconds": trained - began,
            "replay_seconds": time.perf_counter() - trained,
            "serve_microseconds": serving / done * 1e6,
            "rounds": run.rounds,
            "withheld": run.withheld,
            "half_life": format_duration(run.learner.counter.half_life),
            **({"index_recall": float(np.mean(run.index_recalls))} if run.index_recalls else {}),
        },
    )
    return scorers


class _RowsInLog:
    """An item table's rows, as those of the log's items."""

    def __init__(self, items: Vocabulary) -> None:
        self._items, self._rows = items, np.zeros(0, np.int64)
        self._table: ItemTable | None = None

    def of(self, table: ItemTable) -> Ints:
        known = self._rows if table is self._table else self._rows[:0]
        if len(known) < len(table):
            self._table, self._rows = table, np.append(known, self._items.find(table.names[len(known) : len(table)]))
        return self._rows


def _results(
    data: EvaluationData, config: TrainingConfig, clicks: Clicks, targets: Ints, scorers: list[Scorer]
) -> Results:
    test = slice(clicks.test_start, None)
    kinds = np.where(targets >= 0, clicks.kind[targets], Transition.NONE)
    pairs = clicks.scored(targets, config.history.exclude_seen == "none")
    repeats, returning = (kinds == Transition.REPEAT) & ~pairs, clicks.returning[test] > 0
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
