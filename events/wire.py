"""The JSON on the public topics: events, items and profiles in, lists out."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from liverecall.errors import InvalidEventError, SettingsError
from liverecall.events.attributes import MAX_VALUES, Attributes, attribute_name, is_free_text, pack, unpack
from liverecall.events.event import FORGET, MAX_ID_BYTES, Click, Event, event_type, is_null
from liverecall.events.item_update import ItemUpdate, parse_availability
from liverecall.events.settings import EventSettings
from liverecall.events.times import now_ms, parse_time
from liverecall.settings import DAY

MAX_MESSAGE_BYTES = 65_536
MAX_AHEAD = DAY  # wide enough for a local time sent as UTC
_TOO_LARGE = f"the message is larger than {MAX_MESSAGE_BYTES} bytes"
_ITEM_FIELDS = frozenset(("attributes", "available", "item_id", "id"))  # the key says the last two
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
    available: bool | int | str | None = None  # or a number in stock, or a word such as `sold out`


class Trigger(Struct, gc=False):
    """The event that a list answers, and its place in the clicks topic."""

    item_id: str
    timestamp: int
    partition: int
    offset: int


class Recall(Struct, gc=False):
    """A list, best first. `interests` says which interest vector found each item, or -1 if none did."""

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
        if not user:
            raise InvalidEventError("user_id is empty, or a spelling of nothing")
        if not item and kind != FORGET:
            raise InvalidEventError("item_id is missing, empty, or a spelling of nothing")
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
            elif found is not None and not (isinstance(found, str) and is_null(found)):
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


def decode_profile(key: bytes | None, value: bytes | None) -> tuple[str, Attributes]:
    user = _key(key)
    try:
        _check_size(value or b"")
        return user, "" if value is None else pack(_decode_description(value).attributes)
    except _UNREADABLE as error:
        raise InvalidEventError(_reason(error)) from None


def decode_item(key: bytes | None, value: bytes | None) -> tuple[str, ItemUpdate, list[str]]:
    """The item, all that can be read of its record, and why the rest cannot. No part blocks another."""
    item = _key(key)
    if value is None:
        return item, ItemUpdate(available=False), []
    try:  # unlike msgspec, this gets past a NaN or a byte that is not UTF-8
        record = json.loads(value.decode("utf-8-sig", "surrogateescape"), parse_constant=lambda _: None)
    except (ValueError, RecursionError) as error:
        raise InvalidEventError(_reason(error)) from None
    if not isinstance(record, dict) or (record and record.keys().isdisjoint(Description.__struct_fields__)):
        raise InvalidEventError("expected an object with `attributes` or `available`")
    faults = [f"{name!r:.40} is passed over: put it in `attributes`" for name in record.keys() - _ITEM_FIELDS]
    attributes, available = record.get("attributes") or {}, None
    if not isinstance(attributes, dict):
        attributes, faults = {}, ["`attributes` is not an object", *faults]
    misplaced = next((attributes.pop(name) for name in list(attributes) if attribute_name(name) == "available"), None)
    with _noted(faults):
        if (stock := misplaced if record.get("available") is None else record["available"]) is not None:
            available = parse_availability(stock)
    if attributes and len(value) > MAX_MESSAGE_BYTES:
        attributes = {}
        faults.append(_TOO_LARGE)
    return item, ItemUpdate(*_readable(attributes, faults), available), faults


def encode_description(update: ItemUpdate) -> bytes:
    return encode(Description(dict.fromkeys(update.cleared) | _plain(update.attributes), update.available))


def _readable(attributes: dict[str, Any], faults: list[str]) -> tuple[Attributes, tuple[str, ...]]:
    """The attributes that can be read and fit the limits, and the names that are cleared."""
    # Free text is no value, but it does replace the one before.
    empty = (name for name, held in attributes.items() if held in (None, "", []) or is_free_text(held))
    cleared = tuple(map(attribute_name, empty))
    with suppress(InvalidEventError, UnicodeError):
        "".join(cleared).encode()
        return pack(attributes), cleared
    packed, cleared = "", tuple(filter(str.isprintable, cleared))
    for name in sorted(attributes, key=lambda name: len(str(attributes[name])))[: 2 * MAX_VALUES]:
        with _noted(faults):
            packed = pack(unpack(packed) | {name: attributes[name]})
    return packed, cleared


@contextmanager
def _noted(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except InvalidEventError as error:
        faults.append(str(error))
    except UnicodeError:
        faults.append("an attribute is not UTF-8")


def _key(key: bytes | None) -> str:
    try:
        name = _id("the key", (key or b"").decode())
    except UnicodeError:
        raise InvalidEventError("the key is not UTF-8") from None
    if not name:
        raise InvalidEventError("the key is missing, or a spelling of nothing")
    return name


def _check_size(value: bytes) -> None:
    if len(value) > MAX_MESSAGE_BYTES:
        raise InvalidEventError(_TOO_LARGE)


def _reason(error: Exception) -> str:
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else str(error)[:200]


def _id(field: str, value: str | int | None) -> str:
    if value is None:
        return ""
    text = str(value)
    if len(text) > MAX_ID_BYTES // 4 and len(text.encode()) > MAX_ID_BYTES:
        raise InvalidEventError(f"{field} is longer than {MAX_ID_BYTES} bytes")
    return "" if is_null(text) else text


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
