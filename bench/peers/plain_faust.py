"""An agent per event and a Table in RocksDB, as Faust's guide has it."""

from typing import Any

import faust

from bench.peers.per_event import CONFIG, Recommender

app = faust.App(
    CONFIG["app_id"],
    broker=f"kafka://{CONFIG['broker']}",
    store="rocksdb://",
    datadir=CONFIG["state"],
    topic_partitions=CONFIG["partitions"],
    key_serializer="raw",
    web_enabled=False,
)
clicks, recalls = app.topic(CONFIG["clicks_topic"]), app.topic(CONFIG["recalls_topic"])
users = app.Table("users", options={"driver": "rocksdict"})
recommender = Recommender()


@app.agent(clicks)
async def recommend(events: Any) -> None:
    async for event in events:
        user = event["user_id"]
        users[user], recall = recommender.click(users.get(user), event)
        await recalls.send(key=user.encode(), value=recall)


if __name__ == "__main__":
    faust.Worker(app, loglevel="warning", quiet=True).execute_from_commandline()
