"""Histories as stored bytes: the keys they lie under, and a batch's reads and writes."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from hashlib import blake2b

from liverecall.events.history import FORMAT, History, HistoryPolicy

# The first byte of a key: an active user's record, what is remembered of an idle one, and a `forget`.
USER, DORMANT, MARKER = b"u", b"m", b"f"

Reader = Callable[[list[bytes]], list[bytes | None]]
Writes = dict[bytes, bytes | None]  # None deletes
Records = OrderedDict[bytes, tuple[int, bytes]]


def user_key(user: str) -> bytes:
    return USER + user.encode()


def dormant_key(user: str) -> bytes:
    return DORMANT + user.encode()


def marker_key(user: str) -> bytes:
    """Where the time of a `forget` is kept, under a name that does not give the user's id."""
    return MARKER + blake2b(user.encode(), digest_size=16).digest()


KEYS = (user_key, dormant_key, marker_key)  # a user's history is under the first of these that exists


def load(users: Iterable[str], read: Reader) -> dict[str, History]:
    records: dict[str, bytes | None] = dict.fromkeys(users)
    for key in KEYS:
        if absent := [user for user, record in records.items() if record is None]:
            records.update(zip(absent, read(list(map(key, absent)))))
    return {user: History.decode(record) for user, record in records.items()}


def save(user: str, history: History, forgotten: bool = False) -> Writes:
    """The marker comes last: once it is stored, the `forget` is not applied again."""
    writes: Writes = {user_key(user): history.encode() if history.clicks or history.hidden else None}
    if forgotten:
        writes[dormant_key(user)] = None
        writes[marker_key(user)] = History(FORMAT, floor=history.floor, lead=history.lead).encode()
    return writes


def lifetimes(policy: HistoryPolicy) -> dict[bytes, int]:
    """How long after its last write each kind of key expires."""
    return {USER: policy.idle, DORMANT: policy.memory - policy.window, MARKER: policy.memory + policy.gap}


def expire(key: bytes, record: bytes | None, policy: HistoryPolicy) -> Writes:
    """An active user's record becomes a dormant one, if it is worth keeping."""
    dormant = policy.dormant(History.decode(record)) if key[:1] == USER else None
    return {DORMANT + key[1:]: dormant.encode(), key: None} if dormant else {key: None}


class MemoryHistoryStore:
    """Records in memory, for replay and training, where they expire on event time."""

    def __init__(self) -> None:
        # For each kind of key, the time of each record's last write and the record, in that order.
        self.records: dict[bytes, Records] = {kind: OrderedDict() for kind in (USER, DORMANT, MARKER)}

    def read(self, keys: list[bytes]) -> list[bytes | None]:
        return [entry[1] if (entry := self.records[key[:1]].get(key)) else None for key in keys]

    def write(self, writes: Writes, now: int) -> None:
        for key, record in writes.items():
            (records := self.records[key[:1]]).pop(key, None)
            if record is not None:
                records[key] = (now, record)

    def expire(self, now: int, policy: HistoryPolicy) -> None:
        for kind, lifetime in lifetimes(policy).items():
            while self.records[kind]:
                key, (written, record) = next(iter(self.records[kind].items()))
                if written >= now - lifetime:
                    break
                self.write(expire(key, record, policy), written + lifetime)
