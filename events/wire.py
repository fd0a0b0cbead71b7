"""The JSON on the public topics: events, items and profiles in, lists out."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from liverecall.errors import InvalidEventError, SettingsError
from liverecall.events.attributes import Attributes, attribute_name, pack, unpack
from liverecall.events.event import FORGET, MAX_ID_BYTES, Click, Event, event_type
from liverecall.events.item_update import REMOVAL, ItemUpdate
from liverecall.events.settings import EventSettings
from liverecall.events.times import now_ms, parse_time
from liverecall.settings import DAY

MAX_MESSAGE_BYTES = 65_536
MAX_AHEAD = DAY  # wide enough for a local time sent as UTC
_ABSENT = Raw()
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class ClickMessage(Struct, omit_defaults=True, gc=False):
    """An event on the clicks topic. Only an event of type `forget` may lack `item_id`."""

    user_id: str | int
    item_id: str | int | None = None
    timestamp: int | float | str | None = None
    session_id: str | int | None = None
    event_id: str | int | None = None
    event_type: str | None = None
    item: Raw = _ABSENT
    user: Raw = _ABSENT


class Description(Struct, omit_defaults=True):
    """A value on the users topic replaces the profile. One on the items topic changes only what it names."""

    attributes: dict[str, Any] = {}
    available: bool | None = None


class Trigger(Struct, gc=False):
    """The event that a list answers, and its place in the clicks topic."""

    item_id: str
    timestamp: int
    partition: int
    offset: int


class Recall(Struct, gc=False):
    """A list, best first. `interests` says which interest vector found each item."""

    user_id: str | None
    item_ids: list[str]
    scores: list[float]
    interests: list[int]
    model_version: str
    event: Trigger | None


encode = msgspec.json.Encoder().encode
_decode_click = msgspec.json.Decoder(ClickMessage).decode
_decode_description = msgspec.json.Decoder(Description).decode
_decode_object = msgspec.json.Decoder(dict[str, Any] | None).decode


class EventDecoder:
    """Reads the clicks topic. Worker and trainer share it, so they refuse the same messages."""

    def __init__(self, settings: EventSettings) -> None:
        self._paths = [(target.split(".", 1), path.split(".")) for target, path in settings.field]
        self._not_attributes = {"user", "item"} & {path[0] for _, path in self._paths}
        for target, _ in self._paths:
            if target[0] not in (("item", "user") if target[1:] else ClickMessage.__struct_fields__):
                fields = ", ".join(ClickMessage.__struct_fields__)
                raise SettingsError(f"field: {'.'.join(target)!r} is not {fields}, item.NAME or user.NAME")

    def decode(self, value: bytes | None, record_time: int, partition: int, offset: int) -> Event:
        if value is None:
            raise InvalidEventError("a tombstone is not an event")
        _check_size(value)
        try:
            message = _decode_click(self._flatten(value) if self._paths else value)
            profile, attributes = _attributes(message.user), _attributes(message.item)
        except _UNREADABLE as error:
            raise InvalidEventError(_reason(error)) from None
        time = record_time if message.timestamp is None else parse_time(message.timestamp)
        if time < 0:
            raise InvalidEventError("timestamp is missing, and the Kafka record has no time either")
        if time > min(record_time, now_ms()) + MAX_AHEAD:
            raise InvalidEventError("timestamp is over a day ahead of the Kafka record's time or of now")
        kind = event_type(_id("event_type", message.event_type)) if message.event_type else ""
        user, item = _id("user_id", message.user_id), _id("item_id", message.item_id)
        if not user.strip():
            raise InvalidEventError("user_id is empty")
        if not item.strip() and kind != FORGET:
            raise InvalidEventError("item_id is missing or empty")
        session, identity = _id("session_id", message.session_id), _id("event_id", message.event_id)
        return Event(user, Click(time, item, session, profile, attributes, kind, identity), partition, offset)

    def _flatten(self, value: bytes) -> bytes:
        """Copy mapped fields to where a plain event has them. The first path found wins; a plain field comes last."""
        source = _decode_object(value) or {}
        # Where fields are mapped from under `user` or `item`, those hold more than attributes.
        flat = {name: field for name, field in source.items() if name not in self._not_attributes}
        for target, path in reversed(self._paths):
            found: Any = source
            for step in path:
                if isinstance(found, list):
                    found = {str(index): entry for index, entry in enumerate(found)}
                found = found.get(step) if isinstance(found, dict) else None
            if found is not None and target[1:]:
                held = flat.get(target[0])
                flat[target[0]] = (held if isinstance(held, dict) else {}) | {target[1]: found}
            elif found is not None:
                flat[target[0]] = found
        return encode(flat)


def encode_event(event: Event) -> bytes:
    click = event.click
    # Milliseconds before 1973 would be read back as seconds.
    time = click.time if parse_time(click.time) == click.time else click.time / 1000
    optional = (click.session or None, click.id or None, click.type or None)
    return encode(
        ClickMessage(event.user, click.item or None, time, *optional, _raw(click.attributes), _raw(click.profile))
    )


def decode_description(key: bytes | None, value: bytes | None) -> tuple[str, ItemUpdate]:
    try:
        name = _id("the key", (key or b"").decode())
        if not name:
            raise InvalidEventError("the key is missing")
        if value is None:
            return name, REMOVAL
        _check_size(value)
        description = _decode_description(value)
    except _UNREADABLE as error:
        raise InvalidEventError(_reason(error)) from None
    cleared = tuple(attribute_name(named) for named, held in description.attributes.items() if held in (None, "", []))
    return name, ItemUpdate(pack(description.attributes), cleared, description.available)


def encode_description(change: ItemUpdate) -> bytes:
    return encode(Description(dict.fromkeys(change.cleared) | _plain(change.attributes), change.available))


def _check_size(value: bytes) -> None:
    if len(value) > MAX_MESSAGE_BYTES:
        raise InvalidEventError(f"the message is larger than {MAX_MESSAGE_BYTES} bytes")


def _reason(error: Exception) -> str:
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else str(error)[:200]


def _id(field: str, value: str | int | None) -> str:
    if value is None:
        return ""
    text = str(value)
    if len(text) > MAX_ID_BYTES // 4 and len(text.encode()) > MAX_ID_BYTES:
        raise InvalidEventError(f"{field} is longer than {MAX_ID_BYTES} bytes")
    return text


def _attributes(raw: Raw) -> Attributes:
    if not raw:
        return ""
    # Only short ones are remembered, so that the memo's size is bounded in bytes.
    return (_parse_attributes if len(raw) < 512 else _parse_attributes.__wrapped__)(bytes(raw))


@lru_cache(maxsize=32_768)
def _parse_attributes(raw: bytes) -> Attributes:
    return pack(_decode_object(raw) or {})


def _plain(attributes: Attributes) -> dict[str, Any]:
    return {name: values if values[1:] else values[0] for name, values in unpack(attributes).items()}


@lru_cache(maxsize=32_768)
def _raw(attributes: Attributes) -> Raw:
    return Raw(encode(_plain(attributes))) if attributes else _ABSENT
