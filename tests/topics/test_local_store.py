from liverecall.topics.changelog import Stored
from liverecall.topics.local_store import LocalStore
from liverecall.topics.reader import Offsets


def test_the_sweep_is_short_while_records_are_fresh_and_hurries_when_many_are_stale(tmp_path):
    state, keys = LocalStore(tmp_path, 8), [b"u%05d" % n for n in range(20_000)]
    state.write(
        3, {key: Stored(b"record", written=1 if n % 4 == 0 else 9) for n, key in enumerate(keys)}, Offsets("topic")
    )
    assert state.sweep({b"u": 5, b"m": 99}) == {3: keys[::4]}
    assert state.sweep({b"u": 1, b"m": 99}) == {}
    assert state.sweep({b"u": 5, b"m": 99}) == {3: keys[500::4]}  # it went on from where the short one stopped
