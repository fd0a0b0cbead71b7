"""How much of exact search's lists a running deployment published."""

import random
from copy import deepcopy

import msgspec

from bench.workload import Workload
from liverecall.engine.live_model import LiveModel
from liverecall.engine.session_cache import Request
from liverecall.events.history import History, HistoryPolicy
from liverecall.events.settings import HistorySettings
from liverecall.events.wire import Recall
from liverecall.model.features import UserSequence
from liverecall.model.search.index import SearchPlan
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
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
    requests = [
        Request(user, sequence, len(sequence.session) - 1, 0, (), histories[user].summary)
        for user, sequence in zip(users, sequences)
    ]
    (model := LiveModel(policy, ListSettings(), cache_mb=64)).load(version)
    assert model.recommender
    model.recommender.index.use(SearchPlan())
    exact = model.recommender.index.table.names[model.recommender.recommend(requests).top.rows]
    published = deployment.newest(deployment.kafka.recalls_topic)
    lists = (msgspec.json.decode(published[user.encode()], type=Recall).item_ids for user in users)
    return sum(len(set(served).intersection(wanted)) for served, wanted in zip(lists, exact)) / exact.size
