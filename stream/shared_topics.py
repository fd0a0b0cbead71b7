"""What one worker writes for all: the merged catalogue, unreadable item records, and the fallback list."""

from functools import partial

from liverecall.engine.live_model import LiveModel
from liverecall.events.wire import encode
from liverecall.topics.catalogue import CatalogueReader
from liverecall.topics.cluster import catalogue_topic
from liverecall.topics.producer import CLAIM, FencedProducer, Message, ProducerId
from liverecall.topics.settings import KafkaSettings

WRITING_PARTITION = 0  # its owner does this, and so is fenced here as it is there


class SharedTopicWriter:
    def __init__(self, kafka: KafkaSettings, model: LiveModel, producer: FencedProducer) -> None:
        self._kafka, self._model, self._producer = kafka, model, producer
        self._id: ProducerId | None = None
        self._written = 0  # the offset after this worker's last record in the catalogue topic
        self._fallback = b""

    async def write(self, producer_id: ProducerId, items: CatalogueReader) -> None:
        send = partial(self._producer.send, producer_id)
        if producer_id is not self._id:
            # Reading up to this claim takes in all that an earlier owner wrote, so none of it is overwritten.
            self._written = await send({(catalogue_topic(self._kafka), 0): [Message(CLAIM, b"")]})
            self._id, self._fallback = producer_id, b""
        if items.has_read(self._written):
            rejected, statements = items.unsent()
            await send(rejected)
            self._written = await send(statements) or self._written
        with self._model.lock:
            fallback = encode(self._model.recommender.fallback()) if self._model.recommender else b""
        if fallback != self._fallback:
            await send({(self._kafka.fallback_topic, 0): [Message(b"fallback", fallback)]})
            self._fallback = fallback
