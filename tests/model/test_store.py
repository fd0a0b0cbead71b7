import json

import numpy as np
import pytest
import safetensors.numpy
import torch

from liverecall.errors import ModelStoreError
from liverecall.events.item_update import ItemUpdate
from liverecall.model.catalogue import Catalogue
from liverecall.model.settings import ListSettings
from liverecall.model.store.export import export
from liverecall.model.store.model_store import ModelStore
from tests.support import ITEMS, TOWER_ALONE, LocalEngine, click, says


def publish(store, times, keep=12):
    version = store.require()
    return [store.publish(version.weights, version.refresh, keep) for _ in range(times)][-1]


@pytest.mark.parametrize(
    "name", ["tower.safetensors", "catalogue.jsonl", "index.faiss", "manifest.json", "refresh.json"]
)
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data.replace(b"e", b"a", 3).replace(b"I", b"J", 1)]
)
def test_a_damaged_file_is_refused(store, name, damage):
    path = next(path for path in store.folder.glob(f"[rw]*/*/{name}") if name != "manifest.json" or "w0" in str(path))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelStoreError, match="cannot be used"):
        store.require()


def test_a_refresh_neither_rewrites_nor_reloads_the_weights(store):
    held = store.require()
    pointer = store.publish(None, held.refresh, keep=2)
    assert (store.names(), pointer.name) == (["w000001"], "w000001-r000002")
    assert store.load(pointer, held).weights is held.weights


def test_a_rollback_holds_its_weights_through_publishing_and_pruning_until_released(store):
    publish(store, 1)
    assert store.rollback().weights == "w000001"
    assert publish(store, 4, keep=2).name == "w000001-r000006"
    assert store.names() == ["w000001", "w000005", "w000006"]
    assert store.release().name == "w000006-r000006"


def test_a_rollback_to_nothing_is_refused(store):
    with pytest.raises(ModelStoreError, match="older"):
        store.rollback()
    with pytest.raises(ModelStoreError, match="holds w000001"):
        store.rollback("../w9")


def test_a_second_trainer_is_refused(store):
    with store.training(), pytest.raises(ModelStoreError, match="another trainer"), store.training():
        pass


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_an_export_gives_the_same_list_without_liverecall(version, tmp_path):
    export(version, ListSettings(), tmp_path)
    ids = json.loads((tmp_path / "ids.json").read_text())["items"]
    items = safetensors.numpy.load_file(tmp_path / "items.safetensors")
    rows = torch.tensor([ids.index(item) for item in ITEMS[:3]])
    interests = torch.jit.load(tmp_path / "tower.pt")(rows[:1], rows[1:], rows[:0]).detach().numpy()
    scores = (interests @ items["vectors"].T).max(axis=0) + items["log_popularity"]
    scores[rows] = -np.inf
    served = LocalEngine(version, lists=TOWER_ALONE).items(
        click("u", ITEMS[0]), click("u", ITEMS[1], 1000), click("u", ITEMS[2], 1001)
    )
    assert [ids[row] for row in np.argsort(-scores)[:50]] == served


def test_weights_of_a_store_made_anew_are_not_taken_for_the_held_ones(store, tmp_path):
    held, other = store.require(), ModelStore(tmp_path / "anew")
    pointer = other.publish(store.require().weights, held.refresh, keep=2)
    assert pointer.name == held.name
    assert other.load(pointer, held).weights is not held.weights


def test_a_reader_gets_the_whole_catalogue_from_wherever_it_stopped_and_the_folder_stays_small(store):
    whole, readers = Catalogue(store.read_catalogue()[0]), []
    for number in range(150):
        if number % 37 == 0:
            changes, segment = store.read_catalogue()
            readers.append((Catalogue(changes), segment))
        changed = whole.merge(next(says(**{ITEMS[number % 40]: ItemUpdate(f"price={number}")})))
        store.catalogue.append(list(whole.changes(changed)), lambda: list(whole.changes(whole.items)))
    for catalogue, segment in readers:
        for chunk in store.read_catalogue(segment)[0]:
            catalogue.merge(chunk)
        assert [catalogue[item].attributes for item in ITEMS] == [whole[item].attributes for item in ITEMS]
    assert len(list((store.folder / "catalogue").iterdir())) < 100


def test_a_version_whose_catalogue_is_damaged_is_refused(store):
    path = next(store.folder.glob("catalogue/*/catalogue.msgpack"))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ModelStoreError, match="cannot be used"):
        store.require()
