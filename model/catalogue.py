"""What is true of each item: what its owner has said, and beneath that what clicks carried.

An owner's statements reach a process by several ways, late and more than once. So each is stamped, and merging them
gives the same catalogue in any order. For each fact, the later statement wins.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice, repeat
from operator import attrgetter

from msgspec import Struct
from xxhash import xxh32_intdigest

from liverecall.events.attributes import Attributes, names_in, overlay, without
from liverecall.events.item_update import ItemUpdate

FILE, OLD_STORE = -1, -2  # sources of statements; any other is a partition of the items topic
CONFIRMING_USERS = 3  # how many must click an item that its owner has not described
_CHUNK = 1024  # items merged at a time, so that serving never waits long


class Statement(Struct, array_like=True, frozen=True, gc=False):
    """Statements of one source are ordered by `offset`, and those of different sources by `time`."""

    time: int
    source: int
    offset: int
    update: ItemUpdate


Statements = tuple[Statement, ...]  # oldest first. Of one source, no two name the same fact


class ClickFacts(Struct, array_like=True, frozen=True, gc=False):
    attributes: Attributes = ""
    users: tuple[int, ...] = ()  # 16 bits of a hash for each of the first few who clicked an undescribed item


class Item(Struct, frozen=True, gc=False):
    statements: Statements | None = None  # None if the owner has never named it
    clicked: ClickFacts | None = None
    # The rest follows from those two.
    attributes: Attributes = ""
    available: bool = True
    revision: int = 0  # the catalogue's, when this item's attributes last changed

    @property
    def confirmed(self) -> bool:
        """Whether it is more than a stray id."""
        return self.statements is not None or bool(self.clicked and len(self.clicked.users) >= CONFIRMING_USERS)


class CatalogueChanges(Struct):
    """Some items' facts, as they are stored and sent. Only the trainer changes `clicked`, so those just replace."""

    statements: dict[str, Statements] = {}
    clicked: dict[str, ClickFacts | None] = {}


_UNKNOWN = Item(available=False)  # old weights may know an item whose facts are gone, and must not list it
_NO_UPDATE = ItemUpdate()
_stamp = attrgetter("time", "source", "offset")


class Catalogue:
    def __init__(self, changes: Iterable[CatalogueChanges] = ()) -> None:
        self.items: dict[str, Item] = {}
        self.revision = 0  # rises whenever any item's attributes change
        for chunk in changes:
            self.merge(chunk)

    def __getitem__(self, item: str) -> Item:
        return self.items.get(item, _UNKNOWN)

    def find(self, items: Iterable[str]) -> list[Item]:
        return list(map(self.items.get, items, repeat(_UNKNOWN)))

    def attributes_at_click(self, item: str, carried: Attributes) -> Attributes:
        """What a click carried outranks what other clicks did, but never what the owner said."""
        known = self[item]
        if not carried or carried == known.attributes:
            return known.attributes
        return _attributes(overlay(known.attributes, carried), _attribute_updates(known.statements))

    def merge(self, changes: CatalogueChanges) -> list[str]:
        """Returns the items that this told something new of."""
        changed = []
        for item, statements in changes.statements.items():
            known = self[item]
            if statements != known.statements and (merged := _merged(known.statements, statements)) != known.statements:
                self._set(item, known, merged, known.clicked)
                changed.append(item)
        for item, clicked in changes.clicked.items():
            if clicked != (known := self[item]).clicked:
                self._set(item, known, known.statements, clicked)
                changed.append(item)
        return changed

    def after_click(self, item: str, user: str, carried: Attributes) -> ClickFacts | None:
        """The item's click facts with one more click, or None if that adds nothing."""
        known = self[item]
        if known.confirmed and not carried:
            return None
        before = known.clicked or ClickFacts()
        users = before.users if known.confirmed else (*before.users, xxh32_intdigest(user.encode()) & 0xFFFF)
        after = ClickFacts(overlay(before.attributes, carried), tuple(dict.fromkeys(users)))
        return None if after == before else after

    def changes(self, items: Iterable[str]) -> Iterator[CatalogueChanges]:
        """All that is known of these items, for another catalogue to merge."""
        names = iter(items)
        while chunk := {item: self[item] for item in islice(names, _CHUNK)}:
            statements = {item: known.statements for item, known in chunk.items() if known.statements is not None}
            yield CatalogueChanges(statements, {item: known.clicked for item, known in chunk.items()})

    def _set(self, item: str, known: Item, statements: Statements | None, clicked: ClickFacts | None) -> None:
        if statements is None and clicked is None:
            del self.items[item]
            return
        available, attributes, revision = True, known.attributes, known.revision
        for statement in statements or ():
            available = available if statement.update.available is None else statement.update.available
        carried, updates = clicked.attributes if clicked else "", _attribute_updates(statements)
        before = known.clicked.attributes if known.clicked else "", _attribute_updates(known.statements)
        if (carried, updates) != before:
            self.revision = revision = self.revision + 1
            attributes = _attributes(carried, updates)
        self.items[item] = Item(statements, clicked, attributes, available, revision)


def stated(statements: Iterable[tuple[str, Statement]]) -> Iterator[CatalogueChanges]:
    remaining = iter(statements)
    while chunk := list(islice(remaining, _CHUNK)):
        changes = CatalogueChanges()
        for item, statement in chunk:
            changes.statements[item] = _merged(changes.statements.get(item), (statement,))
        yield changes


def from_file(updates: Iterable[tuple[str, ItemUpdate]], read_at: int) -> Iterator[CatalogueChanges]:
    return stated((item, Statement(read_at, FILE, read_at, update)) for item, update in updates)


def _merged(held: Statements | None, more: Statements) -> Statements:
    kept = list(held or ())
    for new in more:
        for place, old in enumerate(kept):
            if old.source == new.source and old.offset < new.offset:
                kept[place] = _superseded(old, new.update)
            elif old.source == new.source:
                new = _superseded(new, old.update)
        kept.append(new)
    return tuple(sorted([statement for statement in kept if statement.update != _NO_UPDATE], key=_stamp))


def _superseded(statement: Statement, later: ItemUpdate) -> Statement:
    """What is left of a statement once a later one has had its say."""
    update = statement.update
    attributes, cleared = update.attributes, update.cleared
    if (attributes or cleared) and (names := names_in(later.attributes).union(later.cleared)):
        attributes, cleared = without(attributes, names), tuple(name for name in cleared if name not in names)
    left = ItemUpdate(attributes, cleared, update.available if later.available is None else None)
    return statement if left == update else Statement(statement.time, statement.source, statement.offset, left)


def _attribute_updates(statements: Statements | None) -> tuple[tuple[Attributes, tuple[str, ...]], ...]:
    updates = [statement.update for statement in statements or ()]
    return tuple([(update.attributes, update.cleared) for update in updates if update.attributes or update.cleared])


@lru_cache(maxsize=16_384)
def _attributes(carried: Attributes, updates: tuple[tuple[Attributes, tuple[str, ...]], ...]) -> Attributes:
    """Unlike `overlay`, this drops nothing to fit a limit: a rule may hang on any of the owner's attributes."""
    attributes = carried
    for said, cleared in updates:
        rest = attributes and without(attributes, names_in(said).union(cleared))
        attributes = "\n".join(sorted(rest.splitlines() + said.splitlines())) if rest else said
    return attributes
