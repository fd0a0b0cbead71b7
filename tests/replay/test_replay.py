import io
import json
import random
from dataclasses import replace

import numpy as np
import pytest

from liverecall.errors import InputFileError
from liverecall.events.files.descriptions import Descriptions
from liverecall.events.files.log import Log
from liverecall.events.history import HistoryPolicy, Transition
from liverecall.events.settings import HistorySettings, LogSettings
from liverecall.model.ranking import MISS, estimate, gains
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.replay import report
from liverecall.replay.baselines import covisitation, vstan
from liverecall.replay.baselines.covisitation import CovisitationParams
from liverecall.replay.baselines.task import Task
from liverecall.replay.baselines.vstan import VstanParams
from liverecall.replay.data import EvaluationData
from liverecall.replay.in_time_order import replay
from liverecall.replay.pairs import read_clicks
from liverecall.replay.results import Scorer
from liverecall.replay.run import Replay
from liverecall.settings import HOUR
from liverecall.trainer.fit import no_progress
from liverecall.trainer.versions import publish, start_over
from tests.support import NOW, SHOP, click, lists_in, shoppers, small_config, write_log

EVENTS = shoppers(500, days=0.25)
TEST_FROM = NOW - HOUR


def data_of(path, events, start=TEST_FROM):
    return EvaluationData(
        Log([write_log(path, events)], LogSettings()), start, NOW * 2, Descriptions(dict(SHOP.attributes))
    )


def run(path, events):
    lists = io.BytesIO()
    results = replay(data_of(path, events), [small_config(epochs=4)], no_progress, lists)
    return results, [json.loads(line) for line in lists.getvalue().splitlines()]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return run(tmp_path_factory.mktemp("replay") / "log.csv", EVENTS)


def test_pairs_repeats_and_returns_are_told_apart(tmp_path):
    day = 86_400
    visits = [("old", -8 * day), ("seen", -day), ("a", 0), ("a", 0), ("old", 5), ("seen", 10), ("b", 609), ("c", 1209)]
    clicks = read_clicks(
        data_of(tmp_path / "log.csv", [click("u", *visit) for visit in visits], NOW), HistoryPolicy(HistorySettings())
    )
    kinds = [Transition.RETURN, Transition.NONE, Transition.PAIR, Transition.REPEAT, Transition.PAIR, Transition.RETURN]
    assert clicks.kind[clicks.test_start :].tolist() == kinds
    assert clicks.targets(2, 8).tolist() == [4, -1, 5, 6, 7, -1]


