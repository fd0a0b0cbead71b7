"""The floor: take whatever has arrived, write 1 kB for each click, and flush."""

import json
import os

from confluent_kafka import Consumer, Producer

if __name__ == "__main__":
    config = json.loads(os.environ["PEER"])
    client = {"bootstrap.servers": config["broker"], "socket.nagle.disable": True}
    fetching = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}
    consumer = Consumer(client | fetching | {"group.id": config["app_id"]})
    producer = Producer(client | {"linger.ms": 0, "enable.idempotence": True, "partitioner": "murmur2_random"})
    consumer.subscribe([config["clicks_topic"]])
    while True:
        if (first := consumer.poll(1)) is not None:
            for click in (first, *consumer.consume(4096, 0)):
                value = (b'{"model_version":"","event":%b}' % click.value()).ljust(1000)
                producer.produce(config["recalls_topic"], value, click.key())
            producer.flush()
