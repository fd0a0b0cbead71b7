"""A column of times in whatever spelling, as epoch milliseconds."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl
from dateutil import parser

from liverecall.errors import SettingsError
from liverecall.events.event import EPOCH_UNITS, LAST_TIME
from liverecall.settings import DAY, HOUR, MINUTE, SECOND

_PARTS = (
    r"(?i)^(?<date>.*?\d.*?)(?:[T ,]+(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?<half>[AP])?\.?M?\.?\s*(?<zone>Z|UTC|GMT)?\s*(?:(?<sign>[+-])(?<east>\d\d):?(?<past>\d\d)?)?)?$"
)
_COMPACT = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)(?:T?([0-2]\d)([0-5]\d)([0-5]\d)(Z)?)?$"
_SPREADSHEET_DAYS = r"^[3-5]\d{4}\.\d*[1-9]\d*$"  # days since 1899-12-30, with the time as a fraction
_SPREADSHEET_EPOCH = 25_569


def read_times(texts: pl.Series, timezone: str) -> pl.DataFrame:
    """Columns `dmy` and `mdy`: each time if days come first, and if months do. Null where it cannot be."""
    try:
        ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError):
        raise SettingsError(f"timezone {timezone!r} is unknown: write one such as Europe/London") from None
    text = pl.col("text")
    compact = text.str.replace(_COMPACT, "${1}-${2}-${3} ${4}:${5}:${6}${7}").str.strip_suffix(" ::")
    frame = texts.to_frame("text").select(compact).with_columns(number=text.cast(pl.Float64, strict=False))
    number = pl.col("number")
    epoch = (
        pl.when(text.str.contains(_SPREADSHEET_DAYS))
        .then(_from_local(((number - _SPREADSHEET_EPOCH) * DAY / SECOND).round() * SECOND, timezone))
        .when(number < EPOCH_UNITS[0])
        .then((number * 1000).round())
        .when(number < EPOCH_UNITS[1])
        .then(number)
        .when(number < EPOCH_UNITS[1] * 1000)
        .then(number // 1000)
        .otherwise(number // 1_000_000)
    )
    frame = frame.with_columns(epoch=epoch.cast(pl.Int64, strict=False))
    frame = frame.select("epoch", pl.when(number.is_null()).then(text).str.extract_groups(_PARTS).struct.unnest())
    dates = frame["date"].drop_nulls().unique()
    readings = {}
    for order in ("dmy", "mdy"):
        days = pl.Series([_midnight(date, order == "dmy") for date in dates], dtype=pl.Int64)
        local = pl.col("date").replace_strict(dates, days, default=None, return_dtype=pl.Int64) + _clock()
        east = (_part("east") * HOUR + _part("past") * MINUTE) * pl.when(sign="-").then(-1).otherwise(1)
        zoned = pl.col("zone").is_not_null() | pl.col("sign").is_not_null()
        written = pl.when(zoned).then(local - east).otherwise(_from_local(local, timezone))
        time = pl.coalesce("epoch", written.cast(pl.Int64))
        readings[order] = pl.when(time.is_between(0, LAST_TIME)).then(time)
    return frame.select(**readings)


def _part(name: str) -> pl.Expr:
    return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)


def _clock() -> pl.Expr:
    hour, half = _part("hour"), pl.col("half").str.to_uppercase()
    hour = pl.when(half == "A").then(hour % 12).when(half == "P").then(hour % 12 + 12).otherwise(hour)
    clock = hour * HOUR + _part("minute") * MINUTE + (_part("second") * SECOND + 1e-6).floor()
    return pl.when((hour <= 24) & (_part("minute") < 60)).then(clock)


def _from_local(local: pl.Expr, timezone: str) -> pl.Expr:
    """A time that daylight saving repeats is its first occurrence; one that it skips is an hour later."""
    naive = local.clip(-DAY, LAST_TIME).cast(pl.Int64, strict=False).cast(pl.Datetime("ms"))
    readings = (naive, naive + pl.duration(hours=1, time_unit="ms"))
    zoned = (time.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null") for time in readings)
    return pl.coalesce(zoned).dt.epoch("ms")


def _midnight(text: str, day_first: bool) -> int | None:
    """A date's start. dateutil swaps day and month when it must; here that means the order is wrong."""
    numeric = re.fullmatch(r"(\d\d?)[./-](\d\d?)[./-]\d{2,4}", text)
    try:
        readings = {
            parser.parse(text, dayfirst=day_first and bool(numeric), default=default, ignoretz=True)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))  # a part left out would differ
        }
    except (ValueError, OverflowError):
        return None
    date = readings.pop()
    if readings or (numeric and date.day != int(numeric[1 if day_first else 2])):
        return None
    return round((date - datetime(1970, 1, 1)).total_seconds() * 1000)
