"""Small builders that many tests share."""

import subprocess
import sys
from dataclasses import replace
from itertools import count

import msgspec
import torch

from liverecall.cli.shop import Shop
from liverecall.engine.engine import Engine
from liverecall.engine.settings import EngineSettings
from liverecall.events.event import Click, Event
from liverecall.events.files.descriptions import Descriptions
from liverecall.events.history_store import MemoryHistoryStore
from liverecall.events.settings import HistorySettings
from liverecall.events.wire import Recall
from liverecall.model.catalogue import Catalogue, from_file
from liverecall.model.features import FeatureExtractor
from liverecall.model.settings import ListSettings, TowerSettings
from liverecall.trainer import checkpoint
from liverecall.trainer.fit import fit, no_progress, read
from liverecall.trainer.from_log import learn_log
from liverecall.trainer.learner import Learner, TrainingConfig
from liverecall.trainer.settings import TrainingSettings
from liverecall.trainer.versions import build_version, build_weights, start_over

NOW = 1_700_000_000_000
TOWER_ALONE = ListSettings(blend=False)
_STATEMENT_TIMES = count(2 * NOW)
SHOP = Shop()
ITEMS = list(SHOP.attributes)


def click(user, item, seconds=0, **fields):
    return Event(user, Click(NOW + int(seconds * 1000), item, **fields))


def shoppers(users, seed=1, days=2):
    return Shop(seed).events(users, NOW, days)


def small_config(tower="hybrid", history=None, shape=None, **training):
    return TrainingConfig(
        history or HistorySettings(),
        TowerSettings(tower=tower, **{"width": 32, "span": 12, **(shape or {})}),
        TrainingSettings(**{"epochs": 1, "held_out": 0.1, **training}),
    )


def learner_of(events, how=None):
    learner = Learner(how or small_config())
    learner.preload(Descriptions(dict(SHOP.attributes)), Descriptions())
    read(learner, events, len(events), no_progress)
    fit(learner)
    return learner


def version_of(learner, weights=None):
    """Whole, whatever earlier versions have taken. Without `weights`, it is the tower alone."""
    start_over(learner)
    return build_version(learner, weights or replace(build_weights(learner), blend=None), "test")


def blended(events, how=None, **options):
    """A version as `train` makes it."""
    learner = Learner(how or small_config())
    return version_of(learner, learn_log(learner, [events], len(events), no_progress, **options))


def says(**updates):
    """The owner's statements, each later than all before it."""
    return from_file(updates.items(), next(_STATEMENT_TIMES))


def resumed(store, config=None):
    return checkpoint.load(store, config or small_config(), Catalogue(store.read_catalogue()[0]))


class LocalEngine:
    """An engine with its records."""

    def __init__(self, version, history=None, lists=None, publish="every", cache_mb=16):
        settings = EngineSettings(publish=publish, cache_mb=cache_mb)
        self.engine = Engine(history or HistorySettings(), settings, lists or ListSettings())
        self.histories, self.profiles, self.model = MemoryHistoryStore(), {}, self.engine.model
        self.model.load(version)

    @property
    def encoder(self):
        return self.model.recommender.encoder

    def process(self, events):
        result = self.engine.process(
            events, self.histories.read, lambda users: [self.profiles.get(u, "") for u in users]
        )
        self.histories.write(result.writes, 0)
        return result

    def items(self, *events):
        return self.process(list(events)).recalls[-1].item_ids


@torch.no_grad()
def recompute(network, sequence, catalogue=None):
    """The eager tower over a whole sequence: the interests after each click [T, K, d]."""
    step = network.whole_session(
        FeatureExtractor(network.vocabularies, catalogue or Catalogue()).extract([sequence])[0]
    )
    return network.tower.advance(step).interests.numpy()


def lists_in(deployment):
    newest = deployment.newest(deployment.kafka.recalls_topic)
    return {key.decode(): msgspec.json.decode(value, type=Recall) for key, value in newest.items()}


def write_log(path, events):
    rows = (f"{event.user},{event.click.item},{event.click.time}\n" for event in events)
    path.write_text("user_id,item_id,timestamp\n" + "".join(rows))
    return path


def command(*arguments, **options):
    """Run the installed command as a user would."""
    line = [sys.executable, "-m", "liverecall", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=280, **options)


def succeeds(*arguments, **options):
    result = command(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout
