"""All of a learner, with how far it has read, saved at one instant. It is apart from what workers load."""

import shutil
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np
import torch
from msgspec import Struct

from liverecall.model.catalogue import Catalogue
from liverecall.model.store import files, serialisation
from liverecall.model.store.model_store import ModelStore
from liverecall.topics.reader import Offsets
from liverecall.trainer.counting import state_of_format_1
from liverecall.trainer.learner import Learner, TrainingConfig
from liverecall.trainer.state import State
from liverecall.trainer.versions import store_catalogue


class ReadPosition(Struct):
    offsets: dict[str, Offsets] = {}  # by topic
    skip_until: int = -1  # `train` took in the clicks up to this event time from files


class _Part(Protocol):
    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


def save(store: ModelStore, learner: Learner, position: ReadPosition) -> None:
    """Only between rounds: windows that have closed but are not yet learned are not saved."""
    assert not learner.windows
    store_catalogue(store, learner, learner.items.take_changes())  # its clicks are not read again
    state = {f"{name}.{key}": held for name, part in _parts(learner).items() for key, held in part.state_dict().items()}
    tensors = {key: torch.from_numpy(held) for key, held in state.items() if isinstance(held, np.ndarray)}
    plain = {key: held for key, held in state.items() if key not in tensors} | {"position": position}
    contents = serialisation.dump_network(learner.network.snapshot(), tensors)
    older = _checkpoints(store)
    folder = store.folder / "checkpoints" / f"{int(older[-1].name) + 1 if older else 1:09}"
    about = {"settings": learner.network.settings.model_dump()}
    files.write_folder(folder, contents | {"state.msgpack": msgspec.msgpack.encode(plain)}, about)
    for stale in older:
        shutil.rmtree(stale)


def load(store: ModelStore, config: TrainingConfig, catalogue: Catalogue) -> tuple[Learner, ReadPosition] | None:
    """The tower is the checkpoint's, whatever the config says."""
    if not (folders := _checkpoints(store)):
        return None
    contents, manifest = files.read_folder(folders[-1])
    with files.reading(folders[-1]):
        network, tensors = serialisation.load_network(contents, manifest.about["settings"])
        state: State = {key: tensor.numpy().copy() for key, tensor in tensors.items() if not key.endswith("_table")}
        if manifest.format == 1:
            state = _from_format_1(
                state, msgspec.msgpack.decode(contents["facts.msgpack"]), len(network.vocabularies.items)
            )
        else:
            state |= msgspec.msgpack.decode(contents["state.msgpack"])
        learner = Learner(config, network, catalogue)
        for name, part in _parts(learner).items():
            prefix = f"{name}."
            part.load_state_dict(
                {key.removeprefix(prefix): held for key, held in state.items() if key.startswith(prefix)}
            )
        return learner, msgspec.convert(state["position"], ReadPosition)


def _parts(learner: Learner) -> dict[str, _Part]:
    return {"learner": learner} | {
        name: getattr(learner, name) for name in ("optimiser", "collector", "counter", "blend", "clock")
    }


def _from_format_1(arrays: State, facts: dict[str, Any], items: int) -> State:
    clicks, totals, evidence = (arrays[f"popularity.{name}"] for name in ("counts", "totals", "evidence"))
    counter = state_of_format_1(items, clicks, totals, evidence, facts["counted_until"], facts["origin"])
    state = {f"optimiser.{key}": array for key, array in arrays.items()}
    clock, reading = facts["clock"], facts["reading"]
    return state | {
        **{f"learner.{key}": facts[key] for key in ("events", "learned_until", "trained_until")},
        **{f"collector.{key}": facts[key] for key in ("records", "profiles", "validation", "share", "visits")},
        "learner.window_began": facts["moment_began"],
        "collector.sequences": facts["lessons"],
        **{f"counter.{key}": held for key, held in counter.items()},
        "clock.now": clock["now"],
        "clock.latest_times": clock["votes"],
        "clock.behind": clock["behind"],
        "position": {"offsets": reading["bookmarks"], "skip_until": reading["skip_until"]},
    }


def _checkpoints(store: ModelStore) -> list[Path]:
    return sorted((store.folder / "checkpoints").glob("[0-9]*"))
