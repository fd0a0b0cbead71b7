"""What a record of the items topic says of an item. Whatever it leaves unsaid stays as it was."""

from msgspec import Struct

from liverecall.events.attributes import Attributes, overlay


class ItemUpdate(Struct, frozen=True, gc=False):
    attributes: Attributes = ""
    cleared: tuple[str, ...] = ()  # names that lose their values
    available: bool | None = None
    removed: bool = False  # a tombstone, which any later record undoes

    def applied_to(self, known: Attributes) -> Attributes:
        if self.cleared:
            known = "\n".join(line for line in known.splitlines() if line.partition("=")[0] not in self.cleared)
        return overlay(known, self.attributes)

    def then(self, later: "ItemUpdate") -> "ItemUpdate":
        """Both as one."""
        available = (self.removed or self.available) if later.available is None else later.available
        cleared = tuple(dict.fromkeys(self.cleared + later.cleared))
        return ItemUpdate(later.applied_to(self.attributes), cleared, available, later.removed)


REMOVAL = ItemUpdate(available=False, removed=True)
