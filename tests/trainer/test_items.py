"""Records of the items topic, as the trainer and a worker put them together."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from liverecall.events.attributes import pack
from liverecall.events.item_update import ItemUpdate
from liverecall.events.wire import decode_description
from liverecall.model.item_filter import BLOCKED, ItemFilter
from liverecall.model.settings import ListSettings
from liverecall.trainer.learner import Learner
from tests.support import click, small_config

RULES = ListSettings(deny="category=adult")
attributes = st.fixed_dictionaries(
    {}, optional={"category": st.sampled_from(["adult", "toys", None]), "price": st.sampled_from([5, None])}
)
records = st.none() | st.fixed_dictionaries({}, optional={"attributes": attributes, "available": st.booleans()})


def lists_it(item_filter, vocabularies):
    item_filter.groups(vocabularies)
    return item_filter.group("i", vocabularies.attributes[vocabularies.items.rows.get("i", 0)]) != BLOCKED


@settings(max_examples=200)
@given(st.lists(records, min_size=1, max_size=6), st.booleans())
def test_a_record_changes_only_what_it_names_and_the_weights_hold_what_compaction_drops(sent, trained_on):
    learner, item_filter = Learner(small_config()), ItemFilter(RULES)
    meant = {"category": "adult", "brand": "x"} if trained_on else {}
    if trained_on:
        learner.observe([click("u", "i", attributes=pack(meant))])
    first_weights, available, removed = learner.vocabularies.copy(), True, False
    for record in sent:
        change = decode_description(b"i", None if record is None else json.dumps(record).encode())[1]
        learner.describe("i", item_filter.describe("i", change))
        available = record is not None and record.get("available", available or removed)
        removed = record is None
        meant |= (record or {}).get("attributes", {})
    listed = available and meant.get("category") != "adult"
    assert lists_it(item_filter, first_weights) == listed
    (restarted := ItemFilter(RULES)).describe("i", change)
    assert lists_it(restarted, learner.vocabularies) == listed
    if available:
        assert learner.vocabularies.attributes[learner.vocabularies.items.rows["i"]] == pack(meant)


def test_an_item_that_retires_while_it_is_off_stays_off_and_returns_with_its_attributes():
    vocabularies = (learner := Learner(small_config())).vocabularies
    for change in (ItemUpdate("category=adult"), ItemUpdate(available=False)):
        learner.describe("i", change)
    learner.retire()
    assert "i" not in vocabularies.items.rows
    learner.describe("i", ItemUpdate("price=5"))
    assert vocabularies.unavailable == {"i"}
    learner.describe("i", ItemUpdate(available=True))
    assert (vocabularies.attributes[vocabularies.items.rows["i"]], vocabularies.unavailable) == (
        "category=adult\nprice=5",
        set(),
    )
