"""Why a user gets their list."""

from dataclasses import dataclass

import numpy as np
import torch
from msgspec.structs import replace

from liverecall.events.attributes import Attributes, overlay
from liverecall.events.history import History, HistoryPolicy
from liverecall.model.features import FeatureExtractor, UserSequence
from liverecall.model.item_filter import ItemFilter
from liverecall.model.network import Network
from liverecall.model.search.index import Index
from liverecall.model.search.topk import Seen
from liverecall.model.towers.hybrid import Hybrid
from liverecall.model.version import Version
from liverecall.model.vocabulary import Floats


@dataclass
class Reason:
    item: str
    interest: int
    affinity: float
    popularity: float  # its logarithm


@dataclass
class Explanation:
    user: str
    version: str
    profile: Attributes
    history: History  # with the catalogue's attributes filled in
    reasons: list[Reason]
    interests: int
    attention: Floats | None = None  # [K, session clicks]; only hybrid tells this and the gates
    gates: Floats | None = None  # [K] the long-term vector's share


@torch.no_grad()
def explain(
    user: str,
    history: History,
    profile: Attributes,
    version: Version,
    item_filter: ItemFilter,
    policy: HistoryPolicy,
    top_n: int,
) -> Explanation:
    network, sequence = version.weights.network, UserSequence.of(history, policy, profile)
    step = network.whole_session(FeatureExtractor(network.vocabularies).extract([sequence])[0])
    one = np.zeros(1, np.int64)
    index = Index(version.weights, version.refresh, item_filter)
    seen = index.rows([*history.hidden, *policy.seen(sequence.long, sequence.session)])
    top = index.search(network.tower.advance(step).interests[-1:].numpy(), Seen(seen, one, one + len(seen)), top_n)
    reasons = [
        Reason(name, int(interest), float(score - index.bias[row]), float(index.bias[row]))
        for name, row, score, interest in zip(index.names(top.rows[0]), top.rows[0], top.scores[0], top.interests[0])
        if row
    ]
    profile = overlay(profile, sequence.session[-1].profile)
    explanation = Explanation(user, version.name, profile, _filled(history, network), reasons, network.tower.interests)
    if isinstance(network.tower, Hybrid):
        explanation.attention, explanation.gates = (part[-1].numpy() for part in network.tower.explain(step))
    return explanation


def _filled(history: History, network: Network) -> History:
    vocabularies = network.vocabularies
    known = [vocabularies.attributes[row] for row in vocabularies.items.find(click.item for click in history.clicks)]
    clicks = [replace(click, attributes=overlay(held, click.attributes)) for click, held in zip(history.clicks, known)]
    return replace(history, clicks=clicks)
