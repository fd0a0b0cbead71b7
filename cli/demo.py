"""The demo: train, serve, and follow one shopper through a visit."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from liverecall.cli import terminal
from liverecall.cli.broker import KAFKA, Broker
from liverecall.cli.demo_backends import Backend, KafkaBackend, LocalBackend
from liverecall.cli.shop import Shop
from liverecall.errors import BrokerError, InputFileError
from liverecall.events.attributes import Attributes, pack, unpack
from liverecall.events.event import Click, Event
from liverecall.events.files.descriptions import Descriptions
from liverecall.events.files.log import Log
from liverecall.events.history import HistoryPolicy
from liverecall.events.settings import HistorySettings
from liverecall.events.times import now_ms
from liverecall.events.wire import Recall
from liverecall.model.store.model_store import ModelStore
from liverecall.settings import SECOND
from liverecall.trainer.learner import TrainingConfig
from liverecall.trainer.settings import TrainingSettings
from liverecall.trainer.train import train

_SHOPPER, _NEW_ITEM = "demo-shopper", "Juniper cold brew jar"
_MOST_EVENTS = 200_000  # of a log, so that the demo stays short
_SHOWN = 5


@dataclass
class Scenario:
    about: str
    past: list[Event]  # to train on
    items: Descriptions
    users: Descriptions
    visit: list[str]  # the items that the shopper clicks
    new_item: tuple[str, Attributes]


def shop_scenario(shop: Shop) -> Scenario:
    past = shop.events(2500, until=now_ms() - 60 * SECOND)
    visit = [*shop.items_by["running", "Cedar"][:3], *shop.items_by["coffee", "Cedar"][:3]]
    about = f"A generated shop: {len(shop.attributes)} items and {len(past):,} clicks, none of them real."
    new_item = (_NEW_ITEM, pack({"category": "coffee", "brand": "Juniper"}))
    return Scenario(about, past, Descriptions(shop.attributes), Descriptions(), visit, new_item)


def scenario_of(log: Log, items: Descriptions, users: Descriptions) -> Scenario:
    """The shopper retraces the last clicks of the two users who were active most recently."""
    since, counts = log.time_at(max(log.count - _MOST_EVENTS, 0)), HistoryPolicy(HistorySettings()).counts
    past = [
        event for event in chain.from_iterable(log.batches(since, log.traffic_ends() + 1)) if counts(event.click.type)
    ]
    if not past:
        raise InputFileError("the log has no clicks")
    trails: dict[str, list[Click]] = {}
    for event in reversed(past[-5000:]):
        trails.setdefault(event.user, []).insert(0, event.click)
    clicks = [click for trail in sorted(trails.values(), key=lambda trail: len(trail) < 3)[:2] for click in trail[-3:]]
    new_item = ("a-new-item", items.attributes.get(clicks[-1].item) or clicks[-1].attributes)
    about = f"Your log's newest {len(past):,} clicks."
    return Scenario(about, past, items, users, [click.item for click in clicks], new_item)


def run(scenario: Scenario) -> None:
    say = terminal.out.print
    say(scenario.about, style="bold")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="liverecall-demo-")))
        broker = None
        try:
            with terminal.err.status(f"Starting Apache Kafka {KAFKA} (the first time, Maven fetches it)"):
                broker = stack.enter_context(Broker(folder / "kafka"))
            say(f"Apache Kafka {KAFKA} is listening on {broker.address}.")
        except BrokerError as error:
            say(f"{error}. Running the same engine in this process instead.", soft_wrap=True)
        config = TrainingConfig(training=TrainingSettings(epochs=4, budget=250_000))
        with terminal.progress() as progress:
            store = ModelStore(folder / "models")
            weights = train(
                store, config, [scenario.past], len(scenario.past), scenario.items, scenario.users, progress
            )
        vocabularies = weights.network.vocabularies
        labels = {
            item: _label(attributes) for item, attributes in zip(vocabularies.items.names, vocabularies.attributes)
        }
        labels[scenario.new_item[0]] = _label(scenario.new_item[1])
        backend: Backend = (
            KafkaBackend(stack, broker, folder) if broker else LocalBackend(folder, scenario.users.attributes)
        )
        clock = scenario.past[-1].click.time + SECOND
        with terminal.err.status("Starting a worker and a trainer"):
            backend.click([Event("first-visitor", Click(clock, scenario.visit[0]))])
        _follow(backend, scenario, labels, clock)
    say("\nDone; everything is stopped. Next: liverecall replay YOUR_LOG --out report", style="bold")


def _follow(backend: Backend, scenario: Scenario, labels: dict[str, str], clock: int) -> None:
    say, (new_item, attributes) = terminal.out.print, scenario.new_item
    for item in scenario.visit:
        clock += 10 * SECOND
        began = time.perf_counter()
        recall = backend.click([Event(_SHOPPER, Click(clock, item))])
        took = (time.perf_counter() - began) * 1000
        say(terminal.printable(f"\nThe shopper clicks {_named(item, labels)}. {took:.0f} ms later:"), style="bold")
        _show(recall, labels)
        time.sleep(1.2 * terminal.out.is_terminal)

    say(terminal.printable(f"\nOthers start clicking a new item, {_named(new_item, labels)}."), style="bold")
    for wave in range(60):
        clock += SECOND
        visit = (Click(clock, scenario.visit[-1]), Click(clock, new_item, attributes=attributes))
        crowd = [Event(f"visitor-{wave}-{n}", click) for n in range(25) for click in visit]
        recall = backend.click([*crowd, Event(_SHOPPER, Click(clock, scenario.visit[-1]))])
        if new_item in recall.item_ids[:_SHOWN]:
            break
        time.sleep(0.5)
    if new_item in recall.item_ids:
        say(f"The trainer has published it, and it is number {recall.item_ids.index(new_item) + 1} for the shopper:")
    else:
        say("It has not reached this shopper's list:")
    _show(recall, labels)


def _show(recall: Recall, labels: dict[str, str]) -> None:
    found = list(zip(recall.item_ids, recall.scores, recall.interests))
    rows = [(n, item, labels.get(item, ""), f"{score:.2f}", k) for n, (item, score, k) in enumerate(found[:_SHOWN], 1)]
    terminal.out.print(terminal.table(None, ("", f"list from {recall.model_version}", "", "score", "interest"), rows))
    for interest in sorted(set(recall.interests) - {-1}):
        kinds = Counter(labels.get(item) or "items" for item, _, k in found if k == interest)
        finds = ", ".join(f"{count} {label}" for label, count in kinds.most_common(3))
        terminal.out.print(terminal.printable(f"  interest {interest} finds {finds}"), style="dim")


def _label(attributes: Attributes) -> str:
    """An item's category, or else its first attribute."""
    named = unpack(attributes)
    return next((named[name][0] for name in sorted(named, key=lambda name: "cat" not in name)), "")


def _named(item: str, labels: dict[str, str]) -> str:
    return f"{item} ({labels[item]})" if labels.get(item) else item
