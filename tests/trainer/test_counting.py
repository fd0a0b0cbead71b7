import random

import numpy as np
import pytest

from liverecall.events.event import Click
from liverecall.model.search import neighbours
from liverecall.model.search.counts import counts_from
from liverecall.model.search.neighbours import NEAR_SLOW, NEXT_SLOW
from liverecall.model.vocabulary import Vocabulary
from liverecall.settings import HOUR
from liverecall.trainer.counting import CountedClick, Counter, Role
from liverecall.trainer.learner import Learner
from liverecall.trainer.versions import build_version
from tests.support import NOW, click, small_config, version_of


def pairs_of(counts, kind=NEAR_SLOW):
    rows, names = counts.neighbours.rows, counts.names
    return {
        (names[item], names[rows.others[pair]]): float(rows.weights[pair, kind] / rows.totals[item, kind])
        for item in range(len(names))
        for pair in range(rows.starts[item], rows.starts[item] + rows.lengths[item])
        if rows.weights[pair, kind]
    }


def test_a_users_pairs_count_once_however_often_they_go_back_and_forth():
    learner = Learner(small_config())
    learner.observe([click("bot", "ab"[n % 2], n) for n in range(40)] + [click("u", "a", 50), click("u", "c", 51)])
    assert pairs_of(learner.counter.counts, NEXT_SLOW) == pytest.approx({("a", "b"): 0.5, ("a", "c"): 0.5}, abs=0.001)


def test_a_copy_that_follows_the_updates_equals_the_trainers_counts_through_decay_and_retirement():
    learner, chance = Learner(small_config(max_items=60)), random.Random(0)
    learner.observe([click("first", "a")])
    updates = list((first := version_of(learner)).counts)
    for hour in range(60):
        items = [f"i{hour + chance.randrange(12)}{chance.choice('ab')}" for _ in range(40)]
        learner.observe([click(f"u{hour}-{n // 4}", item, hour * 3600 + n) for n, item in enumerate(items)])
        learner.retire()
        updates += build_version(learner, first.weights).counts
    copy, counts = counts_from(updates), learner.counter.counts
    assert copy.names == counts.names
    assert "i0a" not in copy.names
    np.testing.assert_allclose(copy.shares(), counts.shares(), rtol=1e-9)
    assert pairs_of(copy) == pytest.approx(pairs_of(counts))


def test_a_flood_of_pairs_stays_within_its_memory_and_keeps_the_frequent_ones(monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_PAIRS", 100_000)
    counter, chance = Counter(Vocabulary(["", *map(str, range(5000))])), random.Random(0)
    for step in range(40):
        clicks = [Click(NOW + step * HOUR, str(chance.randrange(5000) if n % 20 else 1)) for n in range(1000)]
        contexts = (["0", *(str(chance.randrange(2, 5000)) for _ in range(9))] for _ in clicks)
        counter.add([CountedClick(*parts) for parts in zip(clicks, [Role.FOLLOWING] * 1000, contexts)], 2 * NOW)
        assert len(counter.counts.neighbours.rows.others) <= 100_000
    assert pairs_of(counter.counts, NEXT_SLOW)["0", "1"] == pytest.approx(0.05, abs=0.005)
