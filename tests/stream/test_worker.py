"""Real worker processes on Apache Kafka."""

import json
import shutil
from itertools import count

import confluent_kafka
import psutil
import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

from liverecall.cli.broker import Broker, free_port
from liverecall.errors import BrokerError
from liverecall.events.files.descriptions import Descriptions
from liverecall.events.history_store import DORMANT
from liverecall.events.summary import COUNT_MASK
from liverecall.events.wire import encode_event
from liverecall.model.store.model_store import ModelStore
from liverecall.topics import bulk
from liverecall.topics.cluster import catalogue_topic
from liverecall.topics.settings import KafkaSettings
from liverecall.trainer.train import train
from tests.harness.deployment import Deployment, wait_for
from tests.harness.oracle import differences
from tests.support import ITEMS, click, command, lists_in, shoppers, small_config, succeeds, write_log


def listed(deployment, event):
    """Send one click, and return the list that answers it."""
    deployment.send([event])

    def answer():
        recall = lists_in(deployment).get(event.user)
        return recall if recall and recall.event.timestamp == event.click.time else None

    return wait_for(answer)


def serve(deployment, events, *flags, **options):
    deployment.send(events)
    worker = deployment.worker(*flags, **options).ready()
    deployment.drain()
    assert worker.stop() == 0
    return worker


def alter(deployment, topic, **configs):
    with deployment.admin() as admin:
        admin.alter_configs(
            [ConfigResource(ConfigResourceType.TOPIC, topic, {k.replace("_", "."): v for k, v in configs.items()})]
        )


def test_every_click_gets_its_list_across_a_restart(deployment):
    events = shoppers(60, seed=2)
    serve(deployment, events[:400], "--publish=every")
    serve(deployment, events[400:], "--publish=every")
    answers = [json.loads(message.value()) for message in deployment.read(deployment.kafka.recalls_topic)]
    assert len({(a["event"]["partition"], a["event"]["offset"]) for a in answers}) == len(answers) == len(events)
    assert all(len(set(answer["item_ids"])) == 50 for answer in answers)
    assert differences(deployment) == []


def test_unreadable_events_are_rejected_with_their_reason_and_the_worker_carries_on(deployment):
    far = encode_event(click("u", "x", 3e9))
    bad = [b"{", b"\xff", None, b'{"user_id": "", "item_id": 1}', b" " * 900_000, far]
    deployment.send_raw((b"u", value) for value in bad)
    serve(deployment, [click("u", ITEMS[0])])
    rejected = list(deployment.read(deployment.kafka.rejected_topic))
    assert [message.value() for message in rejected] == [value and value[:800_000] for value in bad]
    assert all({"reason", "topic", "partition", "offset"} <= dict(message.headers()).keys() for message in rejected)
    assert list(lists_in(deployment)) == ["u"]


def test_events_placed_anywhere_give_the_same_state_and_clicks_is_never_written(deployment):
    events, careless = shoppers(40, seed=3), confluent_kafka.Producer({"bootstrap.servers": deployment.kafka.broker})
    for n, event in enumerate(events):  # CRC32 of the user, no key, and another key
        careless.produce(
            deployment.kafka.clicks_topic, encode_event(event), (event.user, None, event.click.item)[n % 3]
        )
    careless.flush()
    worker = deployment.worker().ready()
    deployment.drain()
    held = [held for history in deployment.histories().values() for held in history.clicks]
    assert sorted(held, key=repr) == sorted((event.click for event in events), key=repr)
    assert worker.metric("events_total", outcome="forwarded") > len(events) / 3
    assert len(list(deployment.read(deployment.kafka.clicks_topic))) == len(events)


def fallback(deployment):
    return json.loads(deployment.newest(deployment.kafka.fallback_topic).get(b"fallback", "{}")).get("item_ids", [])


