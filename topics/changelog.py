"""Records on the changelog topic: now and then a whole one, and between those small patches.

A patch is the new record compressed against the one before, under a key of its own so that compaction keeps it. It
names that earlier record by a hash, and is passed over where that is not what a reader holds. So whatever part of the
log a crash or compaction leaves, each key restores to a record that was once written whole.
"""

from collections.abc import Callable, Container, Sequence

from msgspec import Struct
from xxhash import xxh3_64_digest
from zstandard import DICT_TYPE_RAWCONTENT, ZstdCompressionDict, ZstdCompressor, ZstdDecompressor

from liverecall.events.history_store import Writes
from liverecall.topics.producer import CLAIM, Message
from liverecall.topics.reader import ConsumerRecord

_PATCH = b"p"  # then the patch's number in one byte, and the record's key
_HASH = 8
_SMALL = 300  # bytes; a patch and its tombstone would save nothing on such a record
_BYTES_PER_PATCH = 100  # so a whole record adds about this much to each write


class Stored(Struct, gc=False):
    """A key's newest record, and how it lies in the changelog."""

    record: bytes = b""  # empty for none
    patches: int = 0  # since it was last written whole
    patch_keys: int = 0  # that may still hold a patch; more than `patches` where a writer died while removing them
    written: int = 0  # wall-clock milliseconds


Read = Callable[[list[bytes]], list[Stored]]


def record_key(key: bytes) -> bytes:
    """The key that a changelog key is about."""
    return key[2:] if key[:1] == _PATCH else key


def log(writes: Writes, whole: Container[bytes], read: Read, now: int) -> tuple[list[Message], dict[bytes, Stored]]:
    """The messages for these writes, and what is stored once they are sent. Keys in `whole` lose all older values."""
    messages, stored = [], {}
    for (key, record), old in zip(writes.items(), read(list(writes))):
        most = min(max(len(old.record) // _BYTES_PER_PATCH, 8), 255)
        if record and len(old.record) > _SMALL and old.patches < most and key not in whole:
            patch = ZstdCompressor(1, _dictionary(old.record)).compress(record)
            messages.append(Message(_patch_key(key, old.patches), xxh3_64_digest(old.record) + patch))
            stored[key] = Stored(record, old.patches + 1, max(old.patch_keys, old.patches + 1), now)
        else:
            messages.append(Message(key, record))
            messages += [Message(_patch_key(key, number), None) for number in reversed(range(old.patch_keys))]
            stored[key] = Stored(record or b"", 0, 0, now)
    return messages, stored


def restore(records: Sequence[ConsumerRecord], read: Read) -> dict[bytes, Stored]:
    """What is stored after these records of the changelog."""
    keys = list(dict.fromkeys([record_key(record.key) for record in records if record.key != CLAIM]))
    stored = dict(zip(keys, read(keys)))
    for record in records:
        if record.key == CLAIM:
            continue
        held, value = stored[record_key(record.key)], record.value
        if record.key[:1] != _PATCH:
            held.record, held.patches, held.written = value or b"", 0, record.timestamp
        elif value is None:
            held.patch_keys -= held.patch_keys == record.key[1] + 1
        else:
            held.patch_keys = max(held.patch_keys, record.key[1] + 1)
            if value[:_HASH] == xxh3_64_digest(held.record):
                held.record = ZstdDecompressor(_dictionary(held.record)).decompress(value[_HASH:])
                held.patches, held.written = record.key[1] + 1, record.timestamp
    return stored


def newest(records: Sequence[ConsumerRecord]) -> dict[bytes, bytes]:
    """The records that a changelog holds, from its start."""
    stored = restore(records, lambda keys: [Stored() for _ in keys])
    return {key: held.record for key, held in stored.items() if held.record}


def _patch_key(key: bytes, number: int) -> bytes:
    return b"%b%c%b" % (_PATCH, number, key)


def _dictionary(record: bytes) -> ZstdCompressionDict:
    return ZstdCompressionDict(record, DICT_TYPE_RAWCONTENT)
