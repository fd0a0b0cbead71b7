"""Items and users files: an id and its attributes on each row."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import polars as pl

from liverecall.errors import InputFileError, InvalidEventError
from liverecall.events.attributes import Attributes, attribute_name
from liverecall.events.files.columns import FIELDS, Columns, cell, first_known, packed, plain
from liverecall.events.files.tables import find_files, read_frames
from liverecall.events.item_update import ItemUpdate, parse_availability
from liverecall.events.settings import LogSettings
from liverecall.events.times import now_ms
from liverecall.settings import counted

_PROSE = {"title", "name", "productname", "itemname", "description", "text", "summary", "url", "image", "email"}
_FOOTER = r"(?i)^((grand )?totals?|sum):?$"


@dataclass
class Descriptions:
    attributes: dict[str, Attributes] = field(default_factory=dict)
    available: dict[str, bool] = field(default_factory=dict)  # where the file says
    blank: dict[str, str] = field(default_factory=dict)  # the attributes whose cells are empty, one a line
    notes: list[str] = field(default_factory=list)  # how the file was read
    read_at: int = field(default_factory=now_ms)  # which counts as when the owner said all this

    def updates(self) -> Iterator[tuple[str, ItemUpdate]]:
        """A row whose attributes are past the limits still says whether its item is available."""
        for name in dict.fromkeys(chain(self.attributes, self.available)):
            cleared = tuple(self.blank.get(name, "").splitlines())
            yield name, ItemUpdate(self.attributes.get(name, ""), cleared, self.available.get(name))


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
        *(
            [f"  availability: {available}, with {list(read.available.values()).count(False):,} unavailable"]
            if available
            else []
        ),
        *([f"  left out as free text: {', '.join(prose)}"] if prose else []),
        *(f"  skipped: {count:,} with {reason}" for reason, count in skipped.items()),
    ]
    return read


def _availability(text: str, path: Path) -> bool:
    try:
        return parse_availability(text)
    except InvalidEventError as error:
        raise InputFileError(f"{path}: {error}") from None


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
