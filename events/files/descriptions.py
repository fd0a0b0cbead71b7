"""Items and users files: an id and its attributes on each row."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from liverecall.errors import InputFileError
from liverecall.events.attributes import Attributes, attribute_name
from liverecall.events.files.columns import FIELDS, Columns, cell, first_known, packed, plain
from liverecall.events.files.tables import find_files, read_frames
from liverecall.events.item_update import ItemUpdate
from liverecall.events.settings import LogSettings
from liverecall.settings import counted

_PROSE = {"title", "name", "productname", "itemname", "description", "text", "summary", "url", "image", "email"}
_FOOTER = r"(?i)^((grand )?totals?|sum):?$"
_YES = ("true", "yes", "y", "t", "on", "available", "in stock")
_NO = ("false", "no", "n", "f", "off", "unavailable", "out of stock", "sold out")


@dataclass
class Descriptions:
    attributes: dict[str, Attributes] = field(default_factory=dict)
    available: dict[str, bool] = field(default_factory=dict)  # where the file says
    blank: dict[str, str] = field(default_factory=dict)  # the attributes whose cells are empty, one a line
    notes: list[str] = field(default_factory=list)  # how the file was read

    @property
    def unavailable(self) -> set[str]:
        return {name for name, available in self.available.items() if not available}

    def change(self, name: str) -> ItemUpdate:
        return ItemUpdate(self.attributes[name], tuple(self.blank.get(name, "").splitlines()), self.available.get(name))


def read_descriptions(pattern: Path | None, id_field: str, settings: LogSettings) -> Descriptions:
    """`id_field` is item_id or user_id. Without a header, the first column is the id."""
    if pattern is None:
        return Descriptions()
    columns = Columns(settings)
    id_names = [plain(columns.named.get(id_field, id_field)), *FIELDS[id_field], "id"]
    skipped: Counter[str] = Counter()
    frames = [
        frame
        for path in find_files([pattern])
        for frame in read_frames(path, lambda name: bool(plain(name)) and plain(name) in id_names, (), skipped)
    ]
    if not frames:
        raise InputFileError(f"{pattern}: the file has no rows")
    rows = pl.concat(frames, how="diagonal")
    key = first_known(id_names, rows.columns) or rows.columns[0]
    rows = rows.filter(cell(key) != "")
    if rows.tail(1).filter(cell(key).str.contains(_FOOTER)).height:
        rows, skipped["a spreadsheet's total"] = rows.head(-1), 1
    available = first_known(["available"], rows.columns) if id_field == "item_id" else None
    others = [name for name in rows.columns if name not in (key, available)]
    prose = [name for name in others if _is_prose(rows.select(cell(name)).to_series(), name)]
    named = {name.removeprefix("attributes.").partition(":")[0]: name for name in others if name not in prose}
    ids = rows.select(cell(key)).to_series().to_list()
    described = {name: packs for name, packs in zip(ids, packed(rows, named)) if packs is not None}
    said = rows.with_columns(said=cell(available))["said"]
    meanings = {text: _availability(text, pattern) for text in said.unique(maintain_order=True) if text}
    read = Descriptions(described, {name: meanings[text] for name, text in zip(ids, said) if text})
    read.blank = {name: blank for name, blank in zip(ids, _blank(rows, named)) if blank}
    skipped += Counter({"a repeated id or too many attributes": len(ids) - len(described)})
    read.notes = [
        f"Read {counted(len(described), id_field.removesuffix('_id'))} from {pattern}",
        f"  {id_field}: {key}",
        f"  attributes: {', '.join(named) or 'none'}",
        *([f"  availability: {available}, with {len(read.unavailable):,} unavailable"] if available else []),
        *([f"  left out as free text: {', '.join(prose)}"] if prose else []),
        *(f"  skipped: {count:,} with {reason}" for reason, count in skipped.items()),
    ]
    return read


def _availability(text: str, path: Path) -> bool:
    """A word for yes or no, or a number in stock."""
    word = " ".join(text.lower().replace("_", " ").split())
    if re.fullmatch(r"-?\d{1,18}", word):
        return int(word) > 0
    if word not in (*_YES, *_NO):
        raise InputFileError(f"{path}: cannot tell whether {text[:40]!r} means available; write true or false")
    return word in _YES


def _blank(rows: pl.DataFrame, columns: dict[str, str]) -> list[str]:
    """A field that a JSON row leaves out is null, and is not an empty cell."""
    names = []
    for name, column in columns.items():
        written = pl.selectors.by_name(column).as_expr().is_not_null()
        names.append(pl.when(written, cell(column) == "").then(pl.lit(attribute_name(name))))
    return rows.select(pl.concat_str(names, separator="\n", ignore_nulls=True)).to_series().to_list() if names else []


def _is_prose(values: pl.Series, name: str) -> bool:
    """Named like text, or several words that nearly no two rows share."""
    values = values.filter(values != "")
    worded = values.str.contains(" ").sum() > len(values) / 2
    return plain(name) in _PROSE or (worded and len(values) >= 20 and values.n_unique() > 0.8 * len(values))