def test_metrics_are_as_defined_and_intervals_widen_when_clicks_share_a_user():
    ranks = np.array([0, 2, 20, MISS])
    assert [gains(ranks, metric).sum() for metric in ("hr@20", "ndcg@20", "mrr@50")] == [2, 1.5, 1 + 1 / 3 + 1 / 21]
    values = np.repeat([0.0, 1.0] * 10, 10)
    assert estimate(values, np.arange(200)).error == pytest.approx(1.96 * values.std(ddof=1) / 200**0.5)
    assert estimate(values, np.arange(200) // 10).error == pytest.approx(1.96 * values[::10].std(ddof=1) / 20**0.5)


def test_the_baselines_follow_each_click_and_leave_out_what_was_seen(tmp_path):
    old = [click(f"old{n}", "stale", -90_000) for n in range(9)]
    pairs = [click(f"p{n}", item, n + place / 2) for n in range(2) for place, item in enumerate("ab")]
    events = [*old, *pairs, *(click(f"h{n}", "hot", 10) for n in range(4)), click("u", "a", 20)]
    clicks = read_clicks(data_of(tmp_path / "log.csv", events, NOW + 20_000), HistoryPolicy(HistorySettings()))
    task = Task(clicks, np.zeros(len(clicks.items), np.int32), 0, repeats=False, frozen=False)
    for lists, params, expected in (
        (covisitation.lists, CovisitationParams(), ["hot", "b", "stale"]),
        (covisitation.lists, CovisitationParams(pair_half_life=float(HOUR)), ["b", "hot", "stale"]),
        (vstan.lists, VstanParams(), ["b", "hot", "stale"]),
    ):
        rows = next(lists(task, params, clicks.test_start, len(events), 3, 1))[0]
        assert [clicks.items.names[row] for row in rows] == expected


def test_vstan_weighs_neighbours_by_overlap_and_items_by_their_distance(tmp_path):
    visits = {"like": "abcd", "less": "xbe", "u": "ab"}
    events = [
        click(user, item, n * 10 + step)
        for n, (user, items) in enumerate(visits.items())
        for step, item in enumerate(items)
    ]
    clicks = read_clicks(data_of(tmp_path / "log.csv", events, NOW + 21_000), HistoryPolicy(HistorySettings()))
    task = Task(clicks, np.zeros(len(clicks.items), np.int32), 0, repeats=False, frozen=False)
    rows = next(vstan.lists(task, VstanParams(distance=1.0), clicks.test_start, len(events), 4, 1))[0]
    listed = [clicks.items.names[row] for row in rows]
    assert (listed[0], set(listed[1:3]), listed[3]) == ("c", {"x", "e"}, "d")


@pytest.mark.parametrize("frozen", [False, True])
def test_under_frozen_no_method_learns_in_the_test_and_without_exclude_seen_repeats_are_scored(tmp_path, frozen):
    visits = [click(f"v{n}", item, n * 10 + step) for n in range(100) for step, item in enumerate(["x", "y", "y"])]
    data = replace(data_of(tmp_path / "log.csv", [*EVENTS[-1500:], *visits], NOW), frozen=frozen)
    figures = replay(data, [small_config(history=HistorySettings(exclude_seen="none"))], no_progress).as_json()
    assert list(figures) == ["hybrid", "hybrid-alone", "popularity", "co-visitation", "vstan"]
    for mine in figures.values():
        assert mine["pairs"] == 200
        assert mine["hr@100"] <= 0.5 if frozen else mine["hr@100"] > 0.8


def test_the_tower_beats_the_baselines_on_the_generated_shop_and_each_event_has_a_list(whole):
    results, lists = whole
    figures = results.as_json()
    assert figures["hybrid"]["hr@20"] > figures["co-visitation"]["hr@20"] > 2 * figures["popularity"]["hr@20"]
    assert figures["hybrid"]["rounds"] >= 2
    assert figures["hybrid"]["sources"]["tower"]["hits"] > figures["hybrid"]["sources"]["popularity"]["hits"] > 0
    assert len(lists) == sum(event.click.time >= TEST_FROM for event in EVENTS)


def test_a_seed_repeats_a_run(whole, tmp_path):
    assert run(tmp_path / "log.csv", EVENTS)[1] == whole[1]


@pytest.mark.parametrize("minutes", [13.4, 41.05])
def test_cutting_the_log_leaves_all_earlier_lists_unchanged(whole, tmp_path, minutes):
    cut = run(tmp_path / "log.csv", [event for event in EVENTS if event.click.time < TEST_FROM + minutes * 60_000])[1]
    assert len(cut) > 100
    for early, full in zip(cut, whole[1]):
        assert (early["event"], early["model_version"]) == (full["event"], full["model_version"])
        assert early["scores"] == pytest.approx(full["scores"], abs=0.002)
        assert len(set(early["item_ids"]) - set(full["item_ids"])) <= 1


def test_an_item_is_listed_only_ten_seconds_after_the_refresh_that_follows_its_first_click(tmp_path):
    minute = 60 - NOW // 1000 % 60
    rush = [click(f"fan{n}", "novelty", minute - 30) for n in range(300)]
    probes = [click(f"probe{seconds}", "Elm tent Pro", minute + seconds) for seconds in (-1, 9.999, 10)]
    data = data_of(tmp_path / "log.csv", [*EVENTS, *rush, *probes], NOW - 60_000)
    recalls = [
        recall for _, result in Replay(data, small_config(), 400, no_progress).results() for recall in result.recalls
    ]
    assert ["novelty" in recall.item_ids for recall in recalls[-3:]] == [False, False, True]


def test_replay_and_a_live_worker_give_the_same_lists_from_the_same_model(deployment, tmp_path):
    start = (NOW - HOUR) // 60_000 * 60_000
    events = [event for event in EVENTS if event.click.time < start + 60_000]
    run = Replay(data_of(tmp_path / "log.csv", events, start), small_config(), 50, no_progress)
    weights, deployment.models = run.engine.model.recommender.version.weights, tmp_path / "replayed"
    start_over(run.learner)
    publish(ModelStore(deployment.models), run.learner, weights, None, ListSettings())
    replayed = {recall.user_id: recall for _, result in run.results() for recall in result.recalls}
    deployment.send(events)
    deployment.worker().ready()
    deployment.drain()
    live = lists_in(deployment)
    assert len(replayed) > 5
    for user, recall in replayed.items():
        assert live[user].scores == pytest.approx(recall.scores, abs=0.002)
        assert len(set(live[user].item_ids) - set(recall.item_ids)) <= 1


def test_the_live_hit_rate_equals_the_one_on_replays_pairs(deployment, tmp_path):
    deployment.send(events := EVENTS[:1500])
    worker = deployment.worker("--publish=every").ready()
    deployment.drain()
    lists = {
        (r["user_id"], r["event"]["timestamp"]): r["item_ids"]
        for r in (json.loads(m.value()) for m in deployment.read(deployment.kafka.recalls_topic))
    }
    clicks = read_clicks(data_of(tmp_path / "log.csv", events, 0), HistoryPolicy(HistorySettings()))
    pairs = [(events[clicks.previous[n]], events[n]) for n in np.flatnonzero(clicks.kind == Transition.PAIR)]
    hits = sum(second.click.item in lists[first.user, first.click.time][:20] for first, second in pairs)
    assert (worker.metric("pairs_total"), worker.metric("hits_total")) == (len(pairs), hits)


def test_the_report_says_in_words_what_is_wrong_and_keeps_the_logs_text_as_text(tmp_path):
    """Everyone alternates between two items, then leaves for a random one."""
    items = [["a", "b", "a", "b", f"c{random.Random(n).randrange(90)}"] for n in range(400)]
    events = [click(f"u{n}", item, n * 10 + place) for n, mine in enumerate(items) for place, item in enumerate(mine)]
    data = data_of(tmp_path / "<script>.csv", events, NOW + 3_500_000)
    results = replay(data, [small_config()], no_progress)
    results.scorers[0].add_interests(np.ones((9999, 4, 8), np.float32), np.zeros(9999, np.int32))
    report.write(results, tmp_path)
    page = (tmp_path / "report.html").read_text()
    for words in (
        "ties with",
        "What each source gave",
        "have collapsed",
        "history is empty for 100%",
        "exclude_seen rules out 50%",
        "&lt;script&gt;",
    ):
        assert words in page
    assert "<script" not in page


def test_a_test_window_without_pairs_is_refused(tmp_path):
    with pytest.raises(InputFileError, match="nothing to score"):
        replay(
            data_of(tmp_path / "log.csv", [click("u", "a"), click("v", "b", 9)], NOW + 1), [small_config()], no_progress
        )


def test_diversity_counts_each_attribute_apart_and_no_empty_place():
    scorer = Scorer("t", ["", *(f"category=toys\nprice={price}" for price in range(3))], is_tower=False)
    scorer.add(np.zeros(1, np.int64), np.array([[1, 2, 3, 0]]))
    assert scorer.spread()["diversity@20"] == 0.5
