import gc
import random
import subprocess
import sys
from dataclasses import replace

import pytest
from kafka.partitioner import murmur2

from liverecall.engine.explain import explain
from liverecall.events.history import History
from liverecall.events.item_update import ItemUpdate
from liverecall.events.settings import HistorySettings
from liverecall.model.search.blend import Source
from liverecall.model.settings import ListSettings
from liverecall.stream.metrics import WorkerMetrics
from liverecall.stream.router import RoutedBatch
from liverecall.topics.partitioner import partition_of
from tests.support import ITEMS, SHOP, TOWER_ALONE, LocalEngine, click, says, shoppers


def count(items, attribute):
    return sum(attribute in SHOP.attributes[item].split("\n") for item in items)


def test_a_user_with_two_interests_gets_items_of_both(version):
    visit = [SHOP.items_by[category, "Elm"][n] for n in range(2) for category in ("coffee", "cycling")]
    listed = LocalEngine(version).items(*(click("u", item, n) for n, item in enumerate(visit)))
    assert min(count(listed, "category=coffee"), count(listed, "category=cycling")) >= 10  # of 40 each


@pytest.mark.parametrize("brand", ["Alder", "Hazel"])
def test_a_long_term_brand_preference_shows_in_a_new_session(version, brand):
    past = [click("u", SHOP.items_by[category, brand][0], n * 1000) for n, category in enumerate(SHOP.categories[2:])]
    now = click("u", SHOP.items_by["coffee", "Birch"][0], 86_400)
    with_past, without = LocalEngine(version).items(*past, now)[:8], LocalEngine(version).items(now)[:8]
    assert count(with_past, f"brand={brand}") >= 5 > 2 >= count(without, f"brand={brand}")


@pytest.mark.parametrize(("scope", "left_out"), [("window", {0, 1}), ("session", {1}), ("none", set())])
def test_exclude_seen_leaves_out_what_it_says(version, scope, left_out):
    local = LocalEngine(version, HistorySettings(exclude_seen=scope), ListSettings(top_n=1000))
    listed = local.items(click("u", ITEMS[0]), click("u", ITEMS[1], 5000))
    assert set(ITEMS) - set(listed) == {ITEMS[n] for n in left_out}


def test_a_dislike_only_removes_its_item_even_as_a_first_event(version):
    local = LocalEngine(version, lists=TOWER_ALONE)
    before = local.items(click("u", ITEMS[0]))
    assert local.items(click("u", before[0], 1, type="dislike"))[:49] == before[1:]
    assert len(local.items(click("v", ITEMS[0], type="dislike"))) == 50


def test_latest_gives_each_users_last_list_of_every(version):
    events = shoppers(30, seed=5)
    every = {recall.user_id: recall for recall in LocalEngine(version).process(events).recalls}
    latest = LocalEngine(version, publish="latest").process(events).recalls
    assert len(latest) == len(every)
    for recall in latest:
        assert recall.event == every[recall.user_id].event
        assert recall.scores == pytest.approx(every[recall.user_id].scores, abs=0.002)


def test_serving_leaves_the_garbage_collector_no_cycles_and_nothing_to_walk_for_each_user(version, no_gc):
    local, metrics = LocalEngine(version), WorkerMetrics()

    def serve(users):
        result = local.process([click(f"u{n}", ITEMS[n % 50]) for n in users])
        metrics.count(RoutedBatch(), result, 0)

    serve(range(10))
    gc.collect()
    before = len(gc.get_objects())
    serve(range(10, 1000))
    assert gc.collect() == 0
    assert len(gc.get_objects()) - before < 100


def test_a_refresh_keeps_the_cache_and_new_weights_or_a_new_profile_do_not(trained):
    local = LocalEngine(version := trained.require())
    changes = [
        lambda: None,
        lambda: local.model.load(replace(version, name="refreshed")),
        lambda: local.model.load(trained.require()),
        lambda: local.profiles.update(u="plan=gold"),
        lambda: None,
    ]
    hits = []
    for n, change in enumerate(changes):
        change()
        local.process([click("u", ITEMS[n], n)])
        hits.append(local.encoder.hits)
    assert hits == [0, 1, 1, 1, 2]


def test_the_cache_is_bounded(version):
    local = LocalEngine(version, cache_mb=1)
    assert len(local.process([click(str(n), ITEMS[0]) for n in range(1500)]).recalls) == 1500
    assert len(local.encoder.cache) < 600


