"""All of a learner, with how far it has read, saved at one instant. It is apart from what workers load."""

import shutil
from pathlib import Path

import msgspec
import torch
from msgspec import Struct

from liverecall.model.store import files
from liverecall.topics.clients import Offsets
from liverecall.trainer.clock import Clock
from liverecall.trainer.examples import TrainingSequence, examples_in
from liverecall.trainer.learner import Learner, TrainingConfig

_POPULARITY = ("counts", "totals", "evidence")


class Reading(Struct):
    bookmarks: dict[str, Offsets] = {}  # by topic
    skip_until: int = -1  # `train` took in the clicks up to this event time from files


class _Facts(Struct, rename={"sequences": "lessons", "window_began": "moment_began"}):
    reading: Reading
    records: dict[bytes, tuple[int, bytes]]
    profiles: dict[str, str]
    sequences: list[TrainingSequence]
    validation: list[TrainingSequence]
    share: float
    visits: list[int]
    awaited: dict[str, str]
    listed: set[str]
    events: int
    learned_until: int
    trained_until: int
    window_began: int
    clock: Clock
    counted_until: int
    origin: int


def save(store: Path, learner: Learner, reading: Reading) -> None:
    """Only between rounds: moments that have ended but are not yet learned are not saved."""
    assert not learner.windows
    optimiser, collector, popularity = learner.optimiser, learner.collector, learner.popularity
    optimiser.make_room()
    tensors = {f"popularity.{name}": torch.from_numpy(getattr(popularity, name)) for name in _POPULARITY}
    tensors |= {"item_squares": optimiser.item_squares.cpu(), "token_squares": optimiser.token_squares.cpu()}
    for number, state in optimiser.adam.state_dict()["state"].items():
        tensors |= {f"adam.{number}.{name}": tensor.cpu() for name, tensor in state.items()}
    facts = _Facts(
        reading,
        collector.histories.records,
        collector.profiles,
        collector.sequences,
        collector.validation,
        collector.share,
        collector.visits,
        learner.awaited,
        learner.listed,
        learner.events,
        learner.learned_until,
        learner.trained_until,
        learner.window_began,
        learner.clock,
        popularity.clock,
        popularity.origin,
    )
    contents = files.dump_network(learner.network.snapshot(), tensors) | {
        "facts.msgpack": msgspec.msgpack.encode(facts)
    }
    older = _checkpoints(store)
    folder = store / "checkpoints" / f"{int(older[-1].name) + 1 if older else 1:09}"
    files.write_folder(folder, contents, {"settings": learner.network.settings.model_dump()})
    for stale in older:
        shutil.rmtree(stale)


def load(store: Path, config: TrainingConfig) -> tuple[Learner, Reading] | None:
    """The tower is the checkpoint's, whatever the recipe says."""
    if not (folders := _checkpoints(store)):
        return None
    contents, manifest = files.read_folder(folders[-1])
    with files.reading(folders[-1]):
        network, tensors = files.load_network(contents, manifest.about["settings"])
        facts = msgspec.msgpack.decode(contents["facts.msgpack"], type=_Facts)
    learner = Learner(config, network)
    optimiser, collector, popularity = learner.optimiser, learner.collector, learner.popularity
    for name in _POPULARITY:
        setattr(popularity, name, tensors[f"popularity.{name}"].numpy().copy())
    optimiser.item_squares.copy_(tensors["item_squares"])
    optimiser.token_squares.copy_(tensors["token_squares"])
    adam = optimiser.adam.state_dict()
    for key, tensor in tensors.items():
        if key.startswith("adam."):
            _, number, name = key.split(".")
            adam["state"].setdefault(int(number), {})[name] = tensor
    optimiser.adam.load_state_dict(adam)
    collector.histories.records, collector.profiles = facts.records, facts.profiles
    collector.sequences, collector.validation = facts.sequences, facts.validation
    collector.size = examples_in(facts.sequences)
    collector.share, collector.visits = facts.share, facts.visits
    learner.awaited, learner.listed, learner.events = facts.awaited, facts.listed, facts.events
    learner.learned_until, learner.trained_until = facts.learned_until, facts.trained_until
    learner.window_began, learner.clock = facts.window_began, facts.clock
    popularity.clock, popularity.origin = facts.counted_until, facts.origin
    return learner, facts.reading


def _checkpoints(store: Path) -> list[Path]:
    return sorted((store / "checkpoints").glob("[0-9]*"))
