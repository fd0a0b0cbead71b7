import gc
import shutil

import pytest
import torch
from hypothesis import HealthCheck, settings

from liverecall.cli.broker import Broker
from liverecall.events.files.descriptions import Descriptions
from liverecall.model.store.model_store import ModelStore
from liverecall.trainer.train import train
from tests.harness.deployment import Deployment
from tests.support import ITEMS, SHOP, shoppers, small_config, write_log

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A store that tests only read."""
    store, events = ModelStore(tmp_path_factory.mktemp("trained")), shoppers(1500)
    train(store, small_config(epochs=4), [events], len(events), Descriptions(dict(SHOP.attributes)), Descriptions())
    return store


@pytest.fixture(scope="session")
def version(trained):
    return trained.require()


@pytest.fixture
def store(trained, tmp_path):
    """A copy that a test may change."""
    return ModelStore(shutil.copytree(trained.folder, tmp_path / "models"))


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka"), properties={"log.cleaner.backoff.ms": "500"}) as running:
        yield running


@pytest.fixture
def files(tmp_path):
    write_log(tmp_path / "clicks.csv", shoppers(200))
    rows = (",".join([item, *(line.split("=")[1] for line in SHOP.attributes[item].split("\n"))]) for item in ITEMS)
    (tmp_path / "items.csv").write_text("item_id,brand,category\n" + "\n".join(rows))
    (tmp_path / "users.csv").write_text("user_id,plan\nshopper-1,gold\n")
    return [tmp_path / "clicks.csv", "--items", tmp_path / "items.csv", "--users", tmp_path / "users.csv"]


@pytest.fixture
def deployment(broker, store, tmp_path):
    with Deployment(broker.address, tmp_path, store.folder) as deployment:
        deployment.create(deployment.kafka.clicks_topic)
        yield deployment


@pytest.fixture
def no_gc():
    """The commands collect seldom, so whatever only a collection frees is as good as leaked."""
    gc.disable()
    yield
    gc.enable()