def test_forgetting_drops_the_users_lists_record_and_cache(version):
    local = LocalEngine(version)
    local.process([click("u", ITEMS[0])])
    result = local.process([click("u", ITEMS[1], 1), click("u", "", 2, type="forget")])
    assert (result.applied.forgotten, result.recalls, result.writes[b"uu"]) == (["u"], [], None)
    assert not local.encoder.cache


def test_an_explanation_is_of_the_list_that_was_served(version):
    local = LocalEngine(version)
    served = local.process(
        [click("u", ITEMS[n], n * 400 * n) for n in range(4)] + [click("u", ITEMS[9], 3601)]
    ).recalls[-1]
    history = History.decode(local.histories.read([b"uu"])[0])
    why = explain("u", history, "", local.model.recommender)
    assert [reason.item for reason in why.reasons] == served.item_ids
    assert [reason.score for reason in why.reasons] == pytest.approx(served.scores, abs=0.002)
    assert {Source.TOWER, Source.NEIGHBOURS} <= {source for reason in why.reasons for source in reason.sources}
    assert why.attention.sum(axis=1) == pytest.approx([1] * 4)


def test_users_are_placed_as_kafkas_clients_place_keys():
    keys = [random.Random(n).randbytes(n % 40) for n in range(300)]
    assert partition_of(keys, 12) == [(murmur2(key) & 0x7FFFFFFF) % 12 for key in keys]


def test_replay_loads_no_kafka_client_and_help_loads_no_torch():
    check = "import sys, liverecall.{}; assert not {{'faust', 'kafka', {!r}}} & set(sys.modules)"
    for module, banned in (("replay.in_time_order", "aiokafka"), ("cli.main", "torch")):
        assert subprocess.run([sys.executable, "-c", check.format(module, banned)]).returncode == 0


def test_a_session_stored_under_a_higher_session_max_is_cut_anew(version):
    before, after = LocalEngine(version), LocalEngine(version, HistorySettings(session_max=20))
    before.process([click("u", item, n) for n, item in enumerate(ITEMS[:30])])
    after.histories = before.histories
    assert len(after.items(click("u", ITEMS[40], 40, type="dislike"))) == 50


def test_a_forget_counts_even_while_the_users_clock_is_ahead_and_its_resend_does_not(version):
    local, requests = LocalEngine(version), [click("u", "", seconds, type="forget") for seconds in (10, 30)]
    for ahead, request in zip((3600, 3620), requests):
        local.process([click("u", ITEMS[0], ahead)])
        assert local.process([request]).applied.forgotten == ["u"]
    local.process([click("u", ITEMS[0], 4000)])
    assert local.process(requests).applied.forgotten == []


def test_a_newly_described_item_counts_by_its_attributes_at_once_even_in_a_cached_session(version):
    local, garden = LocalEngine(version), ItemUpdate("brand=Elm\ncategory=garden")
    assert count(local.items(click("early", "novelty"))[:20], "category=garden") < 10
    local.model.merge(says(novelty=garden))
    assert count(local.items(click("late", "novelty"))[:20], "category=garden") >= 15
    early, late = (local.process([click(user, "other", 1)]).lists.interests for user in ("early", "late"))
    assert early == pytest.approx(late, abs=1e-5)


def test_a_change_of_stock_keeps_the_cache(version):
    local = LocalEngine(version)
    local.process([click("u", ITEMS[0])])
    local.model.merge(says(**{ITEMS[0]: ItemUpdate(available=False), ITEMS[9]: ItemUpdate("price=1")}))
    local.process([click("u", ITEMS[1], 1)])
    assert local.encoder.hits == 1


def test_the_owners_attribute_outranks_the_one_on_a_users_own_click(version):
    local = LocalEngine(version)
    assert local.items(click("a", ITEMS[0], attributes="category=garden")) == local.items(click("b", ITEMS[0]))


def test_a_buyer_of_more_than_history_max_items_is_not_shown_any_of_them(version):
    local = LocalEngine(version, HistorySettings(history_max=20, session_max=10), ListSettings(top_n=1000))
    listed = local.items(*(click("u", item, n, type="purchase") for n, item in enumerate(ITEMS[:200])))
    assert set(listed) == set(ITEMS[200:])
