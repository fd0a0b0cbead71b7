"""The present in event time, told so that no single client can move it."""

from collections.abc import Sequence
from statistics import median_high

from msgspec import Struct, structs
from xxhash import xxh3_64_intdigest

from liverecall.events.event import Event
from liverecall.events.wire import MAX_AHEAD
from liverecall.settings import MINUTE
from liverecall.trainer.state import State

_RECENT_USERS, _LEAST_USERS = 41, 5
_REWIND_AFTER = 500  # events in a row that are well behind


class Clock(Struct):
    """The median of the newest times of the users who were active last."""

    now: int = 0  # 0 until enough users have clicked
    latest_times: dict[int, int] = {}  # by a hash of the user, the newest last
    behind: int = 0

    def state_dict(self) -> State:
        return structs.asdict(self)

    def load_state_dict(self, state: State) -> None:
        self.now, self.latest_times, self.behind = state["now"], state["latest_times"], state["behind"]

    def observe(self, events: Sequence[Event]) -> None:
        """`events` come in the order of arrival. Only lasting evidence turns the clock back, and never far."""
        recent: dict[int, int] = {}
        for event in reversed(events):
            recent.setdefault(xxh3_64_intdigest(event.user.encode()), event.click.time)
            if len(recent) == _RECENT_USERS:
                break
        earlier = [entry for entry in self.latest_times.items() if entry[0] not in recent]
        self.latest_times = dict([*earlier, *reversed(recent.items())][-_RECENT_USERS:])
        if len(self.latest_times) >= _LEAST_USERS:
            median = median_high(self.latest_times.values())
            self.behind = self.behind + len(events) if 10 * MINUTE < self.now - median <= MAX_AHEAD else 0
            if median > self.now or self.behind >= _REWIND_AFTER:
                self.now, self.behind = median, 0
