"""A time in whatever spelling, as epoch milliseconds. Topics, files and flags are all read here."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from time import time_ns
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser

from liverecall.errors import InvalidEventError, SettingsError
from liverecall.settings import DAY, HOUR, MINUTE, SECOND

LAST_TIME = 253_402_300_799_000  # the end of the year 9999
_EPOCH = datetime(1970, 1, 1)
_SPREADSHEET_EPOCH = 25_569  # days from 1899-12-30 to 1970-01-01
_COMPACT = re.compile(r"((?:19|20)\d\d)([01]\d)([0-3]\d)(?:T?([0-2]\d)([0-5]\d)([0-5]\d)(Z)?)?")
_SPREADSHEET_DAYS = re.compile(r"[3-5]\d{4}\.\d*[1-9]\d*")  # with the time of day as the fraction
_WRITTEN = re.compile(
    r"(?P<date>.{5,40}?)(?:[T ,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" *(?P<half>[AP])?\.?M?\.? *(?P<zone>Z|UTC|GMT)? *(?:(?P<sign>[+-])(?P<east>\d\d):?(?P<past>\d\d)?)?)?",
    re.IGNORECASE,
)
_NUMERIC_DATE = re.compile(r"(\d\d?)[./-](\d\d?)[./-]\d{2,4}")

DateOrder = Literal["dmy", "mdy"]


def now_ms() -> int:
    return time_ns() // 1_000_000


def parse_time(value: int | float | str) -> int:
    """A time that must stand alone: in UTC unless it names a zone, and never by guessing the order of a date."""
    if isinstance(value, str):
        day_first, month_first = read_time(value, UTC)
        if day_first and month_first and day_first != month_first:
            raise InvalidEventError(f"timestamp {value!r:.40} could have its day or its month first: write ISO 8601")
        time = month_first if day_first is None else day_first
    else:
        time = _from_epoch(value)
    if time is None:
        raise InvalidEventError(f"timestamp {value!r:.40} is no epoch number or ISO 8601 time between 1970 and 9999")
    return time


def read_time(text: str, zone: tzinfo) -> tuple[int | None, int | None]:
    """The time if days come first, and if months do. None where it cannot be."""
    text = text.strip()
    if compact := _COMPACT.fullmatch(text):
        text = compact.expand(r"\1-\2-\3 \4:\5:\6\7").removesuffix(" ::")
    try:
        number = float(text)
    except ValueError:
        parts = _WRITTEN.fullmatch(text) if len(text) < 100 else None
        return (_from_parts(parts, "dmy", zone), _from_parts(parts, "mdy", zone)) if parts else (None, None)
    if number < 60_000 and _SPREADSHEET_DAYS.fullmatch(text):
        time = _from_local(round((number - _SPREADSHEET_EPOCH) * DAY / SECOND) * SECOND, zone)
    else:
        time = _from_epoch(number)
    return time, time


def time_zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError):
        raise SettingsError(f"timezone {name!r} is unknown: write one such as Europe/London") from None


def format_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time / 1000, UTC):%Y-%m-%d %H:%M:%S}"


def _from_epoch(number: float) -> int | None:
    """Seconds, milliseconds, microseconds or nanoseconds, told apart by their size."""
    if not 0 <= number < LAST_TIME * 1_000_000:
        return None
    if number < 1e11:
        return round(number * 1000)
    return int(number if number < 1e14 else number // 1000 if number < 1e17 else number // 1_000_000)


def _from_parts(parts: re.Match[str], order: DateOrder, zone: tzinfo) -> int | None:
    date, hours, minutes, seconds, half, utc, sign, east, past = parts.groups("")
    hour, minute, midnight = int(hours or 0), int(minutes or 0), _midnight(date, order)
    if half:
        hour = hour % 12 + 12 * (half in "Pp")
    if midnight is None or hour > 24 or minute >= 60:
        return None
    local = midnight + hour * HOUR + minute * MINUTE + int(float(seconds.replace(",", ".") or 0) * SECOND + 1e-6)
    if sign:
        local -= int(f"{sign}1") * (int(east) * HOUR + int(past or 0) * MINUTE)
    return _from_local(local, UTC if utc or sign else zone)


def _from_local(local: int, zone: tzinfo) -> int | None:
    """A time that daylight saving repeats is its first occurrence; one that it skips is an hour later."""
    if zone is not UTC and -DAY < local <= LAST_TIME:
        offset = zone.utcoffset(_EPOCH + timedelta(milliseconds=local)) or timedelta()
        local -= offset // timedelta(milliseconds=1)
    return local if 0 <= local <= LAST_TIME else None


@lru_cache(maxsize=16_384)
def _midnight(text: str, order: DateOrder) -> int | None:
    """A date's start. dateutil swaps day and month when it must; here that means the order is wrong."""
    numeric = _NUMERIC_DATE.fullmatch(text)
    try:
        readings = {
            parser.parse(text, dayfirst=order == "dmy" and bool(numeric), default=default, ignoretz=True)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))  # a part left out would differ
        }
    except (ValueError, ArithmeticError):
        return None
    date = readings.pop()
    if readings or (numeric and date.day != int(numeric[1 if order == "dmy" else 2])):
        return None
    return round((date - _EPOCH).total_seconds() * 1000)
