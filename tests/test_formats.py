"""Samples of every released format. They are never rewritten: each later release must open them whole."""

import json
from pathlib import Path

import pytest

from liverecall.events.event import Click
from liverecall.events.history import History
from liverecall.model.store.model_store import ModelStore
from tests.support import NOW, LocalEngine, click, resumed

SAMPLES = Path(__file__).parent / "formats"


def test_a_user_record_of_format_1_opens_whole():
    history = History.decode((SAMPLES / "record-1.msgpack").read_bytes())
    full = Click(NOW + 900_000, "b", "s1", "region=eu", "brand=acme", "purchase", "e1")
    assert (history.clicks, history.start, history.base) == ([Click(NOW, "a"), full], 1, 3)
    assert (history.offsets, history.hidden, history.floor) == ({2: 41}, {"c": NOW}, 5)


def test_a_model_store_of_format_1_gives_the_list_it_gave():
    expected = json.loads((SAMPLES / "models-1.json").read_text())
    events = [click("u", item, seconds) for item, seconds in expected["clicks"]]
    recall = LocalEngine(ModelStore(SAMPLES / "models-1").require()).process(events).recalls[-1]
    assert recall.item_ids[:5] == expected["item_ids"]
    assert recall.scores[:5] == pytest.approx(expected["scores"], abs=0.002)
    assert resumed(ModelStore(SAMPLES / "models-1"))[0].events == expected["events"]
