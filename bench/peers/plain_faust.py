"""An agent per event and a Table in RocksDB, as Faust's guide has it."""

from typing import Any

import faust

from bench.peers.scoring import CONFIG, Scorer

app = faust.App(
    CONFIG["app_id"],
    broker=f"kafka://{CONFIG['broker']}",
    store="rocksdb://",
    datadir=CONFIG["state"],
    topic_partitions=CONFIG["partitions"],
    key_serializer="raw",
    value_serializer="raw",
    web_enabled=False,
)
clicks, recalls = app.topic(CONFIG["clicks_topic"]), app.topic(CONFIG["recalls_topic"])
users = app.Table("users", value_type=bytes, options={"driver": "rocksdict"})
scorer = Scorer()


@app.agent(clicks)
async def recommend(events: Any) -> None:
    async for event in events.events():
        user, message = event.key.decode(), event.message
        users[user] = scorer.click(users.get(user), event.value, 1 << 60, message.partition, message.offset)
        for key, recall in scorer.lists():
            await recalls.send(key=key, value=recall)


if __name__ == "__main__":
    faust.Worker(app, loglevel="warning", quiet=True).execute_from_commandline()
