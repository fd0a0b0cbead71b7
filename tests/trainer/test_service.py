"""Real trainer and worker processes on Apache Kafka."""

import json
import time
from functools import partial, partialmethod

from liverecall.model.store.model_store import ModelStore
from liverecall.topics import reader
from liverecall.trainer.learner import Learner
from tests.harness.deployment import wait_for
from tests.stream.test_worker import listed
from tests.support import ITEMS, click, lists_in, shoppers
from tests.trainer.test_schedule import later

QUICK = ("--refresh-index-every=300ms", "--retrain-every=1s", "--min-examples=50")


def read_slowly():
    reader.KafkaConsumer.poll = partialmethod(reader.KafkaConsumer.poll, max_records=1)
    observe = Learner.observe
    Learner.observe = lambda *arguments: time.sleep(0.05) or observe(*arguments)


def has_taken(trainer, total):
    return trainer.metric("trainer_events") == total and trainer.metric("trainer_round_seconds")


def test_from_nothing_lists_begin_and_no_click_is_lost(deployment):
    deployment.models, events = deployment.folder / "empty", shoppers(60)
    deployment.send(events[:300])
    worker = deployment.worker()
    wait_for(lambda: "No model" in worker.log)
    trainer = deployment.trainer(*QUICK)
    deployment.send(events[300:])
    deployment.drain()
    assert set(lists_in(deployment)) == {event.user for event in events}
    assert sum(len(history.clicks) for history in deployment.histories().values()) == len(events)
    wait_for(lambda: trainer.metric("trainer_round_seconds") and trainer.metric("trainer_events") == len(events))
    wait_for(
        lambda: (
            len(
                json.loads(deployment.newest(deployment.kafka.fallback_topic).get(b"fallback", "{}")).get(
                    "item_ids", ()
                )
            )
            == 50
        )
    )
    assert (second := deployment.trainer()).ended() == 1
    assert "another trainer" in second.log
    assert trainer.stop() == 0
    assert len(listed(deployment, click("after", ITEMS[0])).item_ids) == 50


def test_kills_and_the_overlap_with_train_skip_no_event_and_count_none_twice(deployment, version):
    deployment.send(shoppers(1500)[-500:])
    deployment.send_raw([(b"u", b"rubbish")])
    total = version.weights.info.events
    for seed in (3, 4, 5):
        trainer = deployment.trainer(*QUICK).ready()
        for part in (seed, seed + 10):  # the first is trained on and saved; the kill comes right after the second
            deployment.send(events := later(30, part))
            total += len(events)
            wait_for(partial(has_taken, trainer, total))
        trainer.kill()
    trainer = deployment.trainer(*QUICK).ready()
    deployment.send(events := later(30, seed=6))
    wait_for(lambda: ModelStore(deployment.models).require().weights.info.events == total + len(events))


def test_under_a_rollback_new_items_still_reach_the_lists(deployment, store):
    deployment.trainer(*QUICK).ready()
    worker = deployment.worker().ready()
    deployment.send(later(40))
    wait_for(lambda: len(store.names()) > 1)
    store.rollback("w000001")
    deployment.send_raw(
        [(b"novelty", b'{"attributes": {"brand": "Elm", "category": "garden"}}')], deployment.kafka.items_topic
    )
    deployment.send([*later(40, seed=4), *(click(f"fan{n}", "novelty", 1800) for n in range(40))])
    users = iter(range(1000))

    def under_old_weights():
        recall = listed(deployment, click(f"g{next(users)}", "Elm seed tray Pro", 1801))
        return recall.model_version.startswith("w000001") and "novelty" in recall.item_ids

    wait_for(under_old_weights)
    wait_for(lambda: len(store.names()) > 2)
    released = store.release().weights
    wait_for(lambda: released in (worker.get("/metrics") or ""))


def test_a_stalled_trainer_shows_its_lag_and_its_refreshes_are_only_as_new_as_their_clicks(deployment, store):
    trainer = deployment.trainer(*QUICK, prepare=read_slowly).ready()
    wait_for(lambda: 0 < trainer.metric("trainer_lag_seconds") < 1)
    deployment.send_backlog(later(200))
    sent = time.time()
    wait_for(lambda: trainer.metric("trainer_lag_seconds") > 3 and trainer.metric("trainer_lag_events"))
    refresh = store.required_pointer().refresh
    wait_for(lambda: store.required_pointer().refresh != refresh)
    assert store.require().refresh.created < sent + 1 < time.time() - 1
