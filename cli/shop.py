"""A generated shop, for the demo, the tests and the benchmarks. Nothing in it is real."""

import random
from collections.abc import Iterator
from itertools import product

from liverecall.events.attributes import pack
from liverecall.events.event import Click, Event
from liverecall.settings import DAY, SECOND

_GOODS = {
    "running": ("trail shoes", "road shoes", "running socks", "hydration vest"),
    "coffee": ("espresso beans", "burr grinder", "pour-over kettle", "milk jug"),
    "camping": ("tent", "sleeping bag", "head torch", "camp stove"),
    "baking": ("loaf tin", "stand mixer", "rolling pin", "proofing basket"),
    "garden": ("pruning shears", "watering can", "seed tray", "hand trowel"),
    "audio": ("headphones", "turntable", "bookshelf speakers", "amplifier"),
    "cycling": ("bike helmet", "floor pump", "pannier", "chain oil"),
    "office": ("desk lamp", "notebook", "fountain pen", "monitor arm"),
}
_BRANDS = ("Alder", "Birch", "Cedar", "Elm", "Hazel")
_GRADES = ("Lite", "Pro")


class Shop:
    """Shoppers browse one or two categories in a visit, and keep to a favourite brand across visits."""

    def __init__(self, seed: int = 0) -> None:
        self._random = random.Random(seed)
        self.categories, self.brands = list(_GOODS), _BRANDS
        self.attributes: dict[str, str] = {}
        self.items_by: dict[tuple[str, str], list[str]] = {}
        for category, brand, grade in product(_GOODS, _BRANDS, _GRADES):
            for good in _GOODS[category]:
                self.attributes[item := f"{brand} {good} {grade}"] = pack({"category": category, "brand": brand})
                self.items_by.setdefault((category, brand), []).append(item)

    def events(self, shoppers: int, until: int, days: float = 5) -> list[Event]:
        events = [event for shopper in range(shoppers) for event in self._visits(f"shopper-{shopper}", until, days)]
        return sorted(events, key=lambda event: event.click.time)

    def _visits(self, user: str, until: int, days: float) -> Iterator[Event]:
        chance = self._random
        favourite = chance.choice(_BRANDS)
        for _ in range(chance.randint(1, 5)):
            clicks = chance.randint(2, 9)
            time = until - 60 * SECOND * clicks - int(chance.random() * days * DAY)
            wants = chance.sample(self.categories, chance.choice((1, 2, 2)))
            for _ in range(clicks):
                if chance.random() < 0.3:
                    wants.reverse()
                brand = favourite if chance.random() < 0.7 else chance.choice(_BRANDS)
                choices = self.items_by[wants[0], brand]
                time += chance.randint(5, 60) * SECOND
                yield Event(user, Click(time, chance.choices(choices, range(len(choices) + 2, 2, -1))[0]))
