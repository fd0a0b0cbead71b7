import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from liverecall.events.attributes import pack
from liverecall.events.item_update import ItemUpdate
from liverecall.model.catalogue import FILE, OLD_STORE, Catalogue, CatalogueChanges, ClickFacts, Statement, stated
from liverecall.model.item_filter import BLOCKED, ItemFilter
from liverecall.model.settings import ListSettings
from tests.support import says

facts = st.fixed_dictionaries(
    {},
    optional={"a": st.sampled_from([1, 2, None]), "b": st.sampled_from([1, [2, 3], None]), "available": st.booleans()},
)


def update_of(said):
    attributes = {name: value for name, value in said.items() if name != "available"}
    cleared = tuple(name for name, value in attributes.items() if value is None)
    return ItemUpdate(pack(attributes), cleared, said.get("available"))


@settings(max_examples=300)
@given(st.lists(st.tuples(facts, st.sampled_from([FILE, 7])), min_size=1, max_size=6), st.data())
def test_for_each_fact_the_later_statement_wins_however_statements_are_ordered_repeated_and_relayed(sent, data):
    statements = [("i", Statement(time, source, time, update_of(said))) for time, (said, source) in enumerate(sent)]
    meant = {"a": "from a click", "available": True}
    for said, _ in sent:
        meant |= said
    relay = Catalogue(stated(data.draw(st.lists(st.sampled_from(statements)))))
    relayed = [CatalogueChanges(chunk.statements) for chunk in relay.changes(relay.items)]
    arriving = [*(next(stated([one])) for one in statements * 2), *relayed]
    arriving.append(CatalogueChanges(clicked={"i": ClickFacts("a=from a click")}))
    item = Catalogue(data.draw(st.permutations(arriving)))["i"]
    assert (item.available, item.attributes) == (meant.pop("available"), pack(meant))
    assert item.statements == Catalogue(stated(statements))["i"].statements


def test_on_one_topic_the_later_record_wins_whatever_its_producers_clock_says():
    records = [Statement(900, 7, 0, ItemUpdate(available=True)), Statement(100, 7, 1, ItemUpdate(available=False))]
    assert not Catalogue(stated(("i", record) for record in records))["i"].available


def test_no_number_of_other_attributes_crowds_out_one_that_a_rule_needs():
    catalogue = Catalogue(says(i=ItemUpdate("zone=adult")))
    for kind in "ab":
        catalogue.merge(next(says(i=ItemUpdate(pack({kind: list(range(60))})))))
    assert "zone=adult" in catalogue["i"].attributes


PRICES = {"POST": "price=18", "post": "price=100", "a": "price=$1,234.50", "b": "price=free\nsize=<5", "undefined": ""}


@pytest.mark.parametrize(
    ("rules", "listed"),
    [
        ({}, "POST post a b"),
        ({"deny": "item_id=POST"}, "post a b"),
        ({"allow": "item_id=POST,item_id=b"}, "POST b"),
        ({"deny": "price=>100"}, "POST post b"),
        ({"deny": "price=>=100"}, "POST b"),
        ({"deny": ["price>=100"]}, "POST b"),
        ({"deny": "Price > 100,size=<5"}, "POST post"),
        ({"allow": "price=18..100"}, "POST post"),
        ({"allow": {"price": ["<20", "FREE"]}}, "POST b"),
    ],
)
def test_rules_take_ids_and_numeric_ranges(rules, listed):
    catalogue = Catalogue(says(**{name: ItemUpdate(price) for name, price in PRICES.items()}))
    groups = ItemFilter(ListSettings(**rules)).groups(list(PRICES), catalogue.find(PRICES))
    assert [name for name, group in zip(PRICES, groups) if group != BLOCKED] == listed.split()


def test_two_readings_of_one_old_store_add_up():
    readings = (ItemUpdate("category=x"), ItemUpdate("category=x", available=False))
    item = Catalogue(stated(("i", Statement(0, OLD_STORE, 7, update)) for update in readings))["i"]
    assert (item.attributes, item.available) == ("category=x", False)
