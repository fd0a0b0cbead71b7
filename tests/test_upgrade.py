"""A deployment that the first release made and ran, carried on by this one. The old code comes from git's history."""

from functools import partial
from itertools import count

import pytest

from liverecall.model.store.model_store import ModelStore
from liverecall.topics.cluster import catalogue_topic
from tests.harness.deployment import wait_for
from tests.harness.release import become, unpack
from tests.stream.test_worker import alter, listed
from tests.support import ITEMS, click, shoppers, succeeds
from tests.trainer.test_schedule import later
from tests.trainer.test_service import QUICK

RULES = ("--deny=category=adult", "--top-n=1000")


@pytest.fixture
def released(tmp_path):
    return unpack(tmp_path / "source")


def test_state_changelog_store_and_checkpoint_carry_on_with_nothing_lost(deployment, released, files, tmp_path):
    kafka, old, store = deployment.kafka, partial(become, released), ModelStore(tmp_path / "old")
    deployment.models = store.folder
    succeeds("train", *files, "--models", store.folder, "--epochs=1", env=released)
    services = [deployment.worker(*RULES, prepare=old).ready(), deployment.trainer(*QUICK, prepare=old).ready()]
    off, adult, removed = ITEMS[:3]
    probes = map(str, count())
    records = [(off, b'{"available": false}'), (adult, b'{"attributes": {"category": "adult"}}'), (removed, None)]
    deployment.send_raw([*records, ("novelty", b'{"attributes": {"brand": "Elm"}}')], kafka.items_topic)
    wait_for(lambda: "novelty" in listed(deployment, click(next(probes), "x")).item_ids)
    deployment.send(later(40))
    wait_for(lambda: len(store.names()) > 1)
    deployment.drain()
    taken = len(shoppers(200)) + len(list(deployment.read(kafka.clicks_topic)))
    wait_for(lambda: services[1].metric("trainer_events") == taken)
    assert [service.stop() for service in services] == [0, 0]
    assert catalogue_topic(kafka) not in deployment.topics()
    before = deployment.histories()
    alter(deployment, kafka.items_topic, cleanup_policy="compact,delete")
    deployment.truncate(kafka.items_topic)  # more than compaction could ever take

    store.rollback("w000001")
    worker = deployment.worker(*RULES).ready()
    assert set(ITEMS) - set(listed(deployment, click("new", "x")).item_ids) == {off, adult, removed}
    store.release()
    trainer, weights = deployment.trainer(*QUICK).ready(), len(store.names())
    deployment.send(events := [*later(40, seed=4), *(click(user, ITEMS[9], 3600) for user in before)])
    wait_for(lambda: trainer.metric("trainer_events") == taken + 1 + len(events) and len(store.names()) > weights)
    wait_for(lambda: worker.metric("model_info", version=store.pointer().name))
    assert {*ITEMS, "novelty"} - set(listed(deployment, click("newer", "x")).item_ids) == {off, adult, removed}
    deployment.drain()
    after = deployment.histories()
    assert all(after[user].clicks[:-1] == history.clicks for user, history in before.items())
    assert "ERROR" not in worker.log + trainer.log
