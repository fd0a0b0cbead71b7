"""The worker's own fetching and producing, on Apache Kafka."""

import asyncio
import random
from collections import defaultdict
from contextlib import asynccontextmanager

import confluent_kafka
from aiokafka import AIOKafkaConsumer, TopicPartition

from liverecall.topics.cluster import connection
from liverecall.topics.fetcher import Fetcher
from liverecall.topics.producer import FencedProducer, Message


@asynccontextmanager
async def clients(deployment):
    deployment.create(topic := deployment.kafka.clicks_topic)
    places, producer = [TopicPartition(topic, n) for n in range(3)], FencedProducer(deployment.kafka, batch_bytes=2000)
    async with AIOKafkaConsumer(**connection(deployment.kafka)) as consumer:
        consumer.assign(places)
        consumer.pause(*places)
        await producer.open()
        yield places, Fetcher(consumer), producer
        await producer.close()


async def values(fetcher, count, most=100):
    found = defaultdict(list)
    async with asyncio.timeout(30):
        while sum(map(len, found.values())) < count:
            fetched = await fetcher.poll(most)
            assert sum(map(len, fetched.values())) <= most
            for place, records in fetched.items():
                found[place] += [record.value for record in records]
    return found


def test_whatever_is_written_sought_or_stopped_each_partition_is_read_in_order_from_where_it_was_asked(deployment):
    async def scene():
        async with clients(deployment) as (places, fetcher, producer):
            chance, ids = random.Random(0), [await producer.new_id(number) for number in range(2)]
            written, positions = {place: [] for place in places}, {}
            for turn in range(40):
                place, outgoing = chance.choice(places), {one: {} for one in ids}
                for one in ids:
                    for target in chance.sample(places, 2):
                        new = [b"%d %d " % (turn, n) * 20 for n in range(chance.choice([0, 1, 60]))]
                        outgoing[one][target] = [Message(None, value) for value in new]
                        written[target] += new
                fetcher.prefetch()  # so that what follows happens with a fetch in flight
                await producer.send_all(outgoing)
                if chance.random() < 0.3:
                    fetcher.stop([place])
                    positions.pop(place, None)
                elif chance.random() < 0.6:
                    positions[place] = chance.randint(0, len(written[place]))
                    fetcher.seek(place, positions[place])
                wanted = {
                    one: written[one][position:] for one, position in positions.items() if written[one][position:]
                }
                assert await values(fetcher, sum(map(len, wanted.values())), chance.choice([7, 1000])) == wanted
                positions = {one: len(written[one]) for one in positions}

    asyncio.run(scene())


def test_aborted_records_are_passed_over_and_a_lost_offset_goes_on_from_the_first_that_is_left(deployment):
    async def scene():
        async with clients(deployment) as ((place, *_), fetcher, _):
            deployment.send_raw([(None, b"gone")] * 3, partition=0)
            deployment.truncate(place.topic)
            writer = confluent_kafka.Producer(
                {"bootstrap.servers": deployment.kafka.broker, "transactional.id": place.topic}
            )
            writer.init_transactions()
            for value, end in ((b"aborted", writer.abort_transaction), (b"committed", writer.commit_transaction)):
                writer.begin_transaction()
                writer.produce(place.topic, value, partition=0)
                writer.flush()
                end()
            fetcher.seek(place, 1)
            assert await values(fetcher, 1) == {place: [b"committed"]}

    asyncio.run(scene())
