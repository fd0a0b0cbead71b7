"""Quix Streams with micro-batches: histories in its RocksDB state and changelog, and lists for all that has arrived.

A checkpoint sends the waiting lists first, so it loses no more than the worker does.
"""

from typing import Any

from confluent_kafka import Producer
from quixstreams import Application, State, message_context
from quixstreams.sinks import BaseSink

from bench.peers.scoring import CONFIG, Scorer

_MAX_BATCH = 4096
scorer = Scorer()


class Lists(BaseSink):
    def setup(self) -> None:
        options = {"linger.ms": 0, "enable.idempotence": True, "partitioner": "murmur2_random"}
        self._producer = Producer({"bootstrap.servers": CONFIG["broker"], "socket.nagle.disable": True, **options})

    def add(self, *_: Any, **__: Any) -> None:
        """The scorer already has it."""

    def send(self) -> None:
        if scorer.waiting:
            lists = [{"key": key, "value": value} for key, value in scorer.lists()]
            self._producer.produce_batch(CONFIG["recalls_topic"], lists)
            self._producer.poll(0)

    def flush(self) -> None:
        self.send()
        self._producer.flush()


def remember(value: bytes, state: State) -> None:
    context = message_context()
    state.set_bytes(
        "history", scorer.click(state.get_bytes("history"), value, 1 << 60, context.partition, context.offset)
    )


if __name__ == "__main__":
    app = Application(
        CONFIG["broker"],
        consumer_group=CONFIG["app_id"],
        auto_offset_reset="earliest",
        state_dir=CONFIG["state"],
        commit_interval=1,
        consumer_extra_config={"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10, "socket.nagle.disable": True},
        loglevel="WARNING",
    )
    clicks, lists = app.topic(CONFIG["clicks_topic"], value_deserializer="bytes"), Lists()
    app.dataframe(clicks).update(remember, stateful=True).sink(lists)
    poll = app._consumer.poll_row

    def poll_or_send(timeout: float, **options: Any) -> Any:
        """Quix has no hook for "nothing more has arrived", which is when a batch should go."""
        if 0 < scorer.waiting < _MAX_BATCH and (row := poll(timeout=0, **options)):
            return row
        lists.send()
        return poll(timeout=timeout, **options)

    app._consumer.poll_row = poll_or_send
    app.run()
