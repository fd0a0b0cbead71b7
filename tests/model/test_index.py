from collections import Counter

import numpy as np
import pytest
import torch

from liverecall.events.item_update import ItemUpdate
from liverecall.model.item_filter import ItemFilter
from liverecall.model.network import Network
from liverecall.model.search.faiss_index import FaissIndex
from liverecall.model.search.index import HOT, Index, agreement, nothing_seen
from liverecall.model.search.topk import Seen
from liverecall.model.settings import ListSettings, TowerSettings
from liverecall.model.version import Refresh, Weights, WeightsInfo
from liverecall.model.vocabulary import ITEM, token_names

COUNT = 9000
RANDOM = np.random.default_rng(0)
CENTRES = RANDOM.normal(size=(40, 16)).astype(np.float32)
QUERIES = CENTRES[RANDOM.integers(40, size=(30, 3))] * np.float32(0.5)


@pytest.fixture(scope="module")
def weights():
    network = Network.empty(TowerSettings(width=16))
    for number in range(COUNT):
        network.vocabularies.set_attributes(
            network.vocabularies.add_item(str(number), COUNT), f"brand={number % 30}\nlot={number % 200}"
        )
    vectors = (CENTRES[np.arange(COUNT + 1) % 40] + RANDOM.normal(size=(COUNT + 1, 16)) * 0.3).astype(np.float32)
    network.item_table = torch.from_numpy(vectors)
    popularity = np.append(-np.inf, -3 - 0.5 * np.log(RANDOM.permutation(COUNT) + 1)).astype(np.float32)
    return Weights(network, popularity, FaissIndex.build(vectors, popularity, HOT), WeightsInfo(0, 0))


def index_of(weights, refresh=None, item_filter=None, **rules):
    return Index(weights, refresh or Refresh([], [], {}, 0), item_filter or ItemFilter(ListSettings(**rules)))


def scores_of(weights):
    return (QUERIES @ weights.vectors.T).max(axis=1) + weights.log_popularity


def test_exact_search_equals_sorting_every_score_without_the_seen(weights):
    order = np.argsort(-scores_of(weights), axis=1)
    seen = Seen(order[:, :5].flatten(), np.arange(30) * 5, np.arange(30) * 5 + 5)
    top = index_of(weights).search_exactly(QUERIES, seen, 20)
    np.testing.assert_allclose(top.scores, np.take_along_axis(scores_of(weights), order[:, 5:25], 1), atol=1e-4)
    nearest = np.einsum("ukd,und->unk", QUERIES, weights.vectors[top.rows])
    np.testing.assert_allclose(
        np.take_along_axis(nearest, top.interests[..., None], 2)[..., 0], nearest.max(2), atol=1e-5
    )


def test_faiss_finds_what_lies_outside_the_hot_items(weights):
    index = index_of(weights)
    found, exact = (search(QUERIES, nothing_seen(30), 50) for search in (index.search, index.search_exactly))
    assert (weights.log_popularity[exact.rows] < np.sort(weights.log_popularity)[-HOT]).mean() > 0.1
    assert agreement(found, exact) > 0.97
    assert all(len(set(rows)) == 50 for rows in found.rows.tolist())


def test_a_cap_gives_the_list_that_a_greedy_pass_over_all_items_would(weights):
    top = index_of(weights, cap="brand=2").search_exactly(QUERIES, nothing_seen(30), 40)
    for rows, order in zip(top.rows.tolist(), np.argsort(-scores_of(weights), axis=1).tolist()):
        taken = Counter()
        greedy = [row for row in order if taken.update([(row - 1) % 30]) or taken[(row - 1) % 30] <= 2]
        assert set(rows) == set(greedy[:40])


def test_rules_and_availability_leave_items_out_and_others_take_their_place(weights):
    item_filter = ItemFilter(ListSettings(allow="Brand=1,brand=2", deny="lot=1"))
    first = index_of(weights, item_filter=item_filter)
    gone = first.names(first.search(QUERIES, nothing_seen(30), 50).rows)[0, 0]
    item_filter.describe(gone, ItemUpdate(available=False))
    index = index_of(weights, item_filter=item_filter)
    listed = index.names(index.search(QUERIES, nothing_seen(30), 50).rows).ravel()
    assert all(int(item) % 30 in (1, 2) and int(item) % 200 != 1 and item != gone for item in listed)


def test_an_item_that_only_the_refresh_knows_competes_on_its_popularity(weights):
    index = index_of(weights, Refresh(["new", "7"], [-0.1, -5.0], {"new": "brand=1"}, 0))
    assert index.names(index.search(np.zeros_like(QUERIES[:1]), nothing_seen(1), 3).rows)[0, 0] == "new"


def test_quantities_are_bucketed_and_codes_are_not():
    assert token_names(ITEM, "price=31\nprice=33.5\nshop=31") == ["item.price=~32", "item.price=~32", "item.shop=31"]


@pytest.mark.parametrize("price", ["1234.5", "1.2345E+03", "$1,234.50", "1234,5", "1 234,5 €", "1.234,5"])
def test_a_price_means_the_same_however_it_is_written(price):
    assert token_names(ITEM, f"account=12\nbrand=ACME\nunitprice={price}") == [
        "item.account=12",
        "item.brand=acme",
        "item.unitprice=~1.4e+03",
    ]


def test_a_rule_on_an_attribute_or_value_that_no_item_has_is_pointed_out(weights, caplog):
    index_of(weights, deny="brnad=1,brand=1,brand=nobody", cap="lot=5")
    assert [record.args for record in caplog.records] == [("brand=nobody",), ("brnad=1",)]
