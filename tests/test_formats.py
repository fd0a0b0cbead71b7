"""Samples of every released format. They are never rewritten: each later release must open them whole."""

import json
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from liverecall.events.event import Click
from liverecall.events.history import History
from liverecall.events.summary import BOUGHT, COUNT_MASK, last_time
from liverecall.model.store.model_store import ModelStore
from liverecall.topics import changelog
from tests.support import NOW, LocalEngine, click, resumed

SAMPLES = Path(__file__).parent / "formats"


def test_a_user_record_of_format_1_opens_whole():
    history = History.decode((SAMPLES / "record-1.msgpack").read_bytes())
    full = Click(NOW + 900_000, "b", "s1", "region=eu", "brand=acme", "purchase", "e1")
    assert (history.clicks, history.start, history.base) == ([Click(NOW, "a"), full], 1, 3)
    assert (history.offsets, history.hidden, history.floor) == ({2: 41}, {"c": NOW}, 5)


def test_a_record_of_format_2_and_its_patch_open_whole():
    log = msgspec.msgpack.decode((SAMPLES / "changelog-2.msgpack").read_bytes())
    records = changelog.newest([SimpleNamespace(key=key, value=value, timestamp=0) for key, value in log])
    history = History.decode(records[b"uu"])
    assert (len(log), [held.item for held in history.clicks], history.hidden) == (2, ["a", "b", "d"], {"c": NOW})
    assert (len(history.summary), last_time(entry := history.summary["old-7"])) == (30, NOW - 7)
    assert (entry & COUNT_MASK, entry & BOUGHT) == (2, BOUGHT)


@pytest.mark.parametrize("name", ["models-1", "models-2"])
def test_a_model_store_gives_the_list_it_gave(name):
    expected, store = json.loads((SAMPLES / f"{name}.json").read_text()), ModelStore(SAMPLES / name)
    recall = LocalEngine(store.require()).process([click("u", *one) for one in expected["clicks"]]).recalls[-1]
    assert recall.item_ids[:5] == expected["item_ids"]
    assert recall.scores[:5] == pytest.approx(expected["scores"], abs=0.002)
    assert resumed(store)[0].events == expected["events"]
