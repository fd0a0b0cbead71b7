"""Items and users files: an id and its attributes on each row."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from liverecall.errors import InputFileError
from liverecall.events.attributes import Attributes
from liverecall.events.columns import FIELDS, Columns, cell, first_known, packed, plain
from liverecall.events.settings import LogSettings
from liverecall.events.tables import find_files, read_frames

_PROSE = {"title", "name", "productname", "itemname", "description", "text", "summary", "url", "image", "email"}
_FOOTER = r"(?i)^((grand )?totals?|sum):?$"


@dataclass
class Descriptions:
    attributes: dict[str, Attributes] = field(default_factory=dict)
    unavailable: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)  # how the file was read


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
    available = first_known(["available"], rows.columns)
    others = [name for name in rows.columns if name not in (key, available)]
    prose = [name for name in others if _is_prose(rows.select(cell(name)).to_series(), name)]
    named = {name.removeprefix("attributes.").partition(":")[0]: name for name in others if name not in prose}
    ids = rows.select(cell(key)).to_series().to_list()
    described = {name: packs for name, packs in zip(ids, packed(rows, named)) if packs is not None}
    gone = rows.filter(cell(available).str.to_lowercase().is_in(["false", "no", "n", "f", "0"])).select(cell(key))
    skipped += Counter({"a repeated id or too many attributes": len(ids) - len(described)})
    notes = [
        f"Read {len(described):,} {id_field.removesuffix('_id')}{'s' * (len(described) != 1)} from {pattern}",
        f"  {id_field}: {key}",
        f"  attributes: {', '.join(named) or 'none'}",
        *([f"  availability: {available}, with {gone.height:,} unavailable"] if available else []),
        *([f"  left out as free text: {', '.join(prose)}"] if prose else []),
        *(f"  skipped: {count:,} with {reason}" for reason, count in skipped.items()),
    ]
    return Descriptions(described, set(gone.to_series()), notes)


def _is_prose(values: pl.Series, name: str) -> bool:
    """Named like text, or several words that nearly no two rows share."""
    values = values.filter(values != "")
    worded = values.str.contains(" ").sum() > len(values) / 2
    return plain(name) in _PROSE or (worded and len(values) >= 20 and values.n_unique() > 0.8 * len(values))
