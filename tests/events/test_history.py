from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from liverecall.errors import StateError
from liverecall.events import history_store
from liverecall.events.event import Click, Event
from liverecall.events.history import UNCHANGED, History, HistoryPolicy, Outcome
from liverecall.events.settings import HistorySettings
from liverecall.events.summary import BOUGHT, COUNT_MASK, MAX_ITEMS
from tests.support import NOW, click

DAY = 86_400


def history_of(events, **settings):
    policy, history = HistoryPolicy(HistorySettings(**settings)), History.decode(None)
    return history, [policy.apply(history, event) for event in events]


def parts(history):
    items = [held.item for held in history.clicks]
    return items[: history.start], items[history.start :]


@pytest.mark.parametrize(
    ("second", "shared"),
    [
        (click("u", "b", 599), True),
        (click("u", "b", 600), False),
        (click("u", "b", 5000, session="s"), True),
        (click("u", "b", 5000, session="t"), False),
        (click("u", "b", 30, session="t"), True),
    ],
)
def test_clicks_share_a_session_by_id_or_by_being_under_ten_minutes_apart(second, shared):
    history, _ = history_of([click("u", "a", session="s"), second])
    assert parts(history) == (([], ["a", "b"]) if shared else (["a"], ["b"]))


def test_the_51st_click_opens_a_session():
    history, _ = history_of([click("u", str(n), n) for n in range(51)])
    assert (history.start, parts(history)[1]) == (50, ["50"])


def test_the_long_term_part_is_the_seven_days_before_the_sessions_start():
    events = [
        click("u", "gone", -1),
        click("u", "kept", attributes="brand=x"),
        click("u", "a", 7 * DAY),
        click("u", "b", 7 * DAY + 500),
    ]
    history, _ = history_of(events)
    assert parts(history) == (["kept"], ["a", "b"])
    assert history.attribute_sets() == {"item_id": ["kept"], "brand": ["x"]}


def test_a_late_click_takes_its_place_and_can_join_two_sessions():
    history, outcomes = history_of([click("u", "a"), click("u", "c", 1000), click("u", "b", 500)])
    assert (parts(history), outcomes[-1]) == (([], ["a", "b", "c"]), Outcome.LATE)


def test_a_click_older_than_a_full_record_is_remembered_once_unless_it_is_older_than_the_memory():
    events = [click("u", str(n), n * 1000) for n in range(5)]
    late = [click("u", "old", 1), click("u", "old", 1), click("u", "ancient", -200 * DAY)]
    events.append(click("u", "1", 500, type="purchase"))
    history, outcomes = history_of(events + late, history_max=2)
    assert outcomes[-3:] == [Outcome.LATE, Outcome.TOO_LATE, Outcome.TOO_LATE]
    assert remembered(history) == {"0": (1, False), "1": (1, True), "old": (1, False)}


def remembered(history):
    return {item: (entry & COUNT_MASK, bool(entry & BOUGHT)) for item, entry in history.summary.items()}


VISITS = [click("u", "gone", -200 * DAY), click("u", "a", -199 * DAY, type="purchase"), click("u", "b", -30 * DAY)]
VISITS += [click("u", "b", -29 * DAY, type="purchase"), click("u", "c", -20 * DAY)]


def test_clicks_that_leave_the_window_are_summed_up_for_as_long_as_the_memory():
    assert remembered(history_of([*VISITS, click("u", "now")])[0]) == {"b": (2, True), "c": (1, False)}
    assert remembered(history_of([*VISITS, click("u", "now")], memory="0s")[0]) == {}


def test_a_summary_keeps_the_newest_items_that_fit():
    history = history_of([click("bot", str(n), n) for n in range(3000)])[0]
    assert set(history.summary) == set(map(str, range(3000 - 306 - MAX_ITEMS, 3000 - 306)))


@pytest.mark.parametrize(
    ("events", "memory", "kept"),
    [
        (VISITS[2:], "180d", True),
        (VISITS[2:], "0s", False),
        ([click("u", str(n), n - 20 * DAY) for n in range(4)], "180d", False),
        ([click("u", str(n), n - 20 * DAY) for n in range(5)], "180d", True),
        ([click("u", "a", -20 * DAY, type="purchase")], "180d", True),
    ],
)
def test_all_but_passers_by_are_remembered_whether_or_not_their_record_expired_meanwhile(events, memory, kept):
    policy, store = HistoryPolicy(HistorySettings(memory=memory)), history_store.MemoryHistoryStore()
    store.write(history_store.save("u", history_of(events, memory=memory)[0]), events[-1].click.time)
    store.expire(NOW, policy)
    assert not store.records[history_store.USER]
    policy.apply(returned := history_store.load(["u"], store.read)["u"], click("u", "now"))
    assert (returned, bool(returned.summary)) == (history_of([*events, click("u", "now")], memory=memory)[0], kept)
    store.expire(NOW + 170 * DAY * 1000, policy)
    assert not any(store.records.values())


