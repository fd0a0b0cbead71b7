"""What an owner says of an item, on the items topic or in a file. Whatever it leaves unsaid stays as it was."""

import re

from msgspec import Struct

from liverecall.errors import InvalidEventError
from liverecall.events.attributes import Attributes

_YES = ("true", "yes", "y", "t", "on", "available", "in stock")
_NO = ("false", "no", "n", "f", "off", "unavailable", "out of stock", "sold out")


class ItemUpdate(Struct, array_like=True, frozen=True, gc=False):
    attributes: Attributes = ""
    cleared: tuple[str, ...] = ()  # names that lose their values
    available: bool | None = None


def parse_availability(value: object) -> bool:
    """A word for yes or no, or a number in stock."""
    if isinstance(value, bool):
        return value
    word = " ".join(str(value)[:100].lower().replace("_", " ").split())
    if re.fullmatch(r"-?\d+(\.0*)?", word):
        return float(word) > 0
    if word not in (*_YES, *_NO):
        raise InvalidEventError(f"cannot tell whether {value!r:.40} means available; write true or false")
    return word in _YES