def test_the_items_topic_reaches_lists_and_the_fallback_with_no_trainer_and_what_is_unreadable_is_rejected(deployment):
    worker, kafka = deployment.worker("--deny=brand=Elm", "--no-blend").ready(), deployment.kafka
    first, popular = listed(deployment, click("a", ITEMS[0])).item_ids, wait_for(lambda: fallback(deployment))
    assert not any("Elm" in item for item in popular)
    mixed = b'{"available": 0, "attributes": {"size": {"cm": 3}}}'
    deployment.send_raw(
        [(first[0], mixed), (first[1], None), (b"x", b"rubbish"), (popular[0], None)], kafka.items_topic
    )
    wait_for(lambda: popular[0] not in fallback(deployment), 10)
    later = listed(deployment, click("b", ITEMS[0])).item_ids
    assert (later[:47], len(later)) == ([item for item in first[2:] if item != popular[0]][:47], 50)
    wait_for(lambda: b"offsets" in deployment.newest(catalogue_topic(kafka)))
    assert worker.stop() == 0
    serve(deployment, [click("c", ITEMS[0])])  # which does not reject them again
    rejected = [(message.value(), dict(message.headers())) for message in deployment.read(kafka.rejected_topic)]
    assert [(value, about["topic"].decode()) for value, about in rejected] == [
        (v, kafka.items_topic) for v in (mixed, b"rubbish")
    ]
    assert b"'size'" in rejected[0][1]["reason"]


def test_the_users_topic_reaches_the_lists_with_no_trainer(deployment):
    gold = [event for n in range(200) for event in (click(f"g{n}", "x", n), click(f"g{n}", "golden", n + 0.5))]
    plain = [event for n in range(400) for event in (click(f"p{n}", "x", n), click(f"p{n}", "plain", n + 0.5))]
    events, deployment.models = sorted(gold + plain, key=lambda event: event.click.time), deployment.folder / "plans"
    users = Descriptions({event.user: "plan=gold" for event in gold})
    train(ModelStore(deployment.models), small_config(epochs=12), [events], len(events), Descriptions(), users)
    deployment.worker().ready()
    assert listed(deployment, click("u", "x")).item_ids[0] == "plain"
    deployment.send_raw([(b"u", b'{"attributes": {"plan": "gold"}}')], deployment.kafka.users_topic)
    seconds = count(1)
    wait_for(lambda: listed(deployment, click("u", "x", next(seconds) * 1_000_000)).item_ids[0] == "golden", 10)


def test_a_withdrawal_outlives_compaction_a_restart_on_old_weights_and_train(deployment, store):
    kafka, worker = deployment.kafka, deployment.worker().ready()
    alter(deployment, kafka.items_topic, cleanup_policy="compact", segment_ms="100", min_cleanable_dirty_ratio="0.01")
    alter(deployment, kafka.items_topic, min_compaction_lag_ms="0", max_compaction_lag_ms="200")
    off, adult, by_file, *_ = listed(deployment, click("a", ITEMS[0])).item_ids
    deployment.send_raw([(off, None), (adult, b'{"attributes": {"category": "adult"}}')], kafka.items_topic)
    wait_for(lambda: b"offsets" in deployment.newest(catalogue_topic(kafka)))
    assert worker.stop() == 0

    def compacted():
        deployment.send_raw([(item, b'{"attributes": {"price": 5}}') for item in (off, adult)], kafka.items_topic)
        return all(b"price" in (message.value() or b"") for message in deployment.read(kafka.items_topic))

    wait_for(compacted, 60, "compaction", pause=0.5)
    worker = deployment.worker("--deny=category=adult", "--top-n=1000", state="new").ready()
    assert set(ITEMS) - set(listed(deployment, click("b", "x")).item_ids) == {off, adult}
    items = Descriptions({off: "brand=x", by_file: "category=adult"})
    train(store, small_config(), [events := shoppers(300)], len(events), items, Descriptions())
    wait_for(lambda: worker.metric("model_info", version=store.pointer().name))
    assert set(ITEMS) - set(listed(deployment, click("c", "x")).item_ids) == {off, adult, by_file}


