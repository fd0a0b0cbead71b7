"""An event, once it has been read from a topic or a file."""

from msgspec import Struct

from liverecall.events.attributes import Attributes

CLICK = ""  # the default type is stored as nothing, to keep records small
FORGET = "forget"
MAX_ID_BYTES = 256
# What exports and trackers write where they have no value, in lower case. None of these is ever an id.
NULL_SPELLINGS = frozenset(
    ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "(null)", "\\n", "none", "(none)", "nil", "<nil>")
) | {"undefined", "(not set)", "[object object]"}


class Click(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """What a user did. This is part of the stored record: see history.FORMAT before changing it."""

    time: int  # epoch milliseconds
    item: str
    session: str = ""
    profile: Attributes = ""
    attributes: Attributes = ""
    type: str = CLICK
    id: str = ""
    original_time: int = 0  # as the client gave it, where `time` is not that


class Event(Struct, gc=False):
    """A click, whose it is, and where in the clicks topic it first stood (-1 for a file)."""

    user: str
    click: Click
    partition: int = -1
    offset: int = -1


def is_null(text: str) -> bool:
    return text.strip().lower() in NULL_SPELLINGS


def event_type(name: str) -> str:
    name = name.strip().lower()
    return CLICK if name == "click" else name
