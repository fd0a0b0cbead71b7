"""The catalogue as arrays, in the rows of one set of weights. It follows the catalogue item by item."""

from collections.abc import Iterable, Sequence

import numpy as np

from liverecall.model.catalogue import Catalogue
from liverecall.model.features import FeatureExtractor, Key
from liverecall.model.item_filter import BLOCKED, ItemFilter
from liverecall.model.network import Network
from liverecall.model.vocabulary import ITEM, Floats, Ints, grown, padded_tokens

_MOST_COMPUTED = 50_000  # vectors that are kept for clicks which carry attributes or a type


class ItemTable:
    """Rows are the weights' own, followed by items that are newer. Arrays may have spare rows at their end."""

    def __init__(self, network: Network, catalogue: Catalogue, item_filter: ItemFilter) -> None:
        vocabularies = network.vocabularies
        self.network, self.catalogue, self.filter = network, catalogue, item_filter
        self._known, self._newer = vocabularies.items, dict[str, int]()
        self.in_weights = len(self._known)
        self._revision = catalogue.revision  # that the vectors stand at
        self._computed, self._computed_at = dict[Key, Floats](), catalogue.revision
        names, items = self._known.names, catalogue.find(self._known.names)

        self.names = np.array(names, dtype=object)
        self.item_tokens = vocabularies.item_tokens[: len(names)].copy()
        self.features = FeatureExtractor(vocabularies, catalogue, self.item_tokens)
        self._set_tokens([row for row, held in enumerate(vocabularies.attributes) if held != items[row].attributes])
        self.vectors: Floats = network.item_vectors(slice(len(names)), self.item_tokens).numpy().copy()
        self.groups = item_filter.groups(names, items)
        self.available = np.array([item.available for item in items], np.bool_)
        self.confirmed = np.array([item.confirmed for item in items], np.bool_)

    def __len__(self) -> int:
        return len(self._known) + len(self._newer)

    def rows(self, items: Iterable[str]) -> Ints:
        """0 for an item that has none."""
        return np.array(self._find(items), np.int64)

    def click_vectors(self, keys: Sequence[Key]) -> Floats:
        """What a tower reads for each click: its item's vector, unless it carried more or the item has no row."""
        rows = self._find(keys)
        vectors = self.vectors.take(rows, 0)
        if others := {place: key for place, key in enumerate(keys) if key and not rows[place]}:
            if self._computed_at != self.catalogue.revision or len(self._computed) > _MOST_COMPUTED:
                self._computed, self._computed_at = {}, self.catalogue.revision
            if new := [key for key in dict.fromkeys(others.values()) if key not in self._computed]:
                self._computed.update(zip(new, self._compute(new)))
            vectors[list(others)] = [self._computed[key] for key in others.values()]
        return vectors

    def add(self, items: Sequence[str]) -> Ints:
        """The items' rows, new ones where they had none. Rows that exist are left alone, so searches may go on."""
        rows = self.rows(items)
        if not (
            new := list(dict.fromkeys(items[place] for place in np.flatnonzero(rows == 0).tolist() if items[place]))
        ):
            return rows
        added = np.arange(len(self), size := len(self) + len(new))
        self.vectors, self.names = grown(self.vectors, size), grown(self.names, size)
        self.groups = grown(self.groups, size)
        self.item_tokens = self.features.item_tokens = grown(self.item_tokens, size)
        self.available, self.confirmed = grown(self.available, size), grown(self.confirmed, size)
        self.names[added] = new
        self._set_status(added)
        self._set_tokens(added.tolist())
        self._set_vectors(added)
        self._newer.update(zip(new, added.tolist()))
        return self.rows(items)

    def update(self, items: Iterable[str]) -> Ints:
        """Follow the catalogue's latest change, which was to these items. Returns the rows that they have."""
        rows = np.unique(self.rows(items))
        self._set_status(rows := rows[rows > 0])
        redescribed = rows[[item.revision > self._revision for item in self.catalogue.find(self.names[rows])]]
        self._revision = self.catalogue.revision
        if len(redescribed):
            self._set_tokens(redescribed.tolist())
            self._set_vectors(redescribed)
        return rows

    def allowed(self, rows: Ints | slice, confirmed_only: bool) -> np.ndarray:
        """Which of these pass the rules, available or not."""
        allowed: np.ndarray = (self.groups[rows] != BLOCKED) & (self.confirmed[rows] | (not confirmed_only))
        return allowed

    def _find(self, keys: Iterable[Key]) -> list[int]:
        known, newer = self._known.rows.get, self._newer.get
        return [known(key) or newer(key, 0) for key in keys]  # type: ignore[arg-type]

    def _compute(self, keys: Sequence[Key]) -> Floats:
        return self.network.item_vectors(*self.features.look_up(keys)).numpy()

    def _set_status(self, rows: Ints) -> None:
        items = self.catalogue.find(names := self.names[rows].tolist())
        self.groups[rows] = self.filter.groups(names, items)
        self.available[rows], self.confirmed[rows] = [i.available for i in items], [i.confirmed for i in items]

    def _set_tokens(self, rows: list[int]) -> None:
        for row in rows:
            attributes = self.catalogue[self.names[row]].attributes
            self.item_tokens[row] = padded_tokens(self.network.vocabularies.find_tokens(ITEM, attributes))

    def _set_vectors(self, rows: Ints) -> None:
        self.vectors[rows] = self._compute(self.names[rows].tolist())