def test_forget_erases_the_record_the_list_and_the_interests(deployment):
    interests = f"{deployment.kafka.app_id}-interests"
    events = [click("stays", ITEMS[0]), click("leaves", ITEMS[0])]
    serve(deployment, events, f"--interests-topic={interests}")
    assert len(json.loads(deployment.newest(interests)[b"leaves"])["vectors"]) == 4
    serve(deployment, [click("leaves", "", 1, type="forget"), *events], f"--interests-topic={interests}")
    assert (list(deployment.histories()), list(lists_in(deployment)), list(deployment.newest(interests))) == (
        ["stays"],
        ["stays"],
        [b"stays"],
    )


def test_idle_users_lose_their_clicks_and_lists_and_later_what_was_remembered(deployment):
    deployment.worker("--window=2s", "--session-gap=1s", "--memory=9s").ready()
    deployment.send([click("passer-by", ITEMS[0])])
    deployment.send(click("regular", ITEMS[n], n / 100) for n in range(29))
    deployment.drain()
    listed(deployment, click("regular", ITEMS[29], 0.5))  # a patch, which has to go too
    dormant = wait_for(lambda: deployment.histories(DORMANT), 20)
    assert {user: (history.clicks, set(history.summary)) for user, history in dormant.items()} == {
        "regular": ([], set(ITEMS[:30]))
    }
    wait_for(lambda: not deployment.histories() and not lists_in(deployment), 5)
    wait_for(lambda: not any(deployment.newest(deployment.changelog).values()), 20)


def test_an_old_log_seeds_the_memory_of_a_user_who_is_already_live(deployment, tmp_path):
    serve(deployment, [click("u", ITEMS[0])])
    log = write_log(tmp_path / "old.csv", [click("u", ITEMS[n], -n * 20 * 86_400) for n in (1, 2)])
    for _ in range(2):
        succeeds("produce", log, *deployment.flags)
    serve(deployment, [])
    assert {item: entry & COUNT_MASK for item, entry in deployment.histories()["u"].summary.items()} == dict.fromkeys(
        ITEMS[1:3], 1
    )


def test_a_corrupt_version_is_refused_and_the_next_good_one_is_taken(deployment, store):
    worker, version = deployment.worker().ready(), store.require()
    (store.folder / "CURRENT").write_text('{"format": 1, "weights": "w000009", "refresh": "r000001", "store": "x"}')
    wait_for(lambda: worker.metric("refused_versions_total"))
    assert listed(deployment, click("u", ITEMS[0])).model_version == version.name
    pointer = store.publish(version.weights, version.refresh, keep=2)
    wait_for(lambda: worker.metric("model_info", version=pointer.name))
    assert listed(deployment, click("u", ITEMS[1], 1)).model_version == pointer.name


def test_state_is_restored_from_a_compacted_changelog_whose_start_has_moved(deployment):
    events = shoppers(30, seed=4)
    deployment.create(deployment.kafka.clicks_topic, deployment.changelog)
    alter(deployment, deployment.changelog, segment_ms="100", min_cleanable_dirty_ratio="0.01")
    for start in (0, 100, 200):
        serve(deployment, events[start : start + 100])
    offsets = lambda: [(message.partition(), message.offset()) for message in deployment.read(deployment.changelog)]  # noqa: E731
    wait_for(lambda: all(offset for _, offset in offsets()), 60, "compaction")
    starts = {TopicPartition(deployment.changelog, partition): offset for partition, offset in reversed(offsets())}
    alter(deployment, deployment.changelog, cleanup_policy="compact,delete")
    with deployment.admin() as admin:
        wait_for(lambda: admin.delete_records(starts))
    alter(deployment, deployment.changelog, cleanup_policy="compact")
    shutil.rmtree(deployment.folder / "state")
    serve(deployment, events[300:])
    assert differences(deployment) == []


def test_state_left_by_another_deployment_is_not_used(deployment, broker):
    serve(deployment, [click("u", ITEMS[0])])
    with Deployment(broker.address, deployment.folder, deployment.models) as other:
        other.create(other.kafka.clicks_topic)
        serve(other, [click("u", ITEMS[1], 1)])
        assert [held.item for held in other.histories()["u"].clicks] == [ITEMS[1]]


