"""All that a trainer knows: the catalogue, popularity, histories, examples and the network in training."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import torch

from liverecall.events.event import Event
from liverecall.events.files.descriptions import Descriptions
from liverecall.events.history import HistoryPolicy
from liverecall.events.settings import HistorySettings
from liverecall.events.times import LAST_TIME
from liverecall.model.catalogue import Catalogue, from_file
from liverecall.model.features import FeatureExtractor
from liverecall.model.network import Network
from liverecall.model.search.counts import Doubles
from liverecall.model.settings import TowerSettings
from liverecall.model.version import Weights
from liverecall.model.vocabulary import TYPE, USER, Ints
from liverecall.settings import DAY
from liverecall.trainer.blend import BlendLearner
from liverecall.trainer.blend_examples import BlendExamples
from liverecall.trainer.clock import Clock
from liverecall.trainer.counting import CountedClick, Counter
from liverecall.trainer.examples import ExampleCollector
from liverecall.trainer.items import ItemRegistry
from liverecall.trainer.optimiser import SETTLED, Optimiser
from liverecall.trainer.settings import ScheduleSettings, TrainingSettings
from liverecall.trainer.state import State
from liverecall.trainer.window import TrainingWindow

_TRAFFIC_DRAWS = 16_384  # how finely a window remembers its traffic
_LARGEST_WINDOW = 1_000_000
_SAVED = ("events", "learned_until", "trained_until", "window_began")


@dataclass(frozen=True)
class TrainingConfig:
    """The settings that training follows."""

    history: HistorySettings = field(default_factory=HistorySettings)
    tower: TowerSettings = field(default_factory=TowerSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)
    schedule: ScheduleSettings = field(default_factory=ScheduleSettings)


class Learner:
    def __init__(
        self, config: TrainingConfig, network: Network | None = None, catalogue: Catalogue | None = None
    ) -> None:
        self.config = config
        torch.manual_seed(config.training.seed)
        self.random = np.random.default_rng(config.training.seed)
        self.network = network or Network.empty(config.tower)
        self.vocabularies = self.network.vocabularies
        self.items = ItemRegistry(self.vocabularies, catalogue or Catalogue(), config.training)
        self.optimiser = self._optimiser_for(self.network)
        self.clock, self.counter = Clock(), Counter(self.vocabularies.items)
        self.policy = HistoryPolicy(config.history)
        self.collector = ExampleCollector(self.policy, config.training)
        self.blend = BlendLearner(self.random)
        period = config.schedule.refresh_index_every
        self.blend_examples = BlendExamples(self.blend, self.policy, self.collector, self.items.catalogue, period)
        self.windows: deque[TrainingWindow] = deque()
        self.learned: list[TrainingWindow] | None = None  # where rounds leave their windows, if those are wanted again
        self.events = 0  # clicks taken in
        self.learned_until = -1  # clicks up to this time were learned by the weights that training began from
        self.trained_until = -1  # the time of the newest click, wild ones aside
        self.window_began = 0

    def take_over(self, weights: Weights) -> None:
        """Go on from published weights alone, which this learner's network is a copy of."""
        self.learned_until = self.trained_until = weights.info.trained_until
        self.events, self.blend.blend = weights.info.events, weights.blend or self.blend.blend
        self.counter.assume(np.exp(weights.log_popularity.astype(np.float64)), self.trained_until)
        self.clock.now = self.counter.now
        self.optimiser.item_squares += SETTLED
        self.optimiser.token_squares += SETTLED

    def preload(self, items: Descriptions, users: Descriptions) -> None:
        """Take attributes from files. Their items get rows when they are first clicked."""
        self.items.merge(from_file(items.updates(), items.read_at), admit=False)
        self.collector.profiles.update(users.attributes)

    def state_dict(self) -> State:
        return {name: getattr(self, name) for name in _SAVED}

    def load_state_dict(self, state: State) -> None:
        for name in _SAVED:
            setattr(self, name, state[name])

    def observe(self, events: Sequence[Event]) -> None:
        """Take in events. A window closes once it has enough examples and popularity has moved on."""
        schedule = self.config.schedule
        self.clock.observe(events)
        if self.clock.now < self.counter.now:
            self.counter.rewind(self.clock.now)
        ordered = sorted(events, key=lambda event: event.click.time)
        for _, period in groupby(ordered, lambda event: event.click.time // schedule.retrain_every):
            part = list(period)
            began, size = part[0].click.time, self.collector.size
            moved_on = began - self.window_began >= self.counter.half_life / 2
            if size >= _LARGEST_WINDOW or (size >= schedule.min_examples and moved_on and self._past_period(began)):
                self.close_window()
            if not self.collector.size:
                self.window_began = began
            now = min(self.clock.now, part[-1].click.time) or began
            self.blend_examples.observe(part)
            self.count(*self.collector.observe(part, now, self.learned_until))

    def count(self, events: list[Event], counted: list[CountedClick]) -> None:
        """Let new clicks grow the vocabularies, and some of them the counts."""
        vocabularies, capacity = self.vocabularies, self.config.training.max_tokens
        fresh = [event.click for event in events]
        self.events += len(fresh)
        self.items.observe(events)
        for kind, profile in dict.fromkeys((click.type, click.profile) for click in fresh):
            vocabularies.add_tokens(TYPE, kind, capacity)
            vocabularies.add_tokens(USER, profile, capacity)
        self.counter.add(counted, self.clock.now)
        horizon = self.clock.now + DAY if self.clock.now else LAST_TIME
        self.trained_until = max([self.trained_until, *(click.time for click in fresh if click.time <= horizon)])

    @property
    def examples(self) -> int:
        """How many wait to be learned."""
        return self.collector.size + sum(window.size for window in self.windows)

    def snapshot(self) -> Network:
        self.optimiser.make_room()
        return self.network.snapshot()

    def features(self, network: Network) -> FeatureExtractor:
        return FeatureExtractor(network.vocabularies, self.items.catalogue)

    def close_window(self) -> None:
        if not (sequences := self.collector.take()):
            return
        # A trickle of examples can span many half-lives. Under only the latest popularity, the tower would memorise
        # what was in demand for the earlier ones.
        vocabularies, training, span = self.vocabularies, self.config.training, self.counter.now - self.window_began
        shares = self.counter.shares(span if self.window_began and span > 2 * self.counter.half_life else 0)
        for profile in dict.fromkeys(entry.sequence.profile for entry in sequences):
            vocabularies.add_tokens(USER, profile, training.max_tokens)
        # Rare items are remembered by a sample, each standing for several.
        least = 1 / _TRAFFIC_DRAWS if len(shares) > _TRAFFIC_DRAWS / 2 else 1e-30
        drawn = np.flatnonzero(self.random.random(len(shares)) * least < shares)
        traffic = dict(zip((vocabularies.items.names[row] for row in drawn.tolist()), shares[drawn].clip(least)))
        for entry in sequences:
            for click in entry.sequence.session[entry.first :]:
                if click.item not in traffic:
                    traffic[click.item] = shares[vocabularies.items.rows.get(click.item, 0)] or 1 / _TRAFFIC_DRAWS
        self.windows.append(
            TrainingWindow(
                self.features(self.network),
                sequences,
                list(traffic),
                np.array(list(traffic.values())),
                training.negatives_power,
            )
        )
        surplus = self.examples - training.budget
        while len(self.windows) > 1 and surplus > 0:
            surplus -= self.windows.popleft().size

    def train_epoch(
        self, windows: Iterable[TrainingWindow], lr_scale: Callable[[int], float], dropout: float = 0.0
    ) -> None:
        """One pass, at these shares of the rates and of the dropout. `lr_scale` is told each batch's size."""
        training = self.config.training
        options = (training.batch_size, training.negatives, training.next_items, self.policy)
        self.optimiser.make_room()
        for module in self.network.tower.train().modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = dropout * self.network.settings.dropout
        for window in windows:
            for batch in window.batches(*options, self.random):
                self.optimiser.step(batch, lr_scale(len(batch.targets)))
        self.network.tower.eval()

    def fit_blend(self, anew: bool = False) -> None:
        self.blend_examples.flush()
        self.blend.fit(anew)

    def revert(self, known: Network) -> None:
        """Go back to these weights, under the present vocabularies."""
        network = self.network
        self.optimiser.make_room()
        rows = known.vocabularies.items.find(self.vocabularies.items.names)
        tokens = known.vocabularies.tokens.find(self.vocabularies.tokens.names)
        network.item_table, network.token_table = known.item_table[rows], known.token_table[tokens]
        network.tower.load_state_dict(known.tower.state_dict())
        squares = self.optimiser.item_squares, self.optimiser.token_squares
        self.optimiser = self._optimiser_for(network)
        self.optimiser.item_squares, self.optimiser.token_squares = (part.nan_to_num(0, 0) for part in squares)

    def retire(self) -> None:
        """Free the rows of items long unclicked, and near a capacity those of the least used."""
        vocabularies, training = self.vocabularies, self.config.training
        self.optimiser.make_room()
        demand = self.counter.lasting()
        demand[self.items.offered()] += 1
        demand[vocabularies.items.vacant] = np.inf
        rows = _least(demand, len(vocabularies.items.rows), training.max_items, idle=0.01)
        self.items.retire(rows)
        self.counter.retire(rows)
        self.network.item_table[rows] = self.optimiser.item_squares[rows] = 0

        uses = self.optimiser.token_squares.cpu().numpy().astype(np.float64)
        uses += np.bincount(vocabularies.item_tokens.ravel(), minlength=len(uses))
        uses[vocabularies.tokens.vacant] = np.inf
        tokens = _least(uses, len(vocabularies.tokens.rows), training.max_tokens, idle=0)
        vocabularies.tokens.retire(tokens.tolist())
        self.network.token_table[tokens] = self.optimiser.token_squares[tokens] = 0
        for row in np.flatnonzero(np.isin(vocabularies.item_tokens, tokens).any(axis=1)).tolist():
            vocabularies.set_attributes(row, vocabularies.attributes[row])
        for features in (
            window.features for window in (*self.windows, *(self.learned or ())) if len(rows) or len(tokens)
        ):
            for table, gone in ((features.rows, rows), (features.tokens, tokens), (features.profiles, tokens)):
                table[np.isin(table, gone)] = 0

    def _past_period(self, time: int) -> bool:
        period = self.config.schedule.retrain_every
        return time // period > self.window_began // period

    def _optimiser_for(self, network: Network) -> Optimiser:
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        network.item_table, network.token_table = (network.item_table.to(device), network.token_table.to(device))
        network.tower.to(device)
        return Optimiser(network, self.config.training)


def _least(demand: Doubles, held: int, capacity: int, idle: float) -> Ints:
    """The rows to retire: the idle ones, and past nine tenths of capacity enough to get down to eight."""
    surplus = held - capacity * 8 // 10 if held > capacity * 0.9 else 0
    retiring = max(surplus, int((demand < idle).sum()))
    return np.argsort(demand, kind="stable")[:retiring] if retiring else np.zeros(0, np.int64)
