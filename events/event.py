"""An event, once it has been read from a topic or a file."""

from datetime import UTC, datetime

from msgspec import Struct

from liverecall.errors import InvalidEventError
from liverecall.events.attributes import Attributes

CLICK = ""  # the default type is stored as nothing, to keep records small
FORGET = "forget"
MAX_ID_BYTES = 256
LAST_TIME = 253_402_300_799_000  # the end of the year 9999
# Epoch numbers below the first are seconds, below the second milliseconds, and otherwise microseconds.
EPOCH_UNITS = (1e11, 1e14)


class Click(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """What a user did. This is part of the stored record: see history.FORMAT before changing it."""

    time: int  # epoch milliseconds
    item: str
    session: str = ""
    profile: Attributes = ""
    attributes: Attributes = ""
    type: str = CLICK
    id: str = ""


class Event(Struct, gc=False):
    """A click, whose it is, and where in the clicks topic it first stood (-1 for a file)."""

    user: str
    click: Click
    partition: int = -1
    offset: int = -1


def event_type(name: str) -> str:
    name = name.strip().lower()
    return CLICK if name == "click" else name


def parse_time(value: int | float | str) -> int:
    """Epoch milliseconds from epoch seconds, milliseconds or microseconds, or from ISO 8601."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return _parse_iso(str(value))
    if not 0 <= value < LAST_TIME * 1000:
        raise InvalidEventError("timestamp is not between 1970 and 9999")
    if value < EPOCH_UNITS[0]:
        return round(value * 1000)
    return int(value if value < EPOCH_UNITS[1] else value // 1000)


def _parse_iso(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
    except ValueError:
        raise InvalidEventError(f"timestamp {text[:40]!r} is neither an epoch number nor ISO 8601") from None
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC, microsecond=0).timestamp()
    if not 0 <= seconds * 1000 <= LAST_TIME:
        raise InvalidEventError("timestamp is not between 1970 and 9999")
    return int(seconds) * 1000 + moment.microsecond // 1000


def format_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time / 1000, UTC):%Y-%m-%d %H:%M:%S}"