@pytest.mark.parametrize(
    ("again", "counts"),
    [
        (click("u", "a"), False),
        (click("u", "b", 9, id="e1"), False),
        (click("u", "a", 1), True),
        (click("u", "a", type="buy"), True),
    ],
)
def test_a_resend_has_the_same_id_or_the_same_item_type_and_time(again, counts):
    assert len(history_of([click("u", "a", id="e1"), again])[0].clicks) == 1 + counts


def test_types_are_ignored_hide_items_or_count_as_the_settings_say():
    events = [click("u", "a", type="impression"), click("u", "b", 1, type="dislike"), click("u", "c", 2, type="view")]
    history, _ = history_of(events)
    assert (parts(history)[1], list(history.hidden)) == (["c"], ["b"])
    assert parts(history_of(events, count_types="impression")[0])[1] == ["a"]


def test_forgetting_leaves_only_a_hashed_marker_that_turns_resends_away():
    history, _ = history_of([click("alice", "secret"), click("alice", "", 5, type="forget")])
    memory = history_store.MemoryHistoryStore()
    memory.write(history_store.save("alice", history, forgotten=True), 0)
    assert b"alice" not in (stored := repr(memory.records).encode())
    assert b"secret" not in stored
    policy, again = HistoryPolicy(HistorySettings()), history_store.load(["alice"], memory.read)["alice"]
    assert policy.apply(again, click("alice", "secret")) is Outcome.TOO_LATE
    assert policy.apply(again, click("alice", "new", 6)) is Outcome.OPENED


def test_a_bot_cannot_grow_its_record():
    history, _ = history_of([click("bot", str(n), n / 100) for n in range(20_000)])
    assert len(history.clicks) == 256 + 50


gaps = st.lists(st.sampled_from([0, 1, 599, 600, 3 * DAY, 8 * DAY]), min_size=1, max_size=40)
SMALL = {"session_max": 3, "history_max": 4}


def timeline(spans):
    return [click("u", str(n), sum(spans[: n + 1])) for n in range(len(spans))]


@given(gaps)
def test_a_trimmed_record_equals_the_rules_applied_to_the_whole_past(spans):
    clicks, start = [event.click for event in timeline(spans)], 0
    for n in range(1, len(clicks)):
        if spans[n] >= 600 or n - start == 3:
            start = n
    long = [held for held in clicks[:start] if held.time >= clicks[start].time - 7 * DAY * 1000][-4:]
    history, _ = history_of(timeline(spans), **SMALL)
    assert (history.clicks, history.start) == (long + clicks[start:], len(long))


@given(st.permutations(range(12)), st.lists(st.sampled_from([1, 599, 600, 5000]), min_size=12, max_size=12))
def test_arrival_order_does_not_matter(order, spans):
    events = timeline(spans)
    assert history_of([events[n] for n in order], session_max=3)[0] == history_of(events, session_max=3)[0]


@given(gaps, st.data())
def test_reading_a_topic_again_from_any_offset_changes_nothing(spans, data):
    events = data.draw(st.permutations(timeline(spans)))
    kinds = data.draw(
        st.lists(st.sampled_from(["", "", "", "", "dislike", "forget"]), min_size=len(events), max_size=len(events))
    )
    events = [
        Event("u", Click(e.click.time, e.click.item, type=kind), 0, offset)
        for offset, (e, kind) in enumerate(zip(events, kinds))
    ]
    again = events[data.draw(st.integers(0, len(events) - 1)) :]
    history, outcomes = history_of(events + again, **SMALL)
    assert history == history_of(events, **SMALL)[0]
    assert set(outcomes[len(events) :]) <= UNCHANGED


@given(st.integers(0, 60), st.binary(min_size=1, max_size=6))
def test_a_damaged_record_is_refused_or_usable(place, noise):
    record = history_of([click("u", "a", session="s"), click("u", "b", 900)])[0].encode()
    with suppress(StateError):
        history = History.decode(record[:place] + noise + record[place + len(noise) :])
        before, outcome = history.encode(), HistoryPolicy(HistorySettings()).apply(history, click("u", "c", 450))
        assert (history.encode() == before) == (outcome in UNCHANGED)
        assert history.clicks == sorted(history.clicks, key=lambda held: held.time)


def test_a_record_of_a_later_format_is_refused():
    with pytest.raises(StateError, match="format 3"):
        History.decode(History(3).encode())
