"""Each log here rewards one source, and the blend has to find out which."""

import random
from dataclasses import replace

import numpy as np
import torch

from liverecall.events.settings import HistorySettings
from liverecall.model.search.blend import Feature
from liverecall.trainer.learner import Learner
from liverecall.trainer.schedule import Schedule
from liverecall.trainer.versions import build_version
from tests.support import NOW, TOWER_ALONE, LocalEngine, blended, click, small_config, version_of

DAY = 86_400


def successors(users, items=60, since=0):
    """After item n comes n + 1."""
    starts = ((user, random.Random(user).randrange(items)) for user in range(since, since + users))
    return [click(f"u{user}", str(start + step), user * 20 + step) for user, start in starts for step in range(2)]


def first_places(local, items=60):
    return np.mean([local.items(click(f"probe{n}", str(n), 10**6))[0] == str(n + 1) for n in range(items)])


def test_it_works_from_the_first_hundred_clicks():
    schedule = Schedule(Learner(small_config()), None, NOW)
    schedule.learner.observe(successors(50, items=10))
    assert first_places(LocalEngine(version_of(schedule.learner, schedule.tick(NOW).weights)), items=10) >= 0.9


def test_it_falls_back_on_counts_where_the_tower_is_confident_and_wrong():
    learner = Learner(small_config(learning_rate=1e-9, embedding_rate=1e-9))
    learner.observe(successors(300))
    learner.optimiser.make_room()
    learner.network.item_table[1:] = torch.randn(learner.network.item_table[1:].shape) * 3
    learner.network.tower.gains.data = torch.tensor([0.0, 5.0])
    schedule = Schedule(learner, None, NOW)
    for step in range(1, 6):
        build_version(learner, weights := schedule.tick(NOW + step * 6_000_000).weights or schedule.best)
        learner.observe(successors(140, since=300 * step))
    learner.fit_blend()
    version = version_of(learner, replace(weights, blend=learner.blend.blend))
    assert len(learner.blend) > 500
    assert first_places(LocalEngine(version, lists=TOWER_ALONE)) < 0.2 < 0.95 < first_places(LocalEngine(version))


def test_it_is_fitted_on_lists_made_before_their_next_click_was_counted():
    """No pair ever comes twice here, so a clicked item that is among the neighbours was counted too early."""
    pairs = random.Random(0).sample([(a, b) for a in range(60) for b in range(a)], 1200)
    learner = Learner(small_config())
    learner.observe([click(f"w{n}", str(n), -99) for n in range(60)])
    weights = version_of(learner).weights
    for user, pair in enumerate(pairs):
        learner.observe([click(f"u{user}", str(item), user * 60 + step) for step, item in enumerate(pair)])
        build_version(learner, weights)
    learner.blend_examples.flush()
    counted = learner.blend.state_dict()["features"][:, :, Feature.PAIR_COUNT]
    assert (len(counted), counted[:, 0].max()) == (1200, 0)
    assert counted[:, 1:].max() > 0


def test_a_customer_who_returns_after_ten_days_is_offered_what_they_always_buy():
    def usual(user):
        return [f"i{item}" for item in random.Random(user).sample(range(400), 4)]

    def order(user, day):
        items = random.Random(day).sample(usual(user), 4)
        return [click(f"u{user}", item, day * DAY + user * 4000 + n, type="purchase") for n, item in enumerate(items)]

    events = [event for day in range(0, 60, 10) for user in range(200) for event in order(user, day)]
    local = LocalEngine(blended(events))
    for day in (70, 80):
        local.process(order(1001, day))
    returning, stranger = (
        local.items(click(user, usual(1001)[0], 140 * DAY, type="purchase"))[:3] for user in ("u1001", "u1002")
    )
    assert set(returning) == set(usual(1001)[1:])
    assert not set(stranger) & set(returning)


def test_with_exclude_seen_off_repeats_are_ranked_as_the_data_says():
    history = HistorySettings(exclude_seen="none")
    for pattern, comes_back in (("abca", True), ("abcd", False)):
        picks = (dict(zip("abcd", random.Random(user).sample(range(300), 4))) for user in range(1500))
        visits = enumerate([pick[letter] for letter in pattern] for pick in picks)
        events = [click(f"u{user}", str(item), user * 30 + n) for user, visit in visits for n, item in enumerate(visit)]
        local = LocalEngine(blended(events, small_config(history=history)), history)
        listed = local.items(*(click("probe", item, 10**6 + n) for n, item in enumerate("123")))
        assert (listed[0] == "1", bool(set(listed[:20]) & set("123"))) == (comes_back, comes_back)
