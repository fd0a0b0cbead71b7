import numpy as np
import pytest
import torch

from liverecall.events.event import Click
from liverecall.events.files.descriptions import Descriptions
from liverecall.events.history import HistoryPolicy
from liverecall.events.settings import HistorySettings
from liverecall.model.settings import ListSettings
from liverecall.model.vocabulary import Vocabulary
from liverecall.settings import DAY, MINUTE
from liverecall.trainer import loss
from liverecall.trainer.counting import CountedClick, Counter, Role
from liverecall.trainer.examples import ExampleCollector
from liverecall.trainer.learner import Learner
from liverecall.trainer.settings import TrainingSettings
from liverecall.trainer.versions import build_version
from tests.support import ITEMS, NOW, LocalEngine, click, learner_of, shoppers, small_config, version_of


@pytest.mark.parametrize("next_items", [1, 3])
def test_the_gradients_by_hand_equal_autograds(next_items):
    learner = learner_of(shoppers(50))
    learner.observe(shoppers(40, seed=2))
    learner.close_window()
    learner.optimiser.make_room()
    batch, network = (
        next(learner.windows[0].batches(200, 100, next_items, learner.policy, learner.random)),
        learner.network,
    )
    embedded = network.embed(batch.features, batch.clicks, batch.profiles)
    interests, items = (part.detach().requires_grad_() for part in loss.forward(network, embedded, batch))
    total, *gradients = loss.gradients(network, batch, interests, items)

    scores = ((interests @ items.T).amax(1) + torch.tensor(batch.bias).float()).scatter(
        1, torch.tensor(batch.seen), -1e9
    )
    chances = scores.log_softmax(1).gather(1, targets := torch.tensor(batch.targets))
    expected = -(chances * loss.target_shares(targets)).sum()
    expected.backward()
    assert total == pytest.approx(expected.item(), rel=1e-4)
    torch.testing.assert_close(gradients[0], interests.grad, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(gradients[1][1:], items.grad[1:], atol=1e-3, rtol=1e-3)


def test_each_click_of_a_visit_is_an_example_once_even_across_the_session_cut():
    collector = ExampleCollector(HistoryPolicy(HistorySettings(session_max=3)), TrainingSettings(held_out=0))
    events = [click("u", item, n) for n, item in enumerate("abcde")]
    for part in (events[:2], events[1:], [click("u", "f", 5000)]):
        collector.observe(part, NOW, -1)
    shown = [
        ([c.item for c in one.sequence.long], [c.item for c in one.sequence.session], one.first)
        for one in collector.sequences
    ]
    assert shown == [([], list("abcd"), 1), (list("abc"), list("de"), 1)]


def popularity_of(turnover):
    """Ten days of clicks on 300 items, whose ranking is drawn anew every `turnover`."""
    random, counter = np.random.default_rng(0), Counter(Vocabulary(["", *map(str, range(300))]))
    times = NOW + np.sort(random.integers(min(10 * DAY, 100 * turnover), size=20_000))
    items = (random.zipf(1.5, len(times)) + (times - NOW) // turnover * 37) % 300
    counted = [CountedClick(Click(time, str(item)), Role.OPENING) for time, item in zip(times.tolist(), items)]
    for start in range(0, len(counted), 200):
        counter.add(counted[start : start + 200], 2 * NOW)
    return counter


def test_the_half_life_follows_how_fast_demand_changes():
    assert popularity_of(20 * MINUTE).half_life <= 5 * MINUTE
    assert popularity_of(1000 * DAY).half_life >= DAY / 2


def crowd(name, count, seconds, item=None):
    return [click(f"{name}{n}", item or ITEMS[n % 50], seconds) for n in range(count)]


def test_a_client_whose_clock_is_ahead_counts_as_clicking_now():
    learners = []
    for seconds in (10, 20_000):
        learners.append(learner := Learner(small_config()))
        learner.observe([*crowd("a", 300, 10), *(click("wild", f"w{n}", seconds) for n in range(30))])
    np.testing.assert_allclose(learners[0].counter.shares(), learners[1].counter.shares(), rtol=0.2)
    assert learners[1].clock.now == NOW + 10_000


def test_the_clock_recovers_from_many_users_wild_times_and_ignores_a_backfill():
    learner = Learner(small_config())
    for events in (
        crowd("a", 100, 0),
        crowd("b", 50, 80_000),
        crowd("c", 600, 5),
        crowd("d", 600, -1e9),
        crowd("e", 99, 9, "x"),
    ):
        learner.observe(events)
    learner.retire()
    assert (learner.clock.now, len(learner.vocabularies.items.rows)) == (NOW + 9000, 51)
    assert learner.counter.shares().argmax() == learner.vocabularies.items.rows["x"]


def test_the_very_first_clicks_keep_their_weight():
    learner = Learner(small_config())
    for event in crowd("a", 20, 0):
        learner.observe([event])
    learner.retire()
    assert len(learner.vocabularies.items.rows) == 20


def test_users_outside_the_sample_add_items_but_no_popularity():
    learner = Learner(small_config())
    learner.observe(crowd("a", 100, 0))
    learner.collector.share = learner.collector.held_share = 0.0
    learner.observe([click("outsider", "spam")] * 1000)
    assert learner.counter.shares()[learner.vocabularies.items.rows["spam"]] < 0.02


def test_one_users_repeats_do_not_make_an_item_popular():
    learner = Learner(small_config())
    learner.observe([click(user, "first", -1) for user in ("bot", *"0123456789")])
    learner.observe([*(click("bot", "a", n / 100) for n in range(900)), *(click(str(n), "b", 9) for n in range(10))])
    assert learner.counter.lasting()[learner.vocabularies.items.find("ab")] == pytest.approx([1, 10], abs=0.01)


def test_a_flood_of_one_off_ids_and_attribute_names_stays_bounded_and_spares_what_is_in_demand():
    learner = learner_of(shoppers(300), small_config(max_items=500, max_tokens=60, max_users=400))
    vocabularies, kept = learner.vocabularies, ITEMS[0]
    row, vector = vocabularies.items.rows[kept], learner.network.item_table[vocabularies.items.rows[kept]].clone()
    for wave in range(12):
        learner.observe([click(f"u{wave}-{n}", f"i{wave}-{n}", wave, attributes=f"a{wave}-{n}=1") for n in range(300)])
        learner.retire()
    assert len(vocabularies.items) <= 501
    assert len(vocabularies.tokens) <= 61
    assert len(learner.items.catalogue.items) < 1500
    assert len(learner.collector.histories.records[b"u"]) <= 500
    assert vocabularies.items.rows[kept] == row
    assert torch.equal(learner.network.item_table[row], vector)
    newcomer = next(row for item, row in vocabularies.items.rows.items() if item.startswith("i11-"))
    assert not learner.network.item_table[newcomer].any()


def test_forgetting_takes_a_user_out_of_the_trainers_window():
    learner = Learner(small_config(held_out=0))
    learner.observe([click("alice", "a"), click("alice", "b", 1)])
    assert learner.examples == 1
    learner.observe([click("alice", "", 2, type="forget")])
    assert learner.examples == 0
    assert b"alice" not in repr(learner.collector.histories.records).encode()


def test_the_tower_learns_from_event_types_and_profiles():
    """What follows "x" depends only on its type, or only on the profile."""
    cases = {
        "bought": {"type": "purchase"},
        "viewed": {"type": "view"},
        "north": {"profile": "r=n"},
        "south": {"profile": "r=s"},
    }
    events = [
        event
        for n in range(300)
        for answer, fields in cases.items()
        for event in (click(f"{answer}{n}", "x", n, **fields), click(f"{answer}{n}", answer, n + 0.5))
    ]
    local = LocalEngine(
        version_of(learner_of(sorted(events, key=lambda event: event.click.time), small_config(epochs=8)))
    )
    assert [local.items(click(answer, "x", **fields))[0] for answer, fields in cases.items()] == list(cases)


@pytest.mark.parametrize(("described", "needed"), [(ITEMS, 3), (ITEMS[:100], 1)])
def test_where_the_owners_items_take_nine_clicks_in_ten_another_needs_three_users(described, needed):
    learner = Learner(small_config())
    learner.preload(Descriptions(dict.fromkeys(described, "")), Descriptions())
    learner.observe(shoppers(40))
    local = LocalEngine(version := version_of(learner), lists=ListSettings(top_n=1000))
    for users in (1, 2, 3):
        learner.observe([click(f"fan{users}", "typo", seconds) for seconds in range(12)])
        local.model.load(build_version(learner, version.weights))
        assert ("typo" in local.model.recommender.fallback().item_ids) == (users >= needed)
    strict = LocalEngine(version_of(learner), lists=ListSettings(top_n=1000, described_only=True))
    assert set() < set(strict.model.recommender.fallback().item_ids) <= set(described)


@pytest.mark.parametrize(("browse", "places"), [(False, range(10, 40)), (True, range(2))])
def test_visitors_who_click_one_item_cannot_take_it_to_the_top_and_those_who_browse_can(browse, places):
    learner = Learner(small_config())
    learner.observe(shoppers(300))
    learner.observe(crowd("v", 500, 10, "pushed") + (crowd("v", 500, 20) if browse else []))
    assert LocalEngine(version_of(learner)).model.recommender.fallback().item_ids.index("pushed") in places
