"""A trainer that falls behind says so, and thins its users until it keeps up."""

import pytest

from liverecall.events.history import HistoryPolicy
from liverecall.events.settings import HistorySettings
from liverecall.trainer.examples import ExampleCollector, sample_rank
from liverecall.trainer.lag import Lag
from liverecall.trainer.settings import TrainingSettings
from tests.support import click, shoppers

PATIENCE = 120


def simulated(rate, backlog=0, seconds=3600, then=None):
    """A click takes 10 µs, or 40 if it is in the sample. Returns the lag and the share, second by second."""
    lag, share, read, written, history = Lag(0, PATIENCE), 1.0, 0, backlog, []
    for now in range(1, seconds):
        written += then if then is not None and now > seconds / 2 else rate
        read = min(read + int(1e6 / (10 + 30 * share)), written)
        lag.follow(now, {0: read}, {0: written})
        share = lag.share(share, share)
        history.append((now - lag.read_until, share))
    return history


def test_a_trainer_that_keeps_up_has_no_lag_and_all_users():
    assert set(simulated(20_000)) == {(1, 1.0)}


def test_a_long_backlog_that_is_shrinking_is_lag_but_no_reason_to_thin():
    lags, shares = zip(*simulated(1000, backlog=24_000_000))
    assert (lags[900], lags[-1], set(shares)) == (901, 1, {1.0})


@pytest.mark.parametrize("rate", [30_000, 60_000])
def test_past_its_capacity_it_thins_and_stays_near_the_present(rate):
    lags, shares = zip(*simulated(rate, seconds=10_000))
    assert max(lags) < 2 * PATIENCE
    assert sorted(shares)[len(shares) // 2] > 0.5 * (1e6 / rate - 10) / 30  # of the share that it could just manage


def test_the_sample_widens_again_when_traffic_falls():
    history = simulated(60_000, then=1000)
    assert history[1700][1] < 0.5
    assert history[-1] == (1, 1.0)


def collector_of(events, **limits):
    collector = ExampleCollector(HistoryPolicy(HistorySettings()), TrainingSettings())
    vars(collector).update(limits)
    for start in range(0, len(events), 100):
        collector.observe(events[start : start + 100], events[start].click.time, -1)
    return collector


def test_a_round_with_too_many_examples_keeps_all_of_some_users():
    events = shoppers(400)
    whole, thinned = collector_of(events), collector_of(events, max_examples=1000)
    kept = {entry.user for entry in thinned.sequences}
    assert 700 < thinned.size <= 1000 < whole.size / 2
    assert thinned.sequences == [entry for entry in whole.sequences if entry.user in kept]
    assert thinned.validation == whole.validation


def test_nothing_is_kept_of_users_who_leave_the_sample():
    collector = collector_of(shoppers(200))
    collector.observe([], (late := click("u", "a", 10 * 86_400)).click.time, -1)  # some are dormant by now
    collector.observe(shoppers(50, seed=3), late.click.time, -1)
    collector.max_share = 0.3
    collector.observe([], late.click.time, -1)
    users = [key[1:] for records in collector.histories.records.values() for key in records]
    users += [entry.user.encode() for entry in collector.sequences + collector.validation]
    assert 0.25 < max(map(sample_rank, users)) < 0.3


def test_a_long_round_is_no_reason_to_thin():
    lag = Lag(0, PATIENCE)
    for now, read, written in ((1, 0, 0), (200, 4000, 200_000), (240, 164_000, 240_000)):
        lag.follow(now, {0: read}, {0: written})
        assert lag.share(1.0, 1.0) == 1.0
        if now == 1:
            lag.resume()


def test_users_who_were_left_out_for_lag_return_with_their_profiles():
    collector, events = collector_of([], max_share=0.1), shoppers(50)
    for event in events:
        collector.set_profile(event.user, "market=eu")
    collector.observe(events[:10], 0, -1)
    assert not all(map(collector.holds, collector.profiles))
    collector.max_share = 1.0
    collector.observe([], 0, -1)
    assert {user for user in collector.profiles if collector.holds(user)} == {event.user for event in events}
