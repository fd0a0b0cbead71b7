"""The trainer's catalogue, and the item vocabulary that follows it."""

from collections.abc import Iterable, Sequence

import numpy as np

from liverecall.events.event import Event
from liverecall.model.catalogue import Catalogue, CatalogueChanges
from liverecall.model.vocabulary import ITEM, Ints, Vocabularies, grown
from liverecall.trainer.settings import TrainingSettings


class ItemRegistry:
    def __init__(self, vocabularies: Vocabularies, catalogue: Catalogue, settings: TrainingSettings) -> None:
        self.catalogue, self._vocabularies, self._settings = catalogue, vocabularies, settings
        self.unpublished: dict[str, None] = {}  # items whose facts have changed
        self.changes = 0  # how many were merged
        self.described = np.zeros(len(vocabularies.items), np.bool_)  # by row
        self._admitted: list[int] = []
        self._prune_at = 0
        self._follow(vocabularies.items.rows)

    def merge(self, changes: Iterable[CatalogueChanges], admit: bool = True) -> list[str]:
        """Take facts, and return the items that changed. Without `admit`, an item gets its row at its first click."""
        changed = [item for chunk in changes for item in self.catalogue.merge(chunk)]
        self.unpublished |= dict.fromkeys(changed)
        self.changes += len(changed)
        if admit:
            self.admit_described(changed)
        self._follow(changed)
        return changed

    def admit_described(self, items: Iterable[str]) -> None:
        """Give a row to each of these that its owner offers."""
        for item in items:
            if (known := self.catalogue[item]).available and known.statements is not None:
                self._admit(item)

    def observe(self, events: Sequence[Event]) -> None:
        """Give each clicked item a row, and note what its clicks tell of it."""
        catalogue, changed = self.catalogue, []
        for item, user, carried in [(event.click.item, event.user, event.click.attributes) for event in events]:
            if self._admit(item) and (facts := catalogue.after_click(item, user, carried)):
                changed += catalogue.merge(CatalogueChanges(clicked={item: facts}))
        self.unpublished |= dict.fromkeys(changed)
        self._follow(changed)

    def offered(self) -> Ints:
        """The rows of the described items that are available."""
        rows = np.flatnonzero(self.described)
        names = self._vocabularies.items.names
        return rows[[item.available for item in self.catalogue.find([names[row] for row in rows.tolist()])]]

    def retire(self, rows: Ints) -> None:
        items = self._vocabularies.items
        for row in rows.tolist():
            self._vocabularies.set_attributes(row, "")
        items.retire(rows.tolist())
        self.described[rows] = False
        # What the owner said stays for good. What clicks told of retired items goes once there is much of it.
        if len(facts := self.catalogue.items) > self._prune_at + self._settings.max_items // 2:
            gone = [item for item, known in facts.items() if known.statements is None and item not in items.rows]
            self.merge([CatalogueChanges(clicked=dict.fromkeys(gone))], admit=False)
            self._prune_at = len(facts)

    def take_admitted(self) -> list[int]:
        """The rows that items have been given since the last call."""
        admitted, self._admitted = self._admitted, []
        return admitted

    def take_changes(self) -> list[CatalogueChanges]:
        changed, self.unpublished = self.unpublished, {}
        return list(self.catalogue.changes(changed))

    def _admit(self, item: str) -> int:
        if known := self._vocabularies.items.rows.get(item):
            return known
        if row := self._vocabularies.add_item(item, self._settings.max_items):
            self._admitted.append(row)
            self.described = grown(self.described, row + 1)
            self._follow([item])
        return row

    def _follow(self, items: Iterable[str]) -> None:
        vocabularies = self._vocabularies
        for item in items:
            if row := vocabularies.items.rows.get(item):
                known = self.catalogue[item]
                self.described[row] = known.statements is not None
                if known.attributes != vocabularies.attributes[row]:
                    vocabularies.add_tokens(ITEM, known.attributes, self._settings.max_tokens)
                    vocabularies.set_attributes(row, known.attributes)
