"""The rules on which items a list may hold: allow, deny and cap, by id, by attribute and by numeric range."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from liverecall.events.attributes import Attributes, attribute_name, parse_number, unpack
from liverecall.events.event import is_null
from liverecall.model.catalogue import Item
from liverecall.model.settings import ListSettings

log = logging.getLogger(__name__)

BLOCKED, UNCAPPED = -1, 0  # any other group is one value of the capped attribute
_ITEM_ID = "item_id"
_NUMBER = r" *(-?\d+(?:\.\d+)?) *"


@dataclass
class _Condition:
    """What the rules on one name ask for. An item meets it by any one of its values."""

    values: set[str] = field(default_factory=set)
    ranges: list[tuple[float, float]] = field(default_factory=list)  # both ends included

    def met_by(self, values: Iterable[str]) -> bool:
        numbers = map(parse_number, values if self.ranges else ())
        return not self.values.isdisjoint(values) or any(
            low <= number <= high for number in numbers if number is not None for low, high in self.ranges
        )


class ItemFilter:
    """Gives each item a group: BLOCKED, UNCAPPED, or the one that it shares a cap with."""

    def __init__(self, settings: ListSettings) -> None:
        capped, _, cap = (settings.cap or "=0").partition("=")
        self.cap, self._capped, self._described_only = int(cap), attribute_name(capped), settings.described_only
        self._allow, self._deny = _conditions(settings.allow), _conditions(settings.deny)
        self.has_rules = bool(self.cap or self._allow or self._deny or self._described_only)
        self._allowed_ids, self._denied_ids = self._allow.pop(_ITEM_ID, None), self._deny.pop(_ITEM_ID, _Condition())
        # Not a method, whose cache would hold this filter in a cycle.
        group = partial(_group, self._allow, self._deny, self._capped, {})
        self._group: Callable[[Attributes], int] = lru_cache(maxsize=65_536)(group)

    def groups(self, names: Sequence[str], items: Sequence[Item]) -> NDArray[np.int32]:
        """By the rules alone, whether the items are available or not."""
        groups = np.zeros(len(names), np.int32)
        if self._allow or self._deny or self.cap:
            groups[:] = [self._group(item.attributes) for item in items]
        if self._described_only:
            groups[[item.statements is None for item in items]] = BLOCKED
        if self._allowed_ids:
            groups[[name not in self._allowed_ids.values for name in names]] = BLOCKED
        denied = self._denied_ids.values
        groups[[name in denied or is_null(name) for name in names]] = BLOCKED
        return groups

    def warn_of_unmatched(self, names: Iterable[str], items: Iterable[Item]) -> None:
        """A rule that names what no item has is likely to be misspelt."""
        unmatched = {self._capped} - {""}
        for name, condition in (*self._allow.items(), *self._deny.items()):
            unmatched |= {name} if condition.ranges else {f"{name}={value}" for value in condition.values}
        for attributes in {item.attributes for item in items} if unmatched else ():
            unmatched.difference_update(unpack(attributes), attributes.lower().splitlines())
        ids = self._denied_ids.values | (self._allowed_ids or _Condition()).values
        unmatched |= {f"{_ITEM_ID}={name}" for name in ids and ids.difference(names)}
        for rule in sorted(unmatched):
            log.warning("A rule names %r, which no item has so far", rule)


def _group(
    allow: dict[str, _Condition], deny: dict[str, _Condition], capped: str, numbers: dict[str, int], packed: Attributes
) -> int:
    attributes = unpack(packed.lower())
    allowed = all(condition.met_by(attributes.get(name, ())) for name, condition in allow.items())
    if not allowed or any(condition.met_by(attributes.get(name, ())) for name, condition in deny.items()):
        return BLOCKED
    return numbers.setdefault(min(attributes[capped]), len(numbers) + 1) if capped in attributes else UNCAPPED


def _conditions(rules: Iterable[tuple[str, str]]) -> dict[str, _Condition]:
    conditions: dict[str, _Condition] = {}
    for written, value in rules:
        condition = conditions.setdefault(name := attribute_name(written), _Condition())
        condition.values.add(value if name == _ITEM_ID else " ".join(value.lower().split()))
        if span := _range(value):
            condition.ranges.append(span)
    return conditions


def _range(value: str) -> tuple[float, float] | None:
    """`>100`, `>=100`, `<5`, `<=5` or `10..20`."""
    if between := re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", value):
        low, high = sorted(map(float, between.groups()))
        return low, high
    if not (bound := re.fullmatch(rf"([<>])(=?){_NUMBER}", value)):
        return None
    far = math.inf if bound[1] == ">" else -math.inf
    near = float(bound[3]) if bound[2] else math.nextafter(float(bound[3]), far)
    return min(near, far), max(near, far)
