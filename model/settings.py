"""Settings for the tower and for which items a list may hold."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from liverecall.settings import Pairs, Settings

TowerName = Literal["hybrid", "sdm", "lsmnet", "mind", "comirec-sa", "comirec-dr", "shan", "transformer"]


def _comparisons(rules: object) -> object:
    """`price>=100` is `price=>=100`, and not a rule on an attribute called `price>`."""
    if isinstance(rules, str):
        if re.search(r"(^|,)[^=,]*!=", rules):
            raise ValueError("there is no !=; to leave a value out, deny it")
        return re.sub(r"(^|,)([^=,<>]+)(?=[<>])", r"\1\2=", rules)
    return [_comparisons(rule) for rule in rules] if isinstance(rules, list | tuple) else rules


Rules = Annotated[Pairs, BeforeValidator(_comparisons)]


class TowerSettings(Settings):
    """The tower"""

    tower: TowerName = "hybrid"
    """Which user tower to train."""
    width: int = Field(default=64, ge=8, le=512, multiple_of=8)
    """The length of item and interest vectors."""
    interests: int = Field(default=4, ge=1, le=16)
    """Interest vectors per user, for towers that have several."""
    dropout: float = Field(default=0.35, ge=0, lt=1)
    """The share of activations dropped when `train` goes through its examples again."""
    long_term: bool = True
    """Use the history from before the session. Off, lsmnet is the paper's LSMNet-L."""
    graph: bool = True
    """Use lsmnet's session graph. Off, it is the paper's LSMNet-G."""
    normalised: bool = True
    """Keep hybrid's item vectors under unit length, and add the clicked ones to its interests. Sparse logs need it."""
    span: int = Field(default=50, ge=1, le=256)
    """How many past clicks are read by towers other than hybrid, and the size of sdm's sets."""


class ListSettings(Settings):
    """Lists"""

    top_n: int = Field(default=50, ge=1, le=1000)
    """Items in a list."""
    allow: Rules = ()
    """List only such items, as in market=eu or price=10..50. Each name given must match one of its values."""
    deny: Rules = ()
    """Never list such items, as in category=adult, item_id=POST or price=>100."""
    cap: str | None = Field(default=None, pattern=r"^[^=]+=[1-9]\d*$")
    """The most items that share one value of an attribute, such as brand=5."""
    described_only: bool = False
    """List only items that an items file or the items topic has named."""
    blend: bool = True
    """Rank the tower's items together with neighbours, the user's own past and popular items. Off, the tower alone."""
