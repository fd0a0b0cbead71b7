from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from liverecall.events.history import History, HistoryPolicy
from liverecall.events.settings import HistorySettings
from liverecall.topics import changelog
from liverecall.topics.changelog import Stored
from tests.support import click

PROFILE = "device=phone\nreferrer=search\nregion=north"


def records_of(clicks):
    policy, history = HistoryPolicy(HistorySettings()), History.decode(None)
    for n in range(clicks):
        policy.apply(history, click("u", f"item-{n * 7919}", n * 200, profile=PROFILE, session=f"visit-{n // 9}"))
        yield history.encode()


RECORDS = list(records_of(400))


class Replica:
    def __init__(self):
        self.stored = Stored()

    def read(self, keys):
        return [replace(self.stored) for _ in keys]

    def write(self, record, whole=()):
        messages, stored = changelog.log({b"uu": record}, whole, self.read, 0)
        self.stored = stored[b"uu"]
        return [SimpleNamespace(key=key, value=value, timestamp=0) for key, value, *_ in messages]

    def follow(self, log):
        self.stored = changelog.restore(log, self.read).get(b"uu", self.stored)
        return self


def compacted(log, until):
    newest = {message.key: message for message in log[:until]}
    return [message for message in log[:until] if newest[message.key] is message] + log[until:]


def test_a_click_costs_about_its_own_size_however_large_the_record():
    writer = Replica()
    log = [message for record in RECORDS for message in writer.write(record)]
    assert len(RECORDS[-1]) > 20_000
    assert sum(len(message.key) + len(message.value or b"") for message in log) / len(RECORDS) < 250
    assert changelog.newest(log) == {b"uu": RECORDS[-1]}


@given(st.lists(st.sampled_from(RECORDS[:40]) | st.none(), min_size=1, max_size=40), st.data())
def test_whatever_a_crash_and_compaction_leave_restores_and_can_be_erased(written, data):
    writer, log, after = Replica(), [], [None]
    for record in written:
        log += (messages := writer.write(record))
        after += [record] * len(messages)
    crash = data.draw(st.integers(0, len(log)))
    log = compacted(log[:crash], data.draw(st.integers(0, crash)))
    split = data.draw(st.integers(0, len(log)))
    successor = Replica().follow(log[:split]).follow(log[split:])
    assert (successor.stored.record or None) == after[crash]

    log += successor.write(kept := data.draw(st.sampled_from([None, RECORDS[41]])), whole={b"uu"})
    assert [message.value for message in compacted(log, len(log)) if message.value] == [kept] * bool(kept)
