import gc
import math

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from liverecall.events.event import Event
from liverecall.events.item_update import ItemUpdate
from liverecall.model.settings import ListSettings
from liverecall.model.vocabulary import Vocabularies
from liverecall.settings import MINUTE
from liverecall.trainer import checkpoint
from liverecall.trainer.learner import Learner
from liverecall.trainer.schedule import Schedule
from liverecall.trainer.versions import publish
from tests.support import ITEMS, NOW, LocalEngine, click, resumed, says, shoppers, small_config, version_of


def later(count, seed=3):
    """Other shoppers, after all that the trained store has seen."""
    return [
        Event(f"{seed}{e.user}", replace(e.click, time=e.click.time + 30 * MINUTE))
        for e in shoppers(count, seed, days=0.01)
    ]


@pytest.fixture
def schedule(store):
    return Schedule(resumed(store)[0], store.require().weights, NOW)


def test_the_first_click_is_enough_for_a_version():
    schedule = Schedule(Learner(small_config()), None, NOW)
    assert schedule.tick(NOW) is None
    schedule.learner.observe([click("u", "a")])
    weights = schedule.tick(NOW + 1).weights
    assert LocalEngine(version_of(schedule.learner, weights)).items(click("v", "b")) == ["a"]


def test_a_new_item_competes_from_the_next_refresh_on_its_attributes_and_popularity(schedule):
    schedule.learner.observe([click(str(n), "Elm hand trowel Pro") for n in range(60)])
    schedule.learner.observe([click(str(n), "novelty", attributes="brand=Elm\ncategory=garden") for n in range(60)])
    assert schedule.tick(NOW + MINUTE).weights is None
    local = LocalEngine(version_of(schedule.learner, schedule.best))
    assert "novelty" in local.items(click("gardener", "Elm seed tray Pro"))[:10]
    assert "novelty" not in local.items(click("baker", "Alder loaf tin Pro"))[:10]


def test_a_round_waits_for_its_time_and_for_enough_examples(schedule):
    schedule.learner.observe(later(3))
    assert schedule.tick(NOW + 20 * MINUTE).weights is None
    assert schedule.due() == math.inf
    schedule.learner.observe(later(100, seed=4))
    record = schedule.tick(NOW + 21 * MINUTE).weights.info
    assert record.trained_until > NOW
    assert record.validation["examples"] > 0
    assert record.index_recall > 0.97
    schedule.learner.observe(later(100, seed=5))
    assert schedule.tick(NOW + 22 * MINUTE).weights is None


def test_a_round_frees_what_it_replaces_without_the_garbage_collector(schedule, store, no_gc):
    def alive():
        return sum(type(thing) in (Vocabularies, torch.Tensor, torch.nn.Parameter) for thing in gc.get_objects())

    gc.collect()
    for number in (1, 2):
        schedule.learner.observe(later(100, seed=number))
        weights = schedule.tick(NOW + number * 20 * MINUTE).weights
        publish(store, schedule.learner, weights, None, ListSettings())
        store.require()
        checkpoint.save(store, schedule.learner, checkpoint.ReadPosition())
    before = alive()
    gc.collect()
    assert alive() == before


@pytest.mark.parametrize(("factor", "reason", "recovers"), [(-3.0, "worse", False), (math.nan, "not_finite", True)])
def test_bad_weights_are_withheld(schedule, caplog, factor, reason, recovers):
    schedule.learner.observe(later(40))
    schedule.learner.network.tower.gains.data[1] *= factor
    update = schedule.tick(NOW + 20 * MINUTE)
    assert (update.weights, update.withheld) == (None, reason)
    assert "withheld" in caplog.text
    if recovers:
        schedule.learner.observe(later(40, seed=4))
        assert schedule.tick(NOW + 40 * MINUTE).weights


def test_a_learner_from_a_checkpoint_goes_on_exactly_like_the_one_that_saved_it(schedule, store):
    schedule.learner.observe(later(5))
    checkpoint.save(store, schedule.learner, checkpoint.ReadPosition(skip_until=7))
    twin, reading = resumed(store)
    for learner in (schedule.learner, twin):
        learner.random = np.random.default_rng(0)
        torch.manual_seed(0)
        learner.observe(later(5) + later(8, seed=4))
        learner.close_window()
        learner.train_epoch(learner.windows, lambda size: 0.3)
    assert (reading.skip_until, twin.events) == (7, schedule.learner.events)
    assert (twin.counter.shares() == schedule.learner.counter.shares()).all()
    assert all(map(np.array_equal, twin.blend.blend, schedule.learner.blend.blend))
    assert torch.equal(twin.network.item_table, schedule.learner.network.item_table)
    assert torch.equal(twin.network.tower.direct.weight, schedule.learner.network.tower.direct.weight)


def test_taking_over_from_weights_alone_learns_nothing_twice(version):
    learner = Learner(small_config(), version.weights.network.snapshot())
    learner.take_over(version.weights)
    learner.observe(shoppers(1500)[-3000:])
    assert learner.examples == 0
    learner.observe([click("v", ITEMS[0], 600), click("v", ITEMS[1], 601)])
    assert learner.examples + len(learner.collector.validation) == 1


def test_a_catalogue_that_has_retired_to_nothing_publishes_nothing():
    schedule = Schedule(Learner(small_config()), None, NOW)
    for available in (True, False):
        schedule.learner.items.merge(says(a=ItemUpdate(available=available)))
    assert schedule.tick(NOW).weights is None
