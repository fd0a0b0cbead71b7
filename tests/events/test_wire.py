import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from liverecall.errors import InvalidEventError, SettingsError
from liverecall.events.event import Click, Event
from liverecall.events.history import FORMAT, History
from liverecall.events.item_update import ItemUpdate
from liverecall.events.settings import EventSettings
from liverecall.events.wire import EventDecoder, decode_item, encode_event
from tests.support import NOW


def decode(message, **settings):
    value = json.dumps({"user_id": "u", "item_id": "i"} | message).encode() if isinstance(message, dict) else message
    return EventDecoder(EventSettings(**settings)).decode(value, NOW, -1, -1)


def test_a_full_event_is_read_and_unknown_fields_are_ignored():
    message = {"user_id": 42, "session_id": 7, "event_id": "e", "event_type": "Buy", "other": [1]}
    event = decode(message | {"item": {"Brand": "acme", "tags": ["b", 1.0], "none": None}, "user": {"vip": True}})
    assert event == Event("42", Click(NOW, "i", "7", "vip=true", "brand=acme\ntags=1\ntags=b", "buy", "e"))


@pytest.mark.parametrize(
    "time",
    [
        1507680000,
        1507680000.0,
        "1507680000",
        1507680000000,
        1507680000000000,
        "2017-10-11",
        "2017-10-11T02:00:00+02:00",
    ],
)
def test_every_spelling_of_a_time_means_the_same(time):
    assert decode({"timestamp": time}).click.time == 1507680000000


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (None, "tombstone"),
        (b"{", "truncated"),
        (b'{"user_id": "\xff", "item_id": "i"}', "UTF-8"),
        (b"[]", "object"),
        (b'{"user_id": "u"}', "item_id"),
        ({"user_id": " "}, "user_id"),
        ({"user_id": "null"}, "spelling of nothing"),
        ({"item_id": "(not set)"}, "spelling of nothing"),
        ({"timestamp": "03/04/2020"}, "day or its month"),
        ({"user_id": 1.5}, "user_id"),
        ({"item_id": True}, "item_id"),
        ({"item_id": "é" * 129}, "256 bytes"),
        ({"timestamp": "soon"}, "ISO 8601"),
        ({"timestamp": "nan"}, "1970"),
        ({"timestamp": -5}, "1970"),
        ({"timestamp": NOW + 90_000_000}, "ahead"),
        ({"item": {"a": {"b": 1}}}, "scalar"),
        ({"item": 3}, "object"),
        ({"user": {str(n): n for n in range(65)}}, "64 values"),
        ({"padding": "x" * 70_000}, "larger"),
        pytest.param(b'{"user_id":"u","item_id":"i","x":' + b"[" * 30_000 + b"]" * 30_000 + b"}", "nested", id="deep"),
    ],
)
def test_an_unreadable_event_is_refused_with_its_reason(message, reason):
    with pytest.raises(InvalidEventError, match=reason):
        decode(message)


def test_forget_needs_no_item():
    assert decode(b'{"user_id": "u", "event_type": "forget"}').click.type == "forget"


def test_nested_paths_map_a_segment_event():
    paths = "user_id=userId,user_id=anonymousId,item_id=properties.products.0.sku,item.brand=properties.brand"
    message = b'{"userId": null, "anonymousId": "a1", "properties": {"brand": "x", "products": [{"sku": 9}]}}'
    assert decode(message, field=f"{paths},user.plan=traits.plan") == Event("a1", Click(NOW, "9", attributes="brand=x"))
    with pytest.raises(SettingsError, match="sku"):
        decode({}, field="sku=properties.sku")


@pytest.mark.parametrize("sent", [Click(NOW, "i"), Click(1500, "i", "s", "a=1", "b=2\nb=3", "buy", "e")])
def test_an_encoded_event_reads_back_the_same(sent):
    assert decode(encode_event(Event("u", sent))) == Event("u", sent)


OFF = ItemUpdate(available=False)


@pytest.mark.parametrize(
    ("value", "update", "fault"),
    [
        (None, OFF, ""),
        (b'{"attributes": {"a": 1, "B": null}}', ItemUpdate("a=1", ("b",)), ""),
        *((b'{"available": %s}' % word, OFF, "") for word in (b"false", b"0", b"0.0", b'"0"', b'"Sold out"')),
        (b'{"attributes": {"Available": 0}}', OFF, ""),
        (b'{"available": false, "category": "adult"}', OFF, "'category' is passed over"),
        pytest.param(b'{"attributes": {"a": "%s"}}' % (b"x" * 101), ItemUpdate("", ("a",)), "", id="free text"),
        (b'{"available": false, "attributes": {"price": NaN}}', ItemUpdate("", ("price",), False), ""),
        (b'{"available": false, "attributes": {"a": {"b": 1}, "c": 2}}', ItemUpdate("c=2", (), False), "scalar"),
        (b'{"available": false, "attributes": {"a": "caf\xe9", "c": 2}}', ItemUpdate("c=2", (), False), "UTF-8"),
        (b'{"available": false, "attributes": [1]}', OFF, "not an object"),
        (b'{"available": "nein", "attributes": {"c": 2}}', ItemUpdate("c=2"), "'nein' means available"),
        pytest.param(b'{"attributes": {"a": %a, "c": 2}}' % list(range(70)), ItemUpdate("c=2"), "64 values", id="wide"),
        pytest.param(b'{"available": 0, "attributes": {"a": "%s"}}' % (b"x" * 70_000), OFF, "larger", id="large"),
    ],
)
def test_all_that_can_be_read_of_an_item_record_counts_and_the_rest_is_named(value, update, fault):
    item, read, faults = decode_item(b"i", value)
    assert (item, read, bool(faults)) == ("i", update, bool(fault))
    assert fault in "".join(faults)


@pytest.mark.parametrize(
    ("key", "value"), [(None, b"{}"), (b"undefined", b"{}"), (b"i", b"{"), (b"i", b'{"stock": 0}')]
)
def test_an_item_record_that_says_nothing_readable_is_refused(key, value):
    with pytest.raises(InvalidEventError):
        decode_item(key, value)


def test_a_spelling_of_nothing_is_no_session_or_event_id_and_falls_back_to_the_next_path():
    message = {"session_id": "null", "event_id": "undefined", "userId": "undefined", "anonymousId": "a"}
    assert decode(message, field="user_id=userId,user_id=anonymousId") == Event("a", Click(NOW, "i"))


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)
fields = st.sampled_from(["user_id", "item_id", "timestamp", "session_id", "event_type", "item", "user"])


@given(st.binary() | st.dictionaries(fields, values, max_size=3), st.sampled_from(["", "item.a=user.0"]))
def test_any_message_is_refused_or_can_be_stored(message, field):
    with suppress(InvalidEventError):
        history = History(FORMAT, [decode(message, field=field).click])
        assert History.decode(history.encode()) == history


def test_under_a_mapping_plain_events_still_work_and_ids_do_not_become_attributes():
    assert decode({"event_type": "forget"}, field="user_id=userId,event_type=event").click.type == "forget"
    nested = b'{"user": {"id": "u1", "email": "a@example.com", "plan": "gold"}, "item": "s"}'
    assert decode(nested, field="user_id=user.id,item_id=item,user.plan=user.plan") == Event(
        "u1", Click(NOW, "s", profile="plan=gold")
    )


def test_a_wild_record_time_does_not_stand_in_for_a_timestamp():
    with pytest.raises(InvalidEventError, match="ahead"):
        EventDecoder(EventSettings()).decode(b'{"user_id": 1, "item_id": 1}', NOW * 1000, 0, 0)
