"""The short run of bench/faults.py, and the proof that its oracle can fail."""

import asyncio
import re
import signal
import time
from functools import partial
from itertools import islice

import pytest
from aiokafka.errors import ProducerFenced

from liverecall.monitoring import Monitor
from liverecall.topics.producer import FencedProducer, Message
from tests.harness import fault_injection
from tests.harness.deployment import wait_for
from tests.harness.fault_run import FAULTS, FaultRun
from tests.harness.oracle import differences
from tests.support import shoppers


def test_nothing_is_lost_or_doubled_by_any_fault(deployment, broker):
    run = FaultRun(deployment, broker, shoppers(600, seed=8), list(FAULTS), seed=0)
    run.run()
    assert differences(deployment) == []
    assert run.fenced  # a resumed worker did try to write


def test_the_oracle_notices_when_offsets_are_committed_first(deployment):
    deployment.send(shoppers(20))
    assert deployment.worker(prepare=partial(fault_injection.commit_first, 1)).ended() == -signal.SIGKILL
    deployment.worker().ready()
    deployment.drain()
    assert differences(deployment) != []


def test_the_broker_refuses_an_owners_writes_once_a_newer_one_has_written(deployment):
    deployment.create(deployment.kafka.clicks_topic, deployment.changelog)

    async def scene():
        producer, place = FencedProducer(deployment.kafka), (deployment.changelog, 0)
        await producer.open()
        await producer.send(old := await producer.new_id(0), {place: [Message(b"k", b"first")]})
        await producer.send(await producer.new_id(0), {place: [Message(b"k", b"newer")]})
        with pytest.raises(ProducerFenced):
            await producer.send(old, {place: [Message(b"k", b"stale")]})
        other = await producer.new_id(1)
        together = {
            old: {place: [Message(b"k", b"stale")]},
            other: {(deployment.changelog, 1): [Message(b"o", b"own")]},
        }
        assert await producer.send_all(together) == {old: None, other: 1}
        await producer.close()

    asyncio.run(scene())
    assert deployment.newest(deployment.changelog) == {b"k": b"newer", b"o": b"own"}


def test_a_standby_takes_over_at_the_default_timeout(deployment):
    events = shoppers(50)
    first, second = (deployment.worker("--session-timeout=10s", state=name) for name in "ab")
    wait_for(lambda: first.metric("partitions") and second.metric("partitions"))
    deployment.send(events[:400])
    deployment.drain()
    standbys = re.findall(r"Assigned (\d) partitions, and (\d) as standby", second.log)[-1]
    assert standbys in (("1", "2"), ("2", "1"))
    first.kill()
    killed = time.monotonic()
    deployment.send(events[400:])
    wait_for(lambda: second.metric("partitions") == 3, 60)
    print(f"Failover took {time.monotonic() - killed:.1f} s")
    deployment.drain()
    assert differences(deployment) == []


def test_a_full_disk_stops_the_worker_with_one_line_and_loses_nothing(deployment):
    deployment.send(shoppers(10))
    assert deployment.worker().ready().stop() == 0  # compiled code is cached before the disk fills
    deployment.send(shoppers(400, seed=3))
    full = deployment.worker(prepare=partial(fault_injection.fill_disk, 60_000))
    assert full.ended() == 1
    assert "disk's space" in full.log
    assert "Traceback" not in full.log
    deployment.worker().ready()
    deployment.drain()
    assert differences(deployment) == []


def test_liveness_ends_when_the_loop_stops_coming_round():
    monitor = Monitor(patience=0.05)
    time.sleep(0.06)
    assert not monitor.alive
    monitor.heartbeat()
    assert monitor.alive


def test_an_owner_claims_anew_before_the_broker_forgets_its_epoch_and_loses_nothing(deployment):
    deployment.worker(prepare=partial(fault_injection.reclaim_every, 2.5)).ready()
    events = iter(shoppers(200))

    def claims():
        deployment.send(islice(events, 10))
        return sum(message.key() == b"claim" for message in deployment.read(deployment.changelog))

    wait_for(lambda: claims() >= 4 * deployment.kafka.partitions, 30)
    deployment.drain()
    assert differences(deployment) == []
