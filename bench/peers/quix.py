"""The same on Quix Streams, with its RocksDB state and changelog."""

from typing import Any

from quixstreams import Application, State

from bench.peers.per_event import CONFIG, Recommender

recommender = Recommender()


def recommend(event: dict[str, Any], state: State) -> dict[str, Any]:
    history, recall = recommender.click(state.get("history"), event)
    state.set("history", history)
    return recall


if __name__ == "__main__":
    app = Application(
        CONFIG["broker"],
        consumer_group=CONFIG["app_id"],
        auto_offset_reset="earliest",
        state_dir=CONFIG["state"],
        producer_extra_config={"linger.ms": 1},
        loglevel="WARNING",
    )
    app.dataframe(app.topic(CONFIG["clicks_topic"])).apply(recommend, stateful=True).to_topic(
        app.topic(CONFIG["recalls_topic"])
    )
    app.run()
