"""The contract that every tower keeps."""

import random
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from liverecall.engine.session_cache import Request, SessionCache
from liverecall.engine.session_encoder import SessionEncoder
from liverecall.events.history import History, HistoryPolicy
from liverecall.events.history_store import MemoryHistoryStore
from liverecall.events.settings import HistorySettings
from liverecall.model.catalogue import Catalogue
from liverecall.model.features import UserSequence
from liverecall.model.item_filter import ItemFilter
from liverecall.model.item_table import ItemTable
from liverecall.model.script import export
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.model.towers import TOWERS
from tests.support import ITEMS, SHOP, LocalEngine, click, learner_of, recompute, shoppers, small_config, version_of

VARIANTS = {name: (name, {}) for name in TOWERS}
VARIANTS |= {"lsmnet-l": ("lsmnet", {"long_term": False}), "lsmnet-g": ("lsmnet", {"graph": False})}
VARIANTS |= {"hybrid-1": ("hybrid", {"normalised": False})}
SMALL = HistorySettings(session_max=5, history_max=7)
pytestmark = pytest.mark.parametrize("name", VARIANTS)


@cache
def trained(name):
    tower, shape = VARIANTS[name]
    return version_of(learner_of(shoppers(400), small_config(tower, shape=shape, epochs=3, learning_rate=0.01)))


@cache
def engine_of(name):
    return LocalEngine(trained(name), SMALL)


def table_of(version, network):
    return ItemTable(network, Catalogue(version.catalogue), ItemFilter(ListSettings()))


def encoder_of(version, network):
    encoder = SessionEncoder(network, 50, 1 << 22)
    encoder.load(table_of(version, network))
    return encoder


def clicks(items):
    return [click("u", item).click for item in items]


def test_a_planted_answer_is_learned(name):
    local = LocalEngine(trained(name))
    for category in ("coffee", "garden"):
        listed = local.items(
            *(click(category, SHOP.items_by[category, brand][0], n) for n, brand in enumerate(SHOP.brands[:3]))
        )
        assert sum(category in SHOP.attributes[item] for item in listed[:20]) >= 15  # chance gives 2.5


def test_a_first_click_on_an_unknown_item_gets_a_full_list(name):
    result = LocalEngine(trained(name)).process(
        [click("u", "unheard of", attributes="colour=new", profile="a=b", type="odd")]
    )
    assert np.isfinite(result.lists.interests).all()
    assert len(set(result.recalls[0].item_ids)) == 50


def test_no_position_sees_what_follows_it(name):
    network = trained(name).weights.network
    one, other = (
        recompute(network, UserSequence(clicks(ITEMS[:3]), clicks([*ITEMS[50:54], last])))
        for last in ITEMS[100::100][:2]
    )
    np.testing.assert_allclose(one[:-1], other[:-1], atol=1e-5)
    assert np.abs(one[-1] - other[-1]).max() > 1e-3


def test_padding_changes_nothing(name):
    network, chance = trained(name).weights.network, random.Random(0)
    sequences = [
        UserSequence(clicks(chance.sample(ITEMS, long)), clicks(chance.sample(ITEMS, 3))) for long in (0, 1, 40, 5)
    ]
    together = encoder_of(trained(name), network).interests([Request(str(n), s, 0, 0) for n, s in enumerate(sequences)])
    np.testing.assert_allclose(together, np.concatenate([recompute(network, s) for s in sequences]), atol=2e-4)


steps = st.tuples(
    st.sampled_from("abc"),
    st.sampled_from([*ITEMS[::40], "unknown"]),
    st.sampled_from([1, 1, 1, 1, 1, 0, 700, -30, 700_000]),
    st.sampled_from(["", "", "brand=Elm", "category=garden"]),
    st.sampled_from([False, False, True]),
)


@settings(max_examples=25, phases=[Phase.generate])  # shrinking would take minutes
@given(st.lists(steps, min_size=12, max_size=45), st.sampled_from([0, 10_000, 1 << 20]))
def test_scripted_steps_equal_an_eager_recompute_however_events_are_batched_and_cached(name, plan, size):
    local, policy, network = engine_of(name), HistoryPolicy(SMALL), trained(name).weights.network
    catalogue = local.model.catalogue
    local.histories = MemoryHistoryStore()
    local.encoder.cache = SessionCache(network.tower, SMALL.session_max, size)
    histories, expected, batch, time = {user: History.decode(None) for user in "abc"}, {}, [], 0
    for place, (user, item, gap, attributes, cut) in enumerate(plan):
        batch.append(event := click(user, item, time := time + gap, attributes=attributes))
        policy.apply(histories[user], event)
        expected[id(event)] = recompute(network, UserSequence.of(histories[user], policy, ""), catalogue)[-1]
        if cut or place == len(plan) - 1:
            result = local.process(batch)
            vectors = result.lists.interests if result.lists else []  # a batch can be all resends
            for answered, interests in zip(result.answered, vectors, strict=True):
                np.testing.assert_allclose(interests, expected[id(answered)], atol=2e-4)
            batch = []


def test_weights_loaded_into_the_compiled_tower_all_take_effect(name):
    network, sequence = trained(name).weights.network.snapshot(), UserSequence(clicks(ITEMS[:4]), clicks(ITEMS[50:54]))
    encoder = encoder_of(trained(name), network)
    encoder.interests([Request("u", sequence, 0, 0)])
    for weight in network.tower.state_dict().values():
        weight += 0.1 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    encoder.load(table_of(trained(name), network))
    np.testing.assert_allclose(
        encoder.interests([Request("u", sequence, 0, 0)]), recompute(network, sequence), atol=2e-4
    )


def test_saved_equals_loaded(name, tmp_path):
    version, store, events = trained(name), ModelStore(tmp_path), shoppers(5, seed=9)
    store.catalogue.start_over(version.catalogue)
    store.counts.start_over(version.counts)
    store.publish(version.weights, version.refresh, keep=2)
    before, after = (LocalEngine(one).process(events).recalls for one in (version, store.require()))
    assert [(r.item_ids, r.scores) for r in before] == [(r.item_ids, r.scores) for r in after]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("long", [0, 4])
def test_the_exported_tower_gives_the_same_interests(name, long, tmp_path):
    network = trained(name).weights.network
    export(network, tmp_path / "tower.pt")
    rows = [
        torch.from_numpy(network.vocabularies.items.find(items)) for items in (ITEMS[:long][::-1], ITEMS[60:63], [])
    ]
    expected = recompute(network, UserSequence(clicks(ITEMS[:long]), clicks(ITEMS[60:63])))[-1]
    np.testing.assert_allclose(torch.jit.load(tmp_path / "tower.pt")(*rows).detach(), expected, atol=2e-4)
