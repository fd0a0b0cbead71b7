"""Settings for histories, events on the topic, and log files."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from liverecall.settings import Duration, DurationOrZero, Names, Pairs, Settings


class HistorySettings(Settings):
    """Sessions and histories"""

    session_gap: Duration = Field(default="10m")
    """Clicks closer than this share a session, as do clicks with one session id."""
    session_max: int = Field(default=50, ge=1, le=256)
    """The click after this many opens a new session."""
    window: Duration = Field(default="7d")
    """How far the long-term history reaches back from the session's start."""
    history_max: int = Field(default=256, ge=1, le=512)
    """The most clicks kept from before the session."""
    memory: DurationOrZero = Field(default="180d")
    """How long the items that a user clicked or disliked are remembered beyond the window. 0s keeps only the window."""
    exclude_seen: Literal["window", "session", "none"] = "window"
    """Which of a user's own clicks are left out of their list."""
    count_types: Names = ()
    """Event types that count as clicks. Empty means all that are not ignored or excluding."""
    ignore_types: Names = ("impression",)
    """Event types that change nothing."""
    exclude_types: Names = ("dislike",)
    """Event types that only keep the item out of that user's lists."""
    purchase_types: Names = ("purchase", "buy", "order completed", "transaction")
    """Event types that mean that the item was bought."""


class EventSettings(Settings):
    """Events on the topic"""

    field: Pairs = ()
    """Where a field lies in a nested event, such as item_id=properties.product_id or item.brand=props.brand."""


class LogSettings(Settings):
    """Files"""

    items: Path | None = None
    """A file of item ids and their attributes."""
    users: Path | None = None
    """A file of user ids and their attributes."""
    column: Pairs = ()
    """Which column holds a field, such as item_id=sku. Nothing after the = leaves the field unread."""
    names: Names = ()
    """The column names of a log without a header."""
    item_attribute: Names = ()
    """A log column that describes the item."""
    user_attribute: Names = ()
    """A log column that describes the user at that click."""
    order_by: str | None = None
    """A column that orders rows with the same time. Otherwise they keep the file's order."""
    timezone: str = "UTC"
    """The zone of times that name none, such as Europe/London."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether day or month comes first, where the file does not settle it."""
    anonymous: bool = True
    """Count a row with a session id but no user as a visitor of its own."""
