"""What a deployment must hold after any run: what one undisturbed engine makes of the same topic."""

from contextlib import suppress

import msgspec
import numpy as np

from bench.rig import Rig
from liverecall.errors import InvalidEventError
from liverecall.events.history import History
from liverecall.events.ledger import USER, MemoryLedger
from liverecall.events.settings import EventSettings, HistorySettings
from liverecall.events.wire import EventDecoder, Recall
from liverecall.model.index import Index
from liverecall.model.settings import ListSettings
from liverecall.model.shelf import Shelf
from liverecall.model.store import ModelStore
from liverecall.stream.engine import Engine, Served
from liverecall.stream.settings import EngineSettings


def differences(rig: Rig) -> list[str]:
    """Users whose record in the changelog, or whose last list, is not as it should be."""
    decode, events = EventDecoder(EventSettings()).decode, []
    for message in rig.read(rig.kafka.clicks_topic):
        with suppress(InvalidEventError):
            events.append(decode(message.value(), message.timestamp()[1], message.partition(), message.offset()))
    version, ledger = ModelStore(rig.models).require(), MemoryLedger()
    engine = Engine(HistorySettings(), EngineSettings(cache_mb=64), ListSettings().top_n)
    engine.switch(Served(version.name, Index(version.weights, version.refresh, Shelf(ListSettings()))))
    lists: dict[str, bytes] = {}
    for start in range(0, len(events), 20_000):
        result = engine.process(events[start : start + 20_000], ledger.read, lambda users: [""] * len(users))
        ledger.write(result.writes, 0)
        for user in result.forgotten:
            lists.pop(user, None)
        lists |= {str(recall.user_id): msgspec.json.encode(recall) for recall in result.recalls}

    wanted = {key[1:].decode(): History.decode(r) for key, (_, r) in ledger.records.items() if key[:1] == USER}
    held = rig.histories()
    published = {key.decode(): value for key, value in rig.newest(rig.kafka.recalls_topic).items()}
    return [
        *(f"the record of {user}" for user in wanted.keys() | held.keys() if wanted.get(user) != held.get(user)),
        *(
            f"the list of {user}"
            for user in lists.keys() | published.keys()
            if not _alike(lists.get(user), published.get(user))
        ),
    ]


def _alike(one: bytes | None, other: bytes | None) -> bool:
    """Rounding may swap near ties, and may decide which of two makes the last place."""
    if one == other or not one or not other:
        return one == other
    first, second = (msgspec.json.decode(value, type=Recall) for value in (one, other))
    if first.event != second.event or len(first.scores) != len(second.scores):
        return False
    scores = dict(zip(second.item_ids, second.scores))
    return bool(np.allclose(first.scores, [scores.get(item, second.scores[-1]) for item in first.item_ids], atol=0.003))
