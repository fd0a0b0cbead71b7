"""Attributes of items and users, in the one form that records, files and models share.

That form is a string of sorted `name=value` lines: hashable, small, and equal for equal attributes.
"""

from collections.abc import Container, Mapping
from functools import lru_cache

from price_parser import parse_price

from liverecall.errors import InvalidEventError

MAX_VALUES = 64
MAX_BYTES = 2048
FREE_TEXT = 100  # a longer value is prose, which says nothing as a category

Attributes = str


def pack(attributes: Mapping[str, object]) -> Attributes:
    """Names lose their case; `7`, `7.0` and `"7"` are one value; empty values and free text are dropped."""
    lines = set()
    for name, values in attributes.items():
        for value in values if isinstance(values, list) else [values]:
            text = _text(name, value)
            if 0 < len(text) <= FREE_TEXT:
                lines.add(f"{attribute_name(name)}={text}")
    packed = "\n".join(sorted(lines))
    if len(lines) > MAX_VALUES or len(packed.encode()) > MAX_BYTES:
        raise InvalidEventError(f"attributes hold more than {MAX_VALUES} values or {MAX_BYTES} bytes")
    return packed


def unpack(packed: Attributes) -> dict[str, list[str]]:
    attributes: dict[str, list[str]] = {}
    for line in packed.splitlines():
        name, _, value = line.partition("=")
        attributes.setdefault(name, []).append(value)
    return attributes


def overlay(base: Attributes, override: Attributes) -> Attributes:
    """`base`, with every name that `override` has replaced. Names that do not fit the limit give way."""
    if not base or not override or base == override:
        return override or base
    lines = override.splitlines() + without(base, names_in(override)).splitlines()
    return "\n".join(sorted(lines[:MAX_VALUES]))


def is_free_text(value: object) -> bool:
    return isinstance(value, str) and len(value) > FREE_TEXT and len(_text("", value)) > FREE_TEXT


def names_in(packed: Attributes) -> set[str]:
    return {line.partition("=")[0] for line in packed.splitlines()}


def without(packed: Attributes, names: Container[str]) -> Attributes:
    return "\n".join([line for line in packed.splitlines() if line.partition("=")[0] not in names])


@lru_cache(maxsize=65_536)
def parse_number(value: str) -> float | None:
    """An attribute's value as a quantity, such as 12.5, $1,234.50 or 1 234,5."""
    try:
        number: float | None = float(value)
    except ValueError:
        number = parse_price(value).amount_float
    return number if number is not None and abs(number) < 1e300 else None


def attribute_name(name: str) -> str:
    return " ".join(name.replace("=", " ").lower().split())


def _text(name: str, value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if value.is_integer():
            return str(int(value))
        case str() | int() | float():
            return " ".join(str(value).split())
    raise InvalidEventError(f"attribute {name[:40]!r} is neither a scalar nor a list of scalars")
