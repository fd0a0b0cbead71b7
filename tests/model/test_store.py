import json

import numpy as np
import pytest
import safetensors.numpy
import torch

from liverecall.errors import ModelStoreError
from liverecall.model.store.export import export
from liverecall.model.store.model_store import ModelStore
from tests.support import ITEMS, LocalEngine, click


def publish(store, times, keep=12):
    version = store.require()
    return [store.publish(version.weights, version.refresh, keep) for _ in range(times)][-1]


@pytest.mark.parametrize(
    "name", ["tower.safetensors", "catalogue.jsonl", "index.faiss", "manifest.json", "refresh.json"]
)
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data.replace(b"e", b"a", 3)])
def test_a_damaged_file_is_refused(store, name, damage):
    path = next(path for path in store.folder.glob(f"[rw]*/*/{name}") if name != "manifest.json" or "w0" in str(path))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelStoreError, match="cannot be used"):
        store.require()


def test_a_refresh_neither_rewrites_nor_reloads_the_weights(store):
    held = store.require()
    pointer = store.publish(None, held.refresh, keep=2)
    assert (store.names(), pointer.name) == (["w000001"], "w000001-r000002")
    assert store.load(pointer, held.weights).weights is held.weights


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
    export(version, tmp_path)
    ids = json.loads((tmp_path / "ids.json").read_text())["items"]
    items = safetensors.numpy.load_file(tmp_path / "items.safetensors")
    rows = torch.tensor([ids.index(item) for item in ITEMS[:3]])
    interests = torch.jit.load(tmp_path / "tower.pt")(rows[:1], rows[1:], rows[:0]).detach().numpy()
    scores = (interests @ items["vectors"].T).max(axis=0) + items["log_popularity"]
    scores[rows] = -np.inf
    served = LocalEngine(version).items(click("u", ITEMS[0]), click("u", ITEMS[1], 1000), click("u", ITEMS[2], 1001))
    assert [ids[row] for row in np.argsort(-scores)[:50]] == served


def test_weights_of_a_store_made_anew_are_not_taken_for_the_held_ones(store, tmp_path):
    held, other = store.require(), ModelStore(tmp_path / "anew")
    pointer = other.publish(store.require().weights, held.refresh, keep=2)
    assert pointer.name == held.name
    assert other.load(pointer, held.weights).weights is not held.weights
