"""What to evaluate on."""

from dataclasses import dataclass, field

from liverecall.events.change import Change
from liverecall.events.descriptions import Descriptions
from liverecall.events.log import Log
from liverecall.model.settings import ListSettings
from liverecall.model.shelf import Shelf

DEPTH = 100  # of the lists that are scored


@dataclass
class Study:
    log: Log
    test_from: int
    test_until: int
    items: Descriptions = field(default_factory=Descriptions)
    users: Descriptions = field(default_factory=Descriptions)
    lists: ListSettings = field(default_factory=ListSettings)

    def shelf(self) -> Shelf:
        shelf = Shelf(self.lists)
        for item in self.items.unavailable:
            shelf.describe(item, Change(available=False))
        return shelf
