"""What a deployment must hold after any run: what one undisturbed engine makes of the same topic."""

import random
from contextlib import suppress
from copy import deepcopy

import msgspec
import numpy as np

from bench.rig import Rig
from bench.workload import Workload
from liverecall.errors import InvalidEventError
from liverecall.events.history import History, Rules
from liverecall.events.ledger import USER, MemoryLedger
from liverecall.events.settings import EventSettings, HistorySettings
from liverecall.events.wire import EventDecoder, Recall
from liverecall.model.features import Stretch
from liverecall.model.index import Index
from liverecall.model.select import Seen
from liverecall.model.settings import ListSettings
from liverecall.model.shelf import Shelf
from liverecall.model.store import ModelStore
from liverecall.model.version import Version
from liverecall.stream.cache import Request
from liverecall.stream.engine import Engine, Served
from liverecall.stream.runner import Runner
from liverecall.stream.settings import EngineSettings


def differences(rig: Rig) -> list[str]:
    """Users whose record in the changelog, or whose last list, is not as it should be."""
    decode, events = EventDecoder(EventSettings()).decode, []
    for message in rig.read(rig.kafka.clicks_topic):
        with suppress(InvalidEventError):
            events.append(decode(message.value(), message.timestamp()[1], message.partition(), message.offset()))
    version, ledger = ModelStore(rig.models).require(), MemoryLedger()
    engine = Engine(HistorySettings(), EngineSettings(cache_mb=64), ListSettings().top_n)
    engine.switch(Served(version.name, _index(version)))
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


def agreement_with_exact_search(rig: Rig, load: Workload, sample: int = 1000) -> float:
    """The share of exact search's items that some users' last published lists hold."""
    rules, version = Rules(HistorySettings()), ModelStore(rig.models).require()
    users = random.Random(0).sample(sorted({event.user for event in load.events}), sample)
    histories = {user: deepcopy(load.earlier.get(user)) or History.decode(None) for user in users}
    for event in load.events:
        if event.user in histories:
            rules.apply(histories[event.user], event)
    stretches = [Stretch.of(history, rules, "") for history in histories.values()]
    requests = [Request(user, stretch, len(stretch.session) - 1, 0) for user, stretch in zip(users, stretches)]
    interests = Runner(version.weights.network, rules.session_max, 64 << 20).interests(requests)
    index, ends = _index(version), np.cumsum([0, *(len(history.clicks) for history in histories.values())])
    seen = index.rows(held.item for history in histories.values() for held in history.clicks)
    exact = index.names(index.search_exactly(interests, Seen(seen, ends[:-1], ends[1:]), ListSettings().top_n).rows)
    published = rig.newest(rig.kafka.recalls_topic)
    lists = (msgspec.json.decode(published[user.encode()], type=Recall).item_ids for user in users)
    return sum(len(set(served).intersection(wanted)) for served, wanted in zip(lists, exact)) / exact.size


def _index(version: Version) -> Index:
    return Index(version.weights, version.refresh, Shelf(ListSettings()))
