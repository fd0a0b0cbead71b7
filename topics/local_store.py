"""A worker's RocksDB: a copy of some changelog partitions, and of the users topic.

A key is two bytes of partition and then the changelog's key. A value is six bytes of write time, two of
patch counts (see changelog.py) and then the record.
Under the empty key of each partition lie its offsets, written in one batch with what they account for.
"""

import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import cast

import msgspec
import rocksdict
from filelock import FileLock, Timeout

from liverecall.errors import StateError
from liverecall.events.attributes import Attributes
from liverecall.events.history_store import user_key
from liverecall.events.times import now_ms
from liverecall.settings import HOUR
from liverecall.topics.changelog import Stored
from liverecall.topics.cluster import TOMBSTONE_LIFE
from liverecall.topics.reader import Offsets

log = logging.getLogger(__name__)

PROFILES = 0xFFFE  # the partition number under which profiles lie
_FOLDER, _OLD_FOLDER = "rocksdb-2", "rocksdb-1"  # the name carries the layout's version
_STAMP, _HEADER = 6, 8
_LEAST_SWEPT, _MOST_SWEPT = 500, 30_000


class LocalStore:
    def __init__(self, folder: Path, cache_mb: int, read_only: bool = False) -> None:
        self._path, self._cursor = folder / _FOLDER, b""
        self._damaged = folder / "damaged"
        options = _options(cache_mb)
        if read_only:
            with self._guarded():
                self._db = rocksdict.Rdict(str(self._path), options, access_type=rocksdict.AccessType.read_only())
            return
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(folder / "worker.lock", timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise StateError(f"another worker is using {folder}: give each its own --state") from None
        shutil.rmtree(folder / _OLD_FOLDER, ignore_errors=True)  # only a copy, and nobody would apply a `forget` to it
        if self._damaged.exists():
            self._discard()
        try:
            self._db = rocksdict.Rdict(str(self._path), options)
        except BaseException as error:  # rocksdict raises a bare Exception, or panics
            log.warning("The state in %s cannot be opened (%s), and is rebuilt from the changelog", folder, error)
            self._discard()
            with self._guarded():
                self._db = rocksdict.Rdict(str(self._path), options)

    def read(self, keys: list[tuple[int, bytes]]) -> list[bytes | None]:
        with self._guarded():
            values = self._db.get([_prefix(partition) + key for partition, key in keys])
        return [(value and value[_HEADER:]) or None for value in cast(list[bytes | None], values)]

    def stored(self, partition: int, keys: list[bytes]) -> list[Stored]:
        with self._guarded():
            values = cast(list[bytes | None], self._db.get([_prefix(partition) + key for key in keys]))
        return [_stored(value) if value else Stored() for value in values]

    def scan(self, partition: int) -> Iterator[tuple[bytes, Stored]]:
        """A partition's keys and records."""
        prefix = _prefix(partition)
        entries = cast(Iterator[tuple[bytes, bytes]], self._db.items(from_key=prefix + b"\0"))
        for key, value in takewhile(lambda entry: entry[0].startswith(prefix), entries):
            if value[_HEADER:]:
                yield key[2:], _stored(value)

    def profiles(self, users: list[str]) -> list[Attributes]:
        return [(found or b"").decode() for found in self.read([(PROFILES, user_key(user)) for user in users])]

    def write(self, partition: int, entries: Mapping[bytes, Stored], offsets: Offsets) -> None:
        prefix, batch = _prefix(partition), rocksdict.WriteBatch(raw_mode=True)
        for key, held in entries.items():
            if held.record or held.patch_keys:
                header = held.written << 16 | held.patches << 8 | held.patch_keys
                batch.put(prefix + key, header.to_bytes(_HEADER) + held.record)
            else:
                batch.delete(prefix + key)
        batch.put(prefix, msgspec.msgpack.encode(offsets))
        with self._guarded():
            self._db.write(batch)

    def offsets(self, partition: int, topic_id: str) -> Offsets | None:
        """Where this copy stands. One of another topic, or so old that it may have missed tombstones, is dropped."""
        with self._guarded():
            stored = self._db.get(_prefix(partition))
        offsets = msgspec.msgpack.decode(stored, type=Offsets) if stored else None
        if offsets and (offsets.topic_id != topic_id or offsets.saved < now_ms() - TOMBSTONE_LIFE + HOUR):
            self.drop(partition)
            return None
        return offsets

    def drop(self, partition: int) -> None:
        with self._guarded():
            self._db.delete_range(_prefix(partition), _prefix(partition + 1))

    def keep_only(self, partitions: set[int]) -> None:
        """Drop other partitions: nobody would apply a `forget` to them."""
        partition = -1
        while (key := next(iter(self._db.keys(from_key=_prefix(partition + 1))), None)) is not None:
            partition = int.from_bytes(cast(bytes, key)[:2])
            if partition not in partitions and partition != PROFILES:
                self.drop(partition)

    def sweep(self, before: dict[bytes, int]) -> dict[int, list[bytes]]:
        """The keys last written before the time for their first byte, by partition, among the next of an endless round.

        It looks further while a tenth of the keys are stale, and so keeps up however fast users come and go.
        """
        stale: dict[int, list[bytes]] = {}
        end, found = _prefix(PROFILES), 0
        limits = {kind: max(time, 0).to_bytes(_STAMP) for kind, time in before.items()}
        with self._guarded():
            entries = cast(Iterator[tuple[bytes, bytes]], self._db.items(from_key=self._cursor))
            self._cursor = b""
            for seen, (key, value) in enumerate(takewhile(lambda entry: entry[0] < end, entries)):
                if seen >= min(_LEAST_SWEPT + 10 * found, _MOST_SWEPT):
                    self._cursor = key
                    break
                if value[:_STAMP] < limits.get(key[2:3], b""):
                    stale.setdefault(int.from_bytes(key[:2]), []).append(key[2:])
                    found += 1
        return stale

    def measure(self, name: str) -> int:
        return self._db.property_int_value(f"rocksdb.{name}") or 0

    def flush(self) -> None:
        """Spare the next start from replaying RocksDB's log."""
        with self._guarded():
            self._db.flush()

    def close(self) -> None:
        self._db.close()

    def _discard(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)
        self._damaged.unlink(missing_ok=True)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            fix = "check the disk's space and permissions, and start again"
            if "Corruption" in str(error):
                self._damaged.touch()
                fix = "the next start rebuilds it from the changelog"
            raise StateError(f"the state in {self._path.parent} failed ({str(error)[:200]}): {fix}") from None


def _stored(value: bytes) -> Stored:
    return Stored(value[_HEADER:], value[_STAMP], value[_STAMP + 1], int.from_bytes(value[:_STAMP]))


def _prefix(partition: int) -> bytes:
    return partition.to_bytes(2)


def _options(cache_mb: int) -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_block_cache(rocksdict.Cache(cache_mb << 20))
    table.set_bloom_filter(10, False)
    table.set_cache_index_and_filter_blocks(True)  # so that memory does not grow with the number of users
    table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    table.set_pin_top_level_index_and_filter(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(32 << 20)
    options.set_memtable_prefix_bloom_ratio(0.02)  # most markers and profiles that are asked for do not exist
    options.set_memtable_whole_key_filtering(True)
    options.set_keep_log_file_num(2)
    return options
