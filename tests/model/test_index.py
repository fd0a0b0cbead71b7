import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from liverecall.engine.live_model import LiveModel
from liverecall.events.history import HistoryPolicy
from liverecall.events.item_update import ItemUpdate
from liverecall.events.settings import HistorySettings
from liverecall.model.network import Network
from liverecall.model.search.calibration import agreement
from liverecall.model.search.counts import counts_of
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.search.index import HOT
from liverecall.model.search.topk import Seen, empty_top, merge, nothing_seen
from liverecall.model.settings import ListSettings, TowerSettings
from liverecall.model.version import Refresh, Version, Weights, WeightsInfo
from liverecall.model.vocabulary import ITEM, token_names
from tests.support import says

COUNT = 40_000
RANDOM = np.random.default_rng(0)
CENTRES = RANDOM.normal(size=(40, 16)).astype(np.float32)
QUERIES, HELD_OUT = ((CENTRES[RANDOM.integers(40, size=(n, 3))] * np.float32(0.5)) for n in (60, 250))
NAMES = [str(number) for number in range(COUNT)]


@pytest.fixture(scope="module")
def version():
    network = Network.empty(TowerSettings(tower="shan", width=16))
    attributes = {name: f"brand={n % 30}\nlot={n * 7919 % 1000}\nsize={n % 5}" for n, name in enumerate(NAMES)}
    for name in NAMES:
        network.vocabularies.set_attributes(network.vocabularies.add_item(name, COUNT), attributes[name])
    vectors = (CENTRES[np.arange(COUNT + 1) % 40] + RANDOM.normal(size=(COUNT + 1, 16)) * 0.3).astype(np.float32)
    network.item_table = torch.from_numpy(vectors)
    popularity = np.append(-np.inf, -3 - 0.5 * np.log(RANDOM.permutation(COUNT) + 1)).astype(np.float32)
    weights = Weights(
        network, popularity, FaissIndex.build(vectors, popularity, HOT, False), WeightsInfo(0, 0), HELD_OUT
    )
    catalogue = list(says(**{name: ItemUpdate(attributes[name]) for name in NAMES}))
    return Version("v", weights, Refresh(), catalogue, counted(["", *NAMES], popularity))


def counted(names, log_popularity):
    return [counts_of(names, np.exp(np.array(log_popularity, np.float64)), 0).take()]


def model_of(version, **rules):
    model = LiveModel(HistoryPolicy(HistorySettings()), ListSettings(**rules), cache_mb=1)
    model.load(version)
    return model


def index_of(version, **rules):
    return model_of(version, **rules).recommender.index


def scores_of(weights):
    return (QUERIES @ weights.network.item_table.numpy().T).max(axis=1) + weights.log_popularity


def found_and_exact(index):
    return (search(QUERIES, nothing_seen(len(QUERIES)), 50) for search in (index.search, index.search_exactly))


def test_exact_search_equals_sorting_every_score_without_the_seen(version):
    order, index = np.argsort(-scores_of(version.weights), axis=1), index_of(version)
    top = index.search_exactly(QUERIES, Seen(order[:, :5].flatten(), np.arange(60) * 5, np.arange(60) * 5 + 5), 20)
    np.testing.assert_allclose(top.scores, np.take_along_axis(scores_of(version.weights), order[:, 5:25], 1), atol=1e-4)
    nearest = np.einsum("ukd,und->unk", QUERIES, index.table.vectors[top.rows])
    chosen = np.take_along_axis(nearest, top.interests[..., None], 2)[..., 0]
    np.testing.assert_allclose(chosen, nearest.max(2), atol=1e-5)


def test_faiss_finds_what_lies_outside_the_hot_items(version):
    index, popularity = index_of(version), version.weights.log_popularity
    found, exact = found_and_exact(index)
    assert index.plan.probes
    assert (popularity[exact.rows] < np.sort(popularity)[-HOT]).mean() > 0.1
    assert agreement(found, exact) > 0.97
    assert all(len(set(rows)) == 50 for rows in found.rows.tolist())


@pytest.mark.parametrize(
    "rules", [*({"allow": f"lot=<{share}"} for share in (800, 500, 200, 20, 1)), {"cap": "size=3"}, {"cap": "brand=1"}]
)
def test_under_any_rule_the_index_agrees_with_exact_search_and_says_how_well(version, rules):
    index = index_of(version, **rules)
    assert agreement(*found_and_exact(index)) == pytest.approx(index.plan.recall, abs=0.015)
    assert index.plan.recall >= 0.985


def test_the_index_is_calibrated_anew_when_most_items_sell_out(version):
    model = model_of(version)
    model.merge(says(**{name: ItemUpdate(available=False) for name in NAMES if int(name) % 23}))
    model.recalibrate()
    assert model.recommender.index.plan.eligible == len(NAMES[::23])
    assert agreement(*found_and_exact(model.recommender.index)) > 0.97


