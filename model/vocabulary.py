"""Vocabularies: which embedding row stands for each item and each attribute value."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from liverecall.events.attributes import Attributes, parse_number

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
_Scalar = TypeVar("_Scalar", bound=np.generic)

UNKNOWN = 0  # the row of whatever has none; its embedding stays zero
MAX_TOKENS = 16  # attribute values read per item or profile
MAX_FIELDS = 6  # item attributes that sdm keeps apart; further ones share the last set
ITEM, USER, TYPE = "item.", "user.", "type."
_QUANTITY = re.compile(
    r"(price|cost|amount|quantity|weight|duration|length|(\b|_)count)s?([ _](usd|eur|gbp|k?g|c?m|s|ms))?$"
)


class Vocabulary:
    """Names and their rows. A retired name's row is used again, and no other row ever moves."""

    def __init__(self, names: Iterable[str] = ("",)) -> None:
        self.names = list(names)
        self.rows: dict[str, int] = {}
        for start in range(0, len(self.names), 4096):  # in steps, so that a loading thread yields the GIL
            self.rows.update(zip(self.names[start : start + 4096], range(start, start + 4096)))
        del self.rows[""]
        has_holes = len(self.rows) + 1 < len(self.names)
        self._free = [row for row, name in enumerate(self.names) if row and not name] if has_holes else []

    def __len__(self) -> int:
        return len(self.names)

    @property
    def vacant(self) -> list[int]:
        """The rows that stand for no name."""
        return [UNKNOWN, *self._free]

    def find(self, names: Iterable[str]) -> Ints:
        return np.fromiter(map(self.rows.get, names, repeat(UNKNOWN)), np.int64)

    def add(self, name: str, capacity: int) -> int:
        if name in self.rows or len(self.rows) >= capacity:
            return self.rows.get(name, UNKNOWN)
        if not self._free:
            self._free.append(len(self.names))
            self.names.append("")
        row = self.rows[name] = self._free.pop()
        self.names[row] = name
        return row

    def retire(self, rows: Iterable[int]) -> None:
        for row in rows:
            del self.rows[self.names[row]]
            self.names[row] = ""
            self._free.append(row)


def token_names(kind: str, attributes: Attributes) -> list[str]:
    """One name for each attribute value, whatever its case. Quantities fall into buckets half an octave wide."""
    return [kind + _bucketed(line) for line in attributes.lower().splitlines()]


@lru_cache(maxsize=65_536)
def _bucketed(line: str) -> str:
    name, _, value = line.partition("=")
    if not _QUANTITY.search(name) and not re.fullmatch(r"-?\d+\.\d+", value):
        return line
    if (number := parse_number(value)) is None:
        return line
    bucket = math.copysign(2 ** (round(2 * math.log2(abs(number))) / 2), number) if number else 0
    return f"{name}=~{bucket:.2g}"


def padded_tokens(tokens: list[int]) -> list[int]:
    return (tokens + [UNKNOWN] * MAX_TOKENS)[:MAX_TOKENS]


def grown(array: NDArray[_Scalar], rows: int) -> NDArray[_Scalar]:
    """`array` with room for `rows`, and some to spare so that growing row by row takes linear time."""
    if rows <= len(array):
        return array
    return np.pad(array, [(0, rows + rows // 4 - len(array))] + [(0, 0)] * (array.ndim - 1))


@dataclass
class Vocabularies:
    items: Vocabulary = field(default_factory=Vocabulary)
    tokens: Vocabulary = field(default_factory=Vocabulary)
    attributes: list[Attributes] = field(default_factory=lambda: [""])  # by item row: what `item_tokens` were made from
    item_tokens: NDArray[np.int32] = field(default_factory=lambda: np.zeros((1, MAX_TOKENS), np.int32))
    token_fields: NDArray[np.int32] = field(default_factory=lambda: np.zeros(1, np.int32))
    fields: list[str] = field(default_factory=list)  # the item attributes, in the order first seen

    def find_tokens(self, kind: str, attributes: Attributes) -> list[int]:
        return list(filter(None, map(self.tokens.rows.get, token_names(kind, attributes))))[:MAX_TOKENS]

    def add_tokens(self, kind: str, attributes: Attributes, capacity: int) -> None:
        for name in token_names(kind, attributes)[:MAX_TOKENS]:
            if name not in self.tokens.rows and (row := self.tokens.add(name, capacity)):
                self.token_fields = grown(self.token_fields, row + 1)
                self.token_fields[row] = self._field(name) if kind == ITEM else 0

    def add_item(self, item: str, capacity: int) -> int:
        row = self.items.add(item, capacity)
        if row == len(self.attributes):
            self.attributes.append("")
            self.item_tokens = grown(self.item_tokens, row + 1)
        return row

    def set_attributes(self, row: int, attributes: Attributes) -> None:
        self.attributes[row], self.item_tokens[row] = attributes, padded_tokens(self.find_tokens(ITEM, attributes))

    def copy(self) -> "Vocabularies":
        return Vocabularies(
            Vocabulary(self.items.names),
            Vocabulary(self.tokens.names),
            list(self.attributes),
            self.item_tokens[: len(self.items)].copy(),
            self.token_fields[: len(self.tokens)].copy(),
            list(self.fields),
        )

    def _field(self, token: str) -> int:
        name = token.removeprefix(ITEM).partition("=")[0]
        if name not in self.fields and len(self.fields) < MAX_FIELDS:
            self.fields.append(name)
        return self.fields.index(name) + 1 if name in self.fields else MAX_FIELDS
