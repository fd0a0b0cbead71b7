"""How much of exact search's lists a running deployment published."""

import random
from copy import deepcopy

import msgspec
import numpy as np

from bench.workload import Workload
from liverecall.engine.session_cache import Request
from liverecall.engine.session_encoder import SessionEncoder
from liverecall.events.history import History, HistoryPolicy
from liverecall.events.settings import HistorySettings
from liverecall.events.wire import Recall
from liverecall.model.features import UserSequence
from liverecall.model.item_filter import ItemFilter
from liverecall.model.search.index import Index
from liverecall.model.search.topk import Seen
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.model.version import Version
from tests.harness.deployment import Deployment


def agreement_with_exact_search(deployment: Deployment, load: Workload, sample: int = 1000) -> float:
    """The share of exact search's items that some users' last published lists hold."""
    policy, version = HistoryPolicy(HistorySettings()), ModelStore(deployment.models).require()
    users = random.Random(0).sample(sorted({event.user for event in load.events}), sample)
    histories = {user: deepcopy(load.earlier.get(user)) or History.decode(None) for user in users}
    for event in load.events:
        if event.user in histories:
            policy.apply(histories[event.user], event)
    sequences = [UserSequence.of(history, policy, "") for history in histories.values()]
    requests = [Request(user, sequence, len(sequence.session) - 1, 0) for user, sequence in zip(users, sequences)]
    interests = SessionEncoder(version.weights.network, policy.session_max, 64 << 20).interests(requests)
    index, ends = _index(version), np.cumsum([0, *(len(history.clicks) for history in histories.values())])
    seen = index.rows(held.item for history in histories.values() for held in history.clicks)
    exact = index.names(index.search_exactly(interests, Seen(seen, ends[:-1], ends[1:]), ListSettings().top_n).rows)
    published = deployment.newest(deployment.kafka.recalls_topic)
    lists = (msgspec.json.decode(published[user.encode()], type=Recall).item_ids for user in users)
    return sum(len(set(served).intersection(wanted)) for served, wanted in zip(lists, exact)) / exact.size


def _index(version: Version) -> Index:
    return Index(version.weights, version.refresh, ItemFilter(ListSettings()))
