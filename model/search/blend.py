"""The blend: a small learned score over the union of all sources' candidates."""

from enum import IntEnum, IntFlag, auto
from typing import Any, NamedTuple, TypeVar

import numpy as np

from liverecall.model.vocabulary import Floats

HIDDEN = 32


class Source(IntFlag):
    """Where a candidate came from. Several may have found it."""

    TOWER = 1
    NEIGHBOURS = 2
    OWN_PAST = 4
    POPULARITY = 8

    def __str__(self) -> str:
        return ", ".join(str(source.name).lower().replace("_", " ") for source in self)


class Feature(IntEnum):
    """A candidate's inputs. Those before COUNT_SCORE are logarithms that are 0 where there is no evidence."""

    # Its share of clicks at several half-lives, and of those that went on with a visit.
    CLICKS_5M = 0
    CLICKS_80M = auto()
    CLICKS_21H = auto()
    CLICKS_4D = auto()
    CLICKS_57D = auto()
    FOLLOWING_5M = auto()
    FOLLOWING_80M = auto()
    FOLLOWING_4D = auto()
    CLICK_COUNT = auto()
    AGE = auto()
    # Its share of the last click's neighbours, in the order of a pair's weights, and the count behind that.
    NEXT_FAST = auto()
    NEXT_SLOW = auto()
    NEAR_FAST = auto()
    NEAR_SLOW = auto()
    PAIR_COUNT = auto()
    # The same over the visit's clicks, the newer weighing more, and over the clicks before those.
    VISIT_NEXT = auto()
    VISIT_FAST = auto()
    VISIT_SLOW = auto()
    VISIT_COSINE = auto()
    VISIT_SUPPORT = auto()
    EARLIER_COSINE = auto()
    # The user's own clicks on it.
    OWN_COUNT = auto()
    OWN_IN_SESSION = auto()
    OWN_RECENCY = auto()
    OWN_PLACE = auto()
    # Of the user's clicks, the share that have its attribute values.
    ATTRIBUTE_SHARE = auto()
    # The same for all of a list's candidates.
    POSITION = auto()
    PAST_SIZE = auto()
    LAST_ITEM_PAIRS = auto()
    REPEATS = auto()
    COUNT_SCORE = auto()  # what co-visitation mixed with popularity would give it
    POPULARITY = auto()
    AFFINITY = auto()
    TOWER_SCORE = auto()  # below the tower's best
    TOWER_BEST = auto()  # above its twentieth: how sure the tower is
    LIKE_LAST = auto()  # the product of its vector with the last click's
    LIKE_VISIT = auto()
    IN_WEIGHTS = auto()
    IS_LAST = auto()
    IS_BEFORE_LAST = auto()
    BOUGHT = auto()
    SAME_FIRST = auto()  # whether it shares the first, second and any further attribute with the last click
    SAME_SECOND = auto()
    SAME_OTHER = auto()
    ONE = auto()


_Array = TypeVar("_Array", bound=Any)


class Blend(NamedTuple):
    linear: Floats  # [features]
    hidden: Floats  # [features, HIDDEN]
    output: Floats  # [HIDDEN]

    @staticmethod
    def prior() -> "Blend":
        """Counts and popularity alone, which are safe on any log. Evidence moves it from here."""
        linear = np.zeros(len(Feature), np.float32)
        linear[Feature.COUNT_SCORE] = 4
        hidden = np.random.default_rng(0).normal(0, 0.15, (len(Feature), HIDDEN)).astype(np.float32)
        return Blend(linear, hidden, np.zeros(HIDDEN, np.float32))


def score(features: _Array, linear: _Array, hidden: _Array, output: _Array) -> _Array:
    """[..., features] -> [...], on numpy's arrays when serving and on torch's when learning."""
    scores: _Array = features @ linear + (features @ hidden).clip(0, np.inf) @ output  # with one bound, numpy is slower
    return scores
