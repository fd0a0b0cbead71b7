"""The short run of bench/faults.py, and the proof that its oracle can fail."""

import asyncio
import signal
import time
from functools import partial

import pytest
from aiokafka.errors import ProducerFenced

from bench import sabotage
from bench.faults import FAULTS, Storm
from bench.oracle import differences
from bench.rig import wait_for
from liverecall.stream.monitoring import Monitor
from liverecall.stream.outbox import Message, Outbox
from tests.support import shoppers


def test_nothing_is_lost_or_doubled_by_any_fault(rig, broker):
    storm = Storm(rig, broker, shoppers(600, seed=8), list(FAULTS), seed=0)
    storm.run()
    assert differences(rig) == []
    assert storm.fenced  # a thawed worker did try to write


def test_the_oracle_notices_when_offsets_are_committed_first(rig):
    rig.send(shoppers(20))
    assert rig.worker(prepare=partial(sabotage.commit_first, 1)).ended() == -signal.SIGKILL
    rig.worker().ready()
    rig.drain()
    assert differences(rig) != []


def test_the_broker_refuses_an_owners_writes_once_a_newer_one_has_written(rig):
    rig.create(rig.kafka.clicks_topic, rig.changelog)

    async def scene():
        old, new = Outbox(rig.kafka, 0), Outbox(rig.kafka, 0)
        for outbox, value in ((old, b"first"), (new, b"newer")):
            await outbox.open()
            await outbox.send({(rig.changelog, 0): [Message(b"k", value)]})
        with pytest.raises(ProducerFenced):
            await old.send({(rig.changelog, 0): [Message(b"k", b"stale")]})
        await asyncio.gather(old.close(), new.close())

    asyncio.run(scene())
    assert rig.newest(rig.changelog) == {b"k": b"newer"}


def test_a_standby_takes_over_at_the_default_timeout(rig):
    events = shoppers(50)
    first, second = (rig.worker("--session-timeout=10s", state=name) for name in "ab")
    wait_for(lambda: first.metric("partitions") and second.metric("partitions"))
    rig.send(events[:400])
    rig.drain()
    first.kill()
    killed = time.monotonic()
    rig.send(events[400:])
    wait_for(lambda: second.metric("partitions") == 3, 60)
    print(f"Failover took {time.monotonic() - killed:.1f} s")
    rig.drain()
    assert "as standby" in second.log
    assert differences(rig) == []


def test_a_full_disk_stops_the_worker_with_one_line_and_loses_nothing(rig):
    rig.send(shoppers(10))
    assert rig.worker().ready().stop() == 0  # compiled code is cached before the disk fills
    rig.send(shoppers(400, seed=3))
    full = rig.worker(prepare=partial(sabotage.fill_disk, 60_000))
    assert full.ended() == 1
    assert "disk's space" in full.log
    assert "Traceback" not in full.log
    rig.worker().ready()
    rig.drain()
    assert differences(rig) == []


def test_liveness_ends_when_the_loop_stops_coming_round():
    monitor = Monitor(patience=0.05)
    time.sleep(0.06)
    assert not monitor.alive
    monitor.beat()
    assert monitor.alive
