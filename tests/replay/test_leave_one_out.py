import torch
from msgspec.structs import replace

from liverecall.events.event import Event
from liverecall.events.files.descriptions import Descriptions
from liverecall.events.files.log import Log
from liverecall.events.history import HistoryPolicy
from liverecall.events.settings import HistorySettings, LogSettings
from liverecall.replay.leave_one_out import LeaveOneOut, user_events
from liverecall.trainer.fit import no_progress
from tests.support import ITEMS, SHOP, click, shoppers, small_config, write_log


def users_of(tmp_path, events, least=5):
    return user_events(
        Log([write_log(tmp_path / "log.csv", events)], LogSettings()), HistoryPolicy(HistorySettings()), least
    )


def test_rare_items_go_first_then_users_and_ties_keep_the_files_order(tmp_path):
    visits = {"u": "cbax", "v": "abc", "w": "abc", "short": "aby"}
    users = users_of(tmp_path, [click(user, item) for user, items in visits.items() for item in items], least=3)
    assert {user: "".join(e.click.item for e in mine) for user, mine in users.items()} == {
        "u": "cba",
        "v": "abc",
        "w": "abc",
    }


def test_the_held_out_events_reach_neither_training_nor_popularity(tmp_path):
    users = users_of(tmp_path, shoppers(600))
    changed = {
        user: [*mine[:-2], *(Event(user, replace(e.click, item=ITEMS[0])) for e in mine[-2:])]
        for user, mine in users.items()
    }
    learners = []
    for variant in (users, changed):
        (split := LeaveOneOut(variant, small_config(), Descriptions(), Descriptions())).train(no_progress)
        learners.append(split.learner)
    assert (learners[0].counter.shares() == learners[1].counter.shares()).all()
    assert torch.equal(*(learner.network.item_table for learner in learners))


def test_earlier_items_are_removed_and_the_tower_beats_popularity(tmp_path):
    users = users_of(tmp_path, shoppers(600))
    (split := LeaveOneOut(users, small_config(epochs=2), Descriptions(dict(SHOP.attributes)), Descriptions())).train(
        no_progress
    )
    served, alone, popularity = ((scorer.ranks < 10).mean() for scorer in split.test("hybrid"))
    assert min(served, alone) > 3 * popularity
    recommender = split.model.recommender
    for mine, rows in zip(users.values(), recommender.recommend(split.requests[1]).top.rows):
        assert not {event.click.item for event in mine[:-1]} & set(recommender.index.table.names[rows])
