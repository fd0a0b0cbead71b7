"""Why a user gets their list."""

from dataclasses import dataclass

import torch
from msgspec.structs import replace

from liverecall.engine.recommender import Recommender
from liverecall.engine.session_cache import Request
from liverecall.events.attributes import Attributes, overlay
from liverecall.events.history import History
from liverecall.model.features import UserSequence
from liverecall.model.search.blend import Source
from liverecall.model.towers.hybrid import Hybrid
from liverecall.model.vocabulary import Floats


@dataclass
class Reason:
    item: str
    score: float
    sources: Source
    interest: int  # -1 unless the tower found it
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
def explain(user: str, history: History, profile: Attributes, recommender: Recommender) -> Explanation:
    sequence, table = UserSequence.of(history, recommender.policy, profile), recommender.index.table
    lists = recommender.recommend(
        [Request(user, sequence, len(sequence.session) - 1, 0, history.hidden, history.summary)]
    )
    top, bias, tower = lists.top, recommender.index.bias, table.network.tower
    affinities = (table.vectors[top.rows[0]] @ lists.interests[0].T).max(axis=1)
    reasons = [
        Reason(table.names[row], float(score), Source(int(sources)), int(interest), float(affinity), float(bias[row]))
        for row, score, sources, interest, affinity in zip(
            top.rows[0], top.scores[0], lists.sources[0], top.interests[0], affinities
        )
        if row
    ]
    attributes = table.catalogue.attributes_at_click
    clicks = [replace(click, attributes=attributes(click.item, click.attributes)) for click in history.clicks]
    profile, name = overlay(profile, sequence.session[-1].profile), recommender.version.name
    explanation = Explanation(user, name, profile, replace(history, clicks=clicks), reasons, tower.interests)
    if isinstance(tower, Hybrid):
        step = table.network.whole_session(table.features.extract([sequence])[0])
        explanation.attention, explanation.gates = (part[-1].numpy() for part in tower.explain(step))
    return explanation
