"""What a file's columns mean: well-known names, ids, and attributes."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import polars as pl

from liverecall.errors import InputFileError, InvalidEventError, SettingsError
from liverecall.events.attributes import pack
from liverecall.events.event import NULL_SPELLINGS
from liverecall.events.files.tables import LIST_SEPARATOR
from liverecall.events.settings import LogSettings

# For each field, the names it goes by, the most telling first.
_KNOWN = {
    "user_id": "userid user customerid visitorid memberid clientid shopperid accountid uid customer visitor",
    "item_id": "itemid item productid articleid clickarticleid movieid sku skuid stockcode trackid videoid"
    " contentid bookid asin iid product article",
    "timestamp": "timestamp eventtime eventtimestamp clicktimestamp actiontime datetime invoicedate ts"
    " createdat occurredat eventdate orderdate time date",
    "session_id": "sessionid session usersession visitid invoiceno invoice orderid basketid",
    "event_type": "eventtype behaviortype behaviourtype behavior behaviour event action actiontype",
    "event_id": "eventid",
}
FIELDS = {field: names.split() for field, names in _KNOWN.items()}
ITEM_ATTRIBUTES = re.compile(r"(item|product)?(category|cate|brand|shop|genres?)(id|code|name)?")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A header without case, punctuation or RecBole's type: `User_ID:token` is `userid`."""
    return re.sub(r"[\W_]", "", name.partition(":")[0].lower())


class Columns:
    """Finds each field's column, by the user's word or by a well-known name."""

    def __init__(self, settings: LogSettings) -> None:
        self.named = dict(settings.column)
        if unknown := set(self.named) - set(FIELDS):
            raise SettingsError(f"--column {min(unknown)}=...: the fields are {', '.join(FIELDS)}")
        self._all = {*map(plain, filter(None, self.named.values())), *" ".join(_KNOWN.values()).split()}

    def recognised(self, name: str) -> bool:
        return plain(name) in self._all

    def find(self, field: str, header: Sequence[str], path: Path) -> str | None:
        if field in self.named:
            return require(self.named[field], header, path) if self.named[field] else None
        return first_known(FIELDS[field], header)


def first_known(known: Sequence[str], header: Sequence[str]) -> str | None:
    return next((name for wanted in known for name in header if plain(name) == wanted), None)


def require(wanted: str, header: Sequence[str], path: Path) -> str:
    if found := wanted if wanted in header else first_known([plain(wanted)], header):
        return found
    raise InputFileError(f"{path}: no column {wanted!r} among {', '.join(header)[:300]}")


def cell(name: str | None) -> pl.Expr:
    """A column's values as written, but for padding, the spellings of nothing, and the `.0` of a float."""
    if name is None:
        return pl.repeat("", pl.len())
    text = pl.selectors.by_name(name).as_expr().str.replace_all("\0", "").str.strip_chars().fill_null("")
    missing = text.str.to_lowercase().is_in(NULL_SPELLINGS)
    return pl.when(missing).then(pl.lit("")).otherwise(text.str.replace(r"^(-?\d+)\.0+$", "$1"))


def packed(frame: pl.DataFrame, columns: dict[str, str]) -> pl.Series:
    """Each row's attributes, from {attribute name: column}. Null where they are past the limits."""
    if not columns:
        return pl.repeat("", frame.height, eager=True)
    rows = frame.select(pl.concat_str(map(cell, columns.values()), separator="\0")).to_series()
    distinct = rows.unique()
    packs = pl.Series([_pack_row(list(columns), row) for row in distinct], dtype=pl.String)
    return rows.replace_strict(distinct, packs)


def _pack_row(names: list[str], row: str) -> str | None:
    try:
        return pack({name: text.split(LIST_SEPARATOR) for name, text in zip(names, row.split("\0"))})
    except InvalidEventError:
        return None
