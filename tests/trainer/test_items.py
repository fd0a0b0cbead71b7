"""Records of the items topic, as the trainer and a worker put them together."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from liverecall.events.attributes import pack
from liverecall.events.change import Change
from liverecall.events.wire import decode_description
from liverecall.model.settings import ListSettings
from liverecall.model.shelf import BLOCKED, Shelf
from liverecall.trainer.learner import Learner
from tests.support import click, recipe

RULES = ListSettings(deny="category=adult")
attributes = st.fixed_dictionaries(
    {}, optional={"category": st.sampled_from(["adult", "toys", None]), "price": st.sampled_from([5, None])}
)
records = st.none() | st.fixed_dictionaries({}, optional={"attributes": attributes, "available": st.booleans()})


def lists_it(shelf, catalogue):
    shelf.groups(catalogue)
    return shelf.group("i", catalogue.attributes[catalogue.items.rows.get("i", 0)]) != BLOCKED


@settings(max_examples=200)
@given(st.lists(records, min_size=1, max_size=6), st.booleans())
def test_a_record_changes_only_what_it_names_and_the_weights_hold_what_compaction_drops(sent, trained_on):
    learner, shelf = Learner(recipe()), Shelf(RULES)
    meant = {"category": "adult", "brand": "x"} if trained_on else {}
    if trained_on:
        learner.observe([click("u", "i", attributes=pack(meant))])
    first_weights, available, removed = learner.catalogue.copy(), True, False
    for record in sent:
        change = decode_description(b"i", None if record is None else json.dumps(record).encode())[1]
        learner.describe("i", shelf.describe("i", change))
        available = record is not None and record.get("available", available or removed)
        removed = record is None
        meant |= (record or {}).get("attributes", {})
    listed = available and meant.get("category") != "adult"
    assert lists_it(shelf, first_weights) == listed
    (restarted := Shelf(RULES)).describe("i", change)
    assert lists_it(restarted, learner.catalogue) == listed
    if available:
        assert learner.catalogue.attributes[learner.catalogue.items.rows["i"]] == pack(meant)


def test_an_item_that_retires_while_it_is_off_stays_off_and_returns_with_its_attributes():
    catalogue = (learner := Learner(recipe())).catalogue
    for change in (Change("category=adult"), Change(available=False)):
        learner.describe("i", change)
    learner.retire()
    assert "i" not in catalogue.items.rows
    learner.describe("i", Change("price=5"))
    assert catalogue.unavailable == {"i"}
    learner.describe("i", Change(available=True))
    assert (catalogue.attributes[catalogue.items.rows["i"]], catalogue.unavailable) == (
        "category=adult\nprice=5",
        set(),
    )