def test_two_deployments_share_the_clicks_topic_undisturbed(deployment, broker, tmp_path):
    with Deployment(
        broker.address, tmp_path / "other", deployment.models, clicks_topic=deployment.kafka.clicks_topic
    ) as other:
        other.worker()
        serve(deployment, shoppers(10))
        other.drain()
        assert differences(deployment) == differences(other) == []


def test_added_partitions_stop_the_worker_and_migrate_carries_all_over_to_a_new_app_id(deployment, broker, tmp_path):
    events, worker = shoppers(20, seed=6), deployment.worker().ready()
    leaver = [click("leaver", ITEMS[0]), click("leaver", "", 1, type="forget")]
    deployment.send([click("old", ITEMS[0], -30 * 86_400, type="purchase"), click("old", ITEMS[1])])
    deployment.drain()
    deployment.truncate(deployment.kafka.clicks_topic)  # as its retention would
    deployment.send([*events[:150], *leaver])
    deployment.drain()
    with deployment.admin() as admin:
        admin.create_partitions({deployment.kafka.clicks_topic: 5})
    for refused in (worker, None):
        refused = refused or deployment.worker()
        assert refused.ended() == 1
        assert "new --app-id" in refused.log
        assert "Traceback" not in refused.log
    with Deployment(
        broker.address, tmp_path / "new", deployment.models, clicks_topic=deployment.kafka.clicks_topic
    ) as new:
        migrate = ("migrate", f"--from-app-id={deployment.kafka.app_id}", *new.flags)
        succeeds(*migrate)
        assert "already holds" in command(*migrate).stderr
        serve(new, events[150:])
        assert sum(len(history.clicks) for history in new.histories().values()) == len(events) + 1
        assert list(new.histories()["old"].summary) == [ITEMS[0]]
        assert b"leaver" not in [message.key() for message in new.read(new.kafka.recalls_topic)]


@pytest.mark.parametrize(("topic", "policy"), [("recalls", "delete"), ("users-changelog", "compact,delete")])
def test_a_topic_with_the_wrong_cleanup_policy_is_refused_with_the_fix(deployment, topic, policy):
    with deployment.admin() as admin:
        admin.create_topics(
            {f"{deployment.kafka.app_id}-{topic}": {"num_partitions": 3, "configs": {"cleanup.policy": policy}}}
        )
    assert (worker := deployment.worker()).ended() == 1
    assert "--add-config cleanup.policy=compact" in worker.log


def test_readiness_waits_for_a_model_and_only_loopback_is_listened_on(deployment):
    deployment.models = deployment.folder / "empty"
    worker = deployment.worker("--log-format=json")
    wait_for(lambda: "Assigned" in worker.log)
    assert (worker.get("/live"), worker.get("/ready"), worker.get("/users")) == ("200 OK", None, None)
    listening = [link.laddr for link in psutil.Process(worker.process.pid).net_connections() if link.status == "LISTEN"]
    assert listening == [("127.0.0.1", worker.port)]
    assert all(json.loads(line)["level"] == "INFO" for line in worker.log.splitlines())


def test_a_worker_waits_for_an_absent_broker_and_outlives_its_restart(store, tmp_path):
    broker, events = Broker(tmp_path / "kafka", free_port()), shoppers(20, seed=7)
    with Deployment(broker.address, tmp_path, store.folder) as deployment:
        worker = deployment.worker()
        wait_for(lambda: "Waiting for Kafka" in worker.log)
        with broker:
            worker.ready()
            deployment.send(events[:100])
        with broker:
            deployment.send(events[100:])
            deployment.drain()
            assert differences(deployment) == []


def test_produce_gives_up_on_a_broker_that_has_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "_PATIENCE", 5)
    with Broker(tmp_path) as broker:

        def batches():
            yield [(b"u", b"{}")]
            broker.process.kill()
            broker.process.wait()
            yield [(b"u", b"{}")]

        with pytest.raises(BrokerError, match="after 1 "):
            bulk.send_all(KafkaSettings(broker=broker.address, partitions=1), "clicks", batches())
