"""What replay scores. The definition is fixed, whatever the settings, so that any two runs can be compared."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from sys import intern
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from liverecall.events.attributes import Attributes
from liverecall.events.event import FORGET, Click, Event
from liverecall.events.history import History, HistoryPolicy, Transition
from liverecall.events.settings import HistorySettings
from liverecall.model.catalogue import Catalogue, CatalogueChanges, ClickFacts, from_file
from liverecall.model.vocabulary import Ints, Vocabulary
from liverecall.replay.data import EvaluationData

# 10 minutes and 7 days, with no limit on a history's length.
_FIXED = HistoryPolicy(HistorySettings().model_copy(update={"session_max": 1 << 30, "history_max": 1 << 30}))
WINDOW = _FIXED.window
_WARM_UP = 3_000_000  # clicks before the test that the baselines are given


class _User(Struct, gc=False):
    history: History
    number: int = -1  # of their last click


@dataclass
class Clicks:
    """The log's events from some time before the test to its end, as columns."""

    items: Vocabulary
    catalogue: Catalogue  # with what each item's first click carried
    test_start: int  # the first event of the test window
    item: Ints  # 0 for an event that is no click, or is a resend
    time: Ints
    previous: Ints  # the same user's previous click; negative for none
    kind: Ints
    user: Ints  # a hash
    position: Ints  # in the visit, from 1
    returning: Ints  # 1 if the user made another visit in the 7 days before
    age: Ints  # milliseconds since the item's first click

    @property
    def attributes(self) -> list[Attributes]:
        return [item.attributes for item in self.catalogue.find(self.items.names)]

    def scored(self, targets: Ints, repeats: bool) -> NDArray[np.bool_]:
        """Which of these next clicks count: pairs, and repeats where lists may hold them."""
        kinds = np.where(targets >= 0, self.kind[targets], Transition.NONE)
        scored: NDArray[np.bool_] = (kinds == Transition.PAIR) | (kinds == Transition.REPEAT) & repeats
        return scored

    def targets(self, start: int, end: int) -> Ints:
        """For each event in this range, the user's next click if that is in the range too, or else -1."""
        following = start + np.flatnonzero(self.previous[start:end] >= start)
        targets = np.full(end - start, -1)
        targets[self.previous[following] - start] = following
        return targets


def read_clicks(data: EvaluationData, policy: HistoryPolicy) -> Clicks:
    surplus = data.log.count_between(0, data.test_from) - _WARM_UP
    since = 0 if surplus <= 0 else min(data.log.time_at(surplus), data.test_from - 2 * WINDOW)
    before = data.log.count_between(since, data.test_from)
    skipped = max(before - _WARM_UP, 0)
    items, born, catalogue = Vocabulary(), [0], Catalogue(from_file(data.items.updates(), data.items.read_at))
    users: dict[str, _User] = {}  # by last click
    table, number = array("q"), -skipped
    for batch in data.log.batches(since, data.test_until):
        for event in batch:
            click, row = event.click, 0
            facts = _follow(users, event, number) if policy.counts(click.type) else None
            if click.type == FORGET:
                users.pop(event.user, None)
            if facts and (row := items.add(click.item, 1 << 31)) == len(born):
                born.append(click.time)
                catalogue.merge(CatalogueChanges(clicked={click.item: ClickFacts(click.attributes)}))
            if number >= 0:
                table.extend((row, click.time, *(facts or (-1, Transition.NONE, 0, 0, 0)), click.time - born[row]))
            number += 1
        for name in list(_idle(users, batch[-1].click.time - WINDOW)):
            del users[name]
    columns: NDArray[Any] = np.frombuffer(table, np.int64).reshape(-1, 8).T.copy()
    return Clicks(items, catalogue, before - skipped, *columns)


def _follow(users: dict[str, _User], event: Event, number: int) -> tuple[int, Transition, int, int, int] | None:
    """Previous click, transition, user hash, position and whether the user is returning. None for a resend."""
    click, user = event.click, users.get(event.user)
    if user is None or click.time - user.history.clicks[-1].time > WINDOW:
        user = _User(History.decode(None))
    # Without its attributes, and with one copy of each id, a week of clicks fits in memory.
    slim = Event("", Click(click.time, intern(click.item), intern(click.session), type=click.type, id=click.id))
    if _FIXED.is_resend(history := user.history, slim):
        return None
    _FIXED.insert(history, slim.click)
    previous, user.number = user.number, number
    users.pop(event.user, None)
    users[event.user] = user
    position = len(history.clicks) - history.start
    return previous, _FIXED.transition(history), xxh32_intdigest(event.user.encode()), position, history.start > 0


def _idle(users: dict[str, _User], before: int) -> Iterable[str]:
    for name, user in users.items():
        if user.history.clicks[-1].time >= before:
            return
        yield name
