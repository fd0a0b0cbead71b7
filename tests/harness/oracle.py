"""What a deployment must hold after any run: what one undisturbed engine makes of the same topic."""

from contextlib import suppress

import msgspec

from liverecall.engine.engine import Engine
from liverecall.engine.settings import EngineSettings
from liverecall.errors import InvalidEventError
from liverecall.events.history import History
from liverecall.events.history_store import USER, MemoryHistoryStore
from liverecall.events.settings import EventSettings, HistorySettings
from liverecall.events.wire import EventDecoder, Recall
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from tests.harness.deployment import Deployment

_TOLERANCE = 0.003


def differences(deployment: Deployment) -> list[str]:
    """Users whose record in the changelog, or whose last list, is not as it should be."""
    decode, events = EventDecoder(EventSettings()).decode, []
    for message in deployment.read(deployment.kafka.clicks_topic):
        with suppress(InvalidEventError):
            events.append(decode(message.value(), message.timestamp()[1], message.partition(), message.offset()))
    version, histories = ModelStore(deployment.models).require(), MemoryHistoryStore()
    engine = Engine(HistorySettings(), EngineSettings(cache_mb=64), ListSettings())
    engine.model.load(version)
    lists: dict[str, bytes] = {}
    for start in range(0, len(events), 20_000):
        result = engine.process(events[start : start + 20_000], histories.read, lambda users: [""] * len(users))
        histories.write(result.writes, 0)
        for user in result.applied.forgotten:
            lists.pop(user, None)
        lists |= {str(recall.user_id): msgspec.json.encode(recall) for recall in result.recalls}

    wanted = {key[1:].decode(): History.decode(r) for key, (_, r) in histories.records[USER].items()}
    held = deployment.histories()
    published = {key.decode(): value for key, value in deployment.newest(deployment.kafka.recalls_topic).items()}
    return [
        *(f"the record of {user}" for user in wanted.keys() | held.keys() if wanted.get(user) != held.get(user)),
        *(
            f"the list of {user}"
            for user in lists.keys() | published.keys()
            if not alike(lists.get(user), published.get(user))
        ),
    ]


def alike(one: bytes | None, other: bytes | None) -> bool:
    """Rounding may swap near ties, and decide among those for the last places, and for the tower's last candidate."""
    if one == other or not one or not other:
        return one == other
    first, second = (msgspec.json.decode(value, type=Recall) for value in (one, other))
    if first.event != second.event or len(first.scores) != len(second.scores):
        return False
    scores = dict(zip(second.item_ids, second.scores))
    shared = [abs(score - scores[item]) for item, score in zip(first.item_ids, first.scores) if item in scores]
    others = [score for item, score in zip(first.item_ids, first.scores) if item not in scores]
    untied = sum(abs(score - second.scores[-1]) > _TOLERANCE for score in others)
    return untied <= 1 and max(shared, default=0) <= _TOLERANCE
