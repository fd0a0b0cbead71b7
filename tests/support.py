"""Small builders that many tests share."""

import subprocess
import sys

import msgspec
import torch

from liverecall.cli.shop import Shop
from liverecall.engine.engine import Engine, LoadedModel
from liverecall.engine.settings import EngineSettings
from liverecall.events.event import Click, Event
from liverecall.events.files.descriptions import Descriptions
from liverecall.events.history_store import MemoryHistoryStore
from liverecall.events.settings import HistorySettings
from liverecall.events.wire import Recall
from liverecall.model.features import FeatureExtractor
from liverecall.model.item_filter import ItemFilter
from liverecall.model.search.index import Index
from liverecall.model.settings import ListSettings, TowerSettings
from liverecall.model.version import Version
from liverecall.trainer.fit import fit, no_progress, read
from liverecall.trainer.learner import Learner, TrainingConfig
from liverecall.trainer.settings import TrainingSettings
from liverecall.trainer.validation import validate
from liverecall.trainer.versions import make_refresh, make_weights

NOW = 1_700_000_000_000
SHOP = Shop()
ITEMS = list(SHOP.attributes)


def click(user, item, seconds=0, **fields):
    return Event(user, Click(NOW + int(seconds * 1000), item, **fields))


def shoppers(count, seed=1, days=2):
    return Shop(seed).events(count, NOW, days)


def small_config(tower="hybrid", history=None, shape=None, **training):
    return TrainingConfig(
        history or HistorySettings(),
        TowerSettings(tower=tower, **{"width": 32, "span": 12, **(shape or {})}),
        TrainingSettings(**{"epochs": 1, "held_out": 0.1, **training}),
    )


def learner_of(events, how=None):
    learner = Learner(how or small_config())
    learner.preload(Descriptions(dict(SHOP.attributes)), Descriptions())
    read(learner, [events], len(events), no_progress)
    fit(learner)
    return learner


def version_of(learner):
    learner.optimiser.make_room()
    network = learner.network.snapshot()
    learner.changed.clear()
    return Version("test", make_weights(learner, network, validate(learner, network)), make_refresh(learner))


class LocalEngine:
    """An engine with its records."""

    def __init__(self, version, history=None, lists=None, publish="every", cache_mb=16):
        lists = lists or ListSettings()
        self.engine = Engine(
            history or HistorySettings(), EngineSettings(publish=publish, cache_mb=cache_mb), lists.top_n
        )
        self.histories, self.item_filter, self.profiles = MemoryHistoryStore(), ItemFilter(lists), {}
        self.serve(version)

    def serve(self, version):
        self.engine.switch(LoadedModel(version.name, Index(version.weights, version.refresh, self.item_filter)))

    def process(self, events):
        result = self.engine.process(
            events, self.histories.read, lambda users: [self.profiles.get(u, "") for u in users]
        )
        self.histories.write(result.writes, 0)
        return result

    def items(self, *events):
        return self.process(list(events)).recalls[-1].item_ids


@torch.no_grad()
def recompute(network, sequence):
    """The eager tower over a whole stretch: the interests after each click [T, K, d]."""
    step = network.whole_session(FeatureExtractor(network.vocabularies).extract([sequence])[0])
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
