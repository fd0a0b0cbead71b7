"""The Faust app, and all use of Faust's private API.

Faust keeps group membership, the co-partitioned sticky assignment with standbys, and the table's changelog
registration. Its per-record paths are left idle: they acknowledge events that failed, and its recovery can neither
fence a former owner first nor notice a changelog whose start has moved. The worker's loop runs in their place, on
Faust's consumer thread, where a fetch reaches it without crossing threads.
"""

import asyncio
import signal
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver

from liverecall.errors import BrokerError
from liverecall.stream.worker import Worker
from liverecall.topics.cluster import connection, forward_topic
from liverecall.topics.producer import with_timeout


class _ConsumerThread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    def _create_worker_consumer(self, transport: object) -> AIOKafkaConsumer:
        setup = self.app.worker.setup
        return AIOKafkaConsumer(
            **connection(setup.kafka),
            group_id=setup.kafka.app_id,
            partition_assignment_strategy=[self.app.assignor],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=setup.worker.session_timeout,
            heartbeat_interval_ms=min(setup.worker.session_timeout // 4, 1000),
            metadata_max_age_ms=10_000,
        )

    async def on_partitions_revoked(self, revoked: object) -> None:
        await self.app.worker.revoked()

    async def on_partitions_assigned(self, assigned: object, generation_id: int = 0) -> None:
        self.app.worker.assigned(self._consumer)


class _Consumer(driver.Consumer):  # type: ignore[misc]
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def verify_all_partitions_active(self) -> None:
        """Faust would take partitions that it never sees an event from for stuck."""


class _Transport(driver.Transport):  # type: ignore[misc]
    Consumer = _Consumer


class _Tables(TableManager):  # type: ignore[misc]
    async def on_start(self) -> None:
        await self._update_channels()


class _Boot(faust.App.BootStrategy):  # type: ignore[misc]
    enable_web = enable_kafka_producer = enable_sensors = False


class App(faust.App):  # type: ignore[misc]
    BootStrategy = _Boot

    def __init__(self, worker: Worker) -> None:
        kafka = worker.setup.kafka
        super().__init__(
            kafka.app_id,
            broker=[f"kafka://{address}" for address in kafka.broker.split(",")],
            datadir=worker.setup.state,
            tabledir=worker.setup.state,
            web_enabled=False,
            topic_disable_leader=True,
            topic_allow_declare=False,  # cluster.py makes the topics, and checks them
            table_standby_replicas=worker.setup.worker.standbys,
            TableManager=_Tables,
        )
        self.worker = worker
        self.topics.add(self.topic(kafka.clicks_topic, forward_topic(kafka), acks=False))
        self.Table("users", changelog_topic=self.topic(worker.changelog, acks=False))

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker, self, loop=self.loop)


async def serve(worker: Worker) -> None:
    """Run until SIGTERM or SIGINT; then finish the batch, commit and leave the group."""
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, setattr, worker, "stopping", True)
    app = App(worker)

    async def pump(consumer: AIOKafkaConsumer) -> None:
        try:
            await worker.run(consumer)
        finally:
            await with_timeout(consumer.stop())

    try:
        await app.start()
        thread = app.consumer._thread
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(pump(thread._consumer), thread.thread_loop))
    except KafkaError as error:
        raise BrokerError(f"Kafka failed ({error!r}); nothing is lost, so start the worker again") from None