@pytest.mark.parametrize(("name", "values", "cap"), [("brand", 30, 2), ("size", 5, 3)])
def test_a_cap_gives_the_list_that_a_greedy_pass_over_all_items_would(version, name, values, cap):
    top = index_of(version, cap=f"{name}={cap}").search_exactly(QUERIES, nothing_seen(60), 40)
    for rows, order in zip(top.rows.tolist(), np.argsort(-scores_of(version.weights), axis=1).tolist()[:10]):
        taken = Counter()
        greedy = [row for row in order if taken.update([(row - 1) % values]) or taken[(row - 1) % values] <= cap]
        assert set(rows) - {0} == set(greedy[:40])


@pytest.mark.parametrize("rules", [{}, {"deny": "lot=>900", "cap": "size=12"}])
def test_an_index_that_followed_changes_item_by_item_equals_one_built_after_them(version, rules):
    model, chance, changes = model_of(version, **rules), random.Random(0), []
    first = model.recommender.index
    listed = first.table.names[next(found_and_exact(first)).rows].ravel().tolist()
    for _ in range(6):
        updates = [ItemUpdate(available=False), ItemUpdate(available=True), ItemUpdate(f"lot={chance.randrange(1100)}")]
        changes += says(**{name: chance.choice(updates) for name in chance.sample(listed, 300) + NAMES[::211]})
        model.merge(changes[-1:])
    anew = index_of(replace(version, catalogue=version.catalogue + changes), **rules)
    assert model.recommender.index is first
    (found, exact), (_, wanted) = found_and_exact(first), found_and_exact(anew)
    assert agreement(exact, wanted) == 1
    assert agreement(found, wanted) > 0.97
    assert (anew.bias[found.rows] > -1e9).all()


def test_an_item_that_only_the_counts_know_competes_on_its_popularity(version):
    catalogue = [*version.catalogue, *says(new=ItemUpdate("brand=1"))]
    model = model_of(replace(version, counts=counted(["", "new", "7"], [-np.inf, -0.1, -5.0]), catalogue=catalogue))
    assert model.recommender.fallback().item_ids[0] == "new"


def test_quantities_are_bucketed_and_codes_are_not():
    assert token_names(ITEM, "price=31\nprice=33.5\nshop=31") == ["item.price=~32", "item.price=~32", "item.shop=31"]


@pytest.mark.parametrize("price", ["1234.5", "1.2345E+03", "$1,234.50", "1234,5", "1 234,5 €", "1.234,5"])
def test_a_price_means_the_same_however_it_is_written(price):
    assert token_names(ITEM, f"account=12\nbrand=ACME\nunitprice={price}") == [
        "item.account=12",
        "item.brand=acme",
        "item.unitprice=~1.4e+03",
    ]


def test_a_rule_on_an_attribute_value_or_id_that_no_item_has_is_pointed_out(version, caplog):
    index_of(version, deny="brnad=1,brand=1,brand=nobody,item_id=7,item_id=x,lot=>5,prize=>5", cap="lot=5")
    assert [record.args[0] for record in caplog.records] == ["brand=nobody", "brnad=1", "item_id=x", "prize"]


@pytest.mark.parametrize("cap", [0, 2])
def test_merging_many_at_once_equals_a_stable_sort_ties_included(cap):
    random = np.random.default_rng(cap)
    for _ in range(50):
        count, size = random.integers(1, 40), random.integers(1, 120)
        rows, groups = random.permutation(size).astype(np.int32) + 1, random.integers(1, 9, size + 1, np.int32)
        scores, top = random.integers(-9, 9, size).astype(np.float32), empty_top(1, count)
        for part in np.split(np.arange(size), np.sort(random.integers(size, size=3))):
            merge(top, 0, rows[part], scores[part], -rows[part], groups, cap)
        best = rows[np.argsort(-scores, kind="stable")]
        best = [row for place, row in enumerate(best) if not cap or (groups[best[:place]] == groups[row]).sum() < cap]
        assert top.rows[0, : len(best)].tolist() == (-top.interests[0, : len(best)]).tolist() == best[:count]


def test_cells_follow_the_directions_of_unit_vectors_however_widely_popularity_ranges():
    random = np.random.default_rng(0)
    centres = random.normal(0, 1, (200, 64))
    vectors = centres[random.integers(200, size=20_000)] + random.normal(0, 0.5, (20_000, 64))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    popularity, queries = random.uniform(-14, -8, 20_000).astype(np.float32), 20 * vectors[:100, None]
    index = FaissIndex.from_bytes(FaissIndex.build(vectors, popularity, 1, True).to_bytes(), True)
    found = index.search(queries, 25, 4, np.full(2500, 255, np.uint8))
    exact = np.argsort(-(queries[:, 0] @ vectors.T + popularity))[:, :20]
    assert (found[:, :, None] == exact[:, None]).any(axis=1).mean() > 0.98
