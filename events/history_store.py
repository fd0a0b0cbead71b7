"""Histories as stored bytes: the keys they lie under, and a batch's reads and writes."""

from collections.abc import Callable, Iterable
from hashlib import blake2b

from liverecall.events.history import FORMAT, History

USER, MARKER = b"u", b"f"  # the first byte of a key

Reader = Callable[[list[bytes]], list[bytes | None]]
Writes = dict[bytes, bytes | None]  # None deletes


def user_key(user: str) -> bytes:
    return USER + user.encode()


def marker_key(user: str) -> bytes:
    """Where the time of a `forget` is kept, under a name that does not give the user's id."""
    return MARKER + blake2b(user.encode(), digest_size=16).digest()


def load(users: Iterable[str], read: Reader) -> dict[str, History]:
    """Each user's history. Someone without a record starts from their marker, if they have one."""
    names = list(users)
    records = dict(zip(names, read([user_key(user) for user in names])))
    absent = [user for user, record in records.items() if record is None]
    records.update(zip(absent, read([marker_key(user) for user in absent])))
    return {user: History.decode(record) for user, record in records.items()}


def save(user: str, history: History) -> Writes:
    writes: Writes = {user_key(user): history.encode() if history.clicks or history.hidden else None}
    if history.floor >= 0:
        writes[marker_key(user)] = History(FORMAT, floor=history.floor, lead=history.lead).encode()
    return writes


class MemoryHistoryStore:
    """Records in memory, for replay and training, where they expire on event time."""

    def __init__(self) -> None:
        self.records: dict[bytes, tuple[int, bytes]] = {}  # by the time of their last write

    def read(self, keys: list[bytes]) -> list[bytes | None]:
        return [entry[1] if entry else None for entry in map(self.records.get, keys)]

    def write(self, writes: Writes, now: int) -> None:
        for key, record in writes.items():
            self.records.pop(key, None)
            if record is not None:
                self.records[key] = (now, record)

    def expire(self, before: int) -> None:
        stale = []
        for key, (written, _) in self.records.items():
            if written >= before:
                break
            stale.append(key)
        for key in stale:
            del self.records[key]
