import shutil
import subprocess

import pytest
import torch
from hypothesis import HealthCheck, settings

from bench.rig import Rig
from liverecall.cli.broker import Broker, free_port
from liverecall.events.descriptions import Descriptions
from liverecall.model.store import ModelStore
from liverecall.trainer.train import train
from tests.support import SHOP, recipe, shoppers

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A store that tests only read."""
    store, events = ModelStore(tmp_path_factory.mktemp("trained")), shoppers(1500)
    train(store, recipe(epochs=4), [events], len(events), Descriptions(dict(SHOP.attributes)), Descriptions())
    return store


@pytest.fixture(scope="session")
def version(trained):
    return trained.require()


@pytest.fixture
def store(trained, tmp_path):
    """A copy that a test may change."""
    return ModelStore(shutil.copytree(trained.folder, tmp_path / "models"))


@pytest.fixture(scope="session")
def secure(tmp_path_factory):
    """The settings of a client of the broker's second listener, which wants TLS and a login."""
    folder = tmp_path_factory.mktemp("tls")
    store = ["-keystore", folder / "broker.p12", "-storepass", "for-tests", "-alias", "broker"]
    names = ["-keyalg", "RSA", "-dname", "CN=127.0.0.1", "-ext", "san=ip:127.0.0.1"]
    subprocess.run(["keytool", "-genkeypair", *store, *names], check=True, capture_output=True)
    subprocess.run(
        ["keytool", "-exportcert", "-rfc", *store, "-file", folder / "ca.pem"], check=True, capture_output=True
    )
    return {
        "broker": f"127.0.0.1:{free_port()}",
        "security_protocol": "SASL_SSL",
        "sasl_username": "tester",
        "sasl_password": "open-sesame",
        "ssl_cafile": folder / "ca.pem",
    }


@pytest.fixture(scope="session")
def broker(tmp_path_factory, secure):
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_tester="{secure["sasl_password"]}";'
    properties = {
        "listeners": f"SASL_SSL://{secure['broker']}",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        "ssl.keystore.location": str(secure["ssl_cafile"].with_name("broker.p12")),
        "ssl.keystore.password": "for-tests",
        "log.cleaner.backoff.ms": "500",
    }
    with Broker(tmp_path_factory.mktemp("kafka"), properties=properties) as running:
        yield running


@pytest.fixture
def rig(broker, store, tmp_path):
    with Rig(broker.address, tmp_path, store.folder) as deployment:
        deployment.create(deployment.kafka.clicks_topic)
        yield deployment
