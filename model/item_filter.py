"""Which items may be listed: what their owner has said of them, and the rules on their attributes."""

import logging

import numpy as np
from numpy.typing import NDArray

from liverecall.events.attributes import Attributes, attribute_name, unpack
from liverecall.events.item_update import ItemUpdate
from liverecall.model.settings import ListSettings
from liverecall.model.vocabulary import Vocabularies

log = logging.getLogger(__name__)

BLOCKED, UNCAPPED = -1, 0  # any other group is one value of the capped attribute
_MEMO_SIZE = 65_536
_NOTHING_SAID = ItemUpdate()


class ItemFilter:
    def __init__(self, settings: ListSettings) -> None:
        capped, _, cap = (settings.cap or "=0").partition("=")
        self.cap, self._capped = int(cap), attribute_name(capped)
        self._allow, self._deny = _by_name(settings.allow), _by_name(settings.deny)
        rules = (*self._allow.items(), *self._deny.items())
        # Values that rules name, and the capped attribute, until an item has them.
        self._unmatched = {f"{name}={value}" for name, values in rules for value in values} | {self._capped} - {""}
        self._entries: dict[str, ItemUpdate] = {}
        self._values: dict[str, int] = {}
        self._memo: dict[Attributes, int] = {}  # an lru_cache of a method would keep the catalogue in a cycle
        self._vocabularies = Vocabularies()
        self._groups = np.zeros(1, np.int32)  # for that catalogue, kept up to date

    def describe(self, item: str, change: ItemUpdate) -> ItemUpdate:
        """Take one more change, and return all of this item's as one."""
        self._entries[item] = said = self._entries.get(item, _NOTHING_SAID).then(change)
        if row := self._vocabularies.items.rows.get(item):
            self._groups[row] = self.group(item, self._vocabularies.attributes[row])
        return said

    def group(self, item: str, known: Attributes) -> int:
        """An item's group, given the attributes that the model knows it by."""
        said = self._entries.get(item, _NOTHING_SAID)
        return self._judge(said.applied_to(known)) if self._vocabularies.available(item, said) else BLOCKED

    def groups(self, vocabularies: Vocabularies) -> NDArray[np.int32]:
        """Each row's group."""
        if vocabularies is not self._vocabularies:
            self._vocabularies, self._groups = vocabularies, np.zeros(len(vocabularies.items), np.int32)
            if len(self._values) > 2 * len(vocabularies.items) + _MEMO_SIZE:
                self._values.clear()
                self._memo.clear()
            ruled = bool(self.cap or self._allow or self._deny)
            if ruled:
                self._groups[:] = [self._judge(attributes) for attributes in vocabularies.attributes]
            said = (item for item, entry in self._entries.items() if ruled or entry.available is False)
            for item in (*vocabularies.unavailable, *said):
                if row := vocabularies.items.rows.get(item):
                    self._groups[row] = self.group(item, vocabularies.attributes[row])
            for name in sorted(self._unmatched):
                log.warning("A rule names %r, which no item has so far", name)
            self._unmatched.clear()
        return self._groups

    def _judge(self, packed: Attributes) -> int:
        if (group := self._memo.get(packed)) is None:
            if len(self._memo) >= _MEMO_SIZE:
                self._memo.clear()
            group = self._memo[packed] = self._group_by_rules(packed)
        return group

    def _group_by_rules(self, packed: Attributes) -> int:
        attributes = {name: [value.lower() for value in values] for name, values in unpack(packed).items()}
        self._unmatched.difference_update(attributes, packed.lower().splitlines())
        allowed = all(values.intersection(attributes.get(name, ())) for name, values in self._allow.items())
        denied = any(values.intersection(attributes.get(name, ())) for name, values in self._deny.items())
        if denied or not allowed:
            return BLOCKED
        if self._capped not in attributes:
            return UNCAPPED
        return self._values.setdefault(attributes[self._capped][0], len(self._values) + 1)


def _by_name(pairs: tuple[tuple[str, str], ...]) -> dict[str, set[str]]:
    values: dict[str, set[str]] = {}
    for name, value in pairs:
        values.setdefault(attribute_name(name), set()).add(" ".join(value.lower().split()))
    return values
