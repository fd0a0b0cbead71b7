"""All use of TorchScript, which torch 2.16 removed. Stored models do not depend on it."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from liverecall.model import inputs
from liverecall.model.inputs import Tables
from liverecall.model.network import Network
from liverecall.model.towers.base import Past, Step, Stepped, Tower


class _Served(nn.Module):
    """Names the methods to compile, so that no tower has to."""

    def __init__(self, tower: Tower) -> None:
        super().__init__()
        self.tower = tower

    @torch.jit.export
    def begin(self, past: Past) -> Tensor:
        return self.tower.begin(past)

    @torch.jit.export
    def advance(self, step: Step) -> tuple[Tensor, Tensor, Tensor]:
        # For a named tuple, torch would define a new Python class on every call.
        interests, carry, memory = self.tower.advance(step)
        return interests, carry, memory


class _Exported(nn.Module):
    """A tower with its embeddings: whole histories in, interests out. docs/models.md describes the inputs."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.tower, self.long_term = network.tower, network.settings.long_term
        self.item_table, self.token_table, self.token_fields = network.tables
        self.item_tokens = torch.from_numpy(network.vocabularies.item_tokens).long()

    def forward(self, long: Tensor, session: Tensor, profile: Tensor, resumed: bool = False) -> Tensor:
        """Item rows [L] newest first and [T] oldest first, and token rows [any] -> [K, d]."""
        rows = torch.cat([session.new_zeros(1), long, session])
        tables = Tables(self.item_table, self.token_table, self.token_fields)
        embedded = inputs.embed(tables, rows, self.item_tokens[rows], profile[None])
        vectors, user = inputs.item_vectors(embedded.parts.sum(1), self.tower.normalised), embedded.profile_parts.sum(1)
        clicks = torch.arange(1, long.size(0) + 2)[None] % (long.size(0) + 1)  # the last is padding
        past = inputs.past(embedded, vectors, clicks, user, torch.tensor([float(resumed)]), self.long_term)
        items = vectors[None, long.size(0) + 1 :]
        wanted = torch.arange(session.size(0))[None] == session.size(0) - 1
        carry, size = self.tower.begin(past), self.tower.memory_size
        return self.tower.advance(inputs.first_step(items, user[None].expand_as(items), carry, size, wanted)).interests[
            0
        ]


@contextmanager
def _no_deprecation_warning() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit")
        yield


def _numbers_as_tensors(graph: Any) -> None:
    """Arithmetic with a plain number makes a tensor of it on every call, which takes longer than the arithmetic."""
    for kind in ("add", "sub", "mul", "div"):
        for node in graph.findAllNodes(f"aten::{kind}"):
            tensor, number = list(node.inputs())[:2]
            if isinstance(tensor.type(), torch.TensorType) and isinstance(value := number.toIValue(), float):
                with graph.insert_point_guard(node):
                    node.replaceInput(1, graph.insertConstant(torch.tensor(value)))


class Scripted:
    """A compiled copy of a tower. All but its weights are frozen, so that others can be loaded without compiling."""

    def __init__(self, tower: Tower) -> None:
        served = _Served(copy.deepcopy(tower)).eval().requires_grad_(False)
        self._weights = served.tower.state_dict()
        kept = ["begin", "advance", *served.state_dict()]
        with _no_deprecation_warning():
            frozen = torch.jit.freeze(torch.jit.script(served), kept, optimize_numerics=False)
        for method in (frozen.begin, frozen.advance):
            _numbers_as_tensors(method.graph)
        self.begin: Callable[[Past], Tensor] = frozen.begin
        self._advance: Callable[[Step], tuple[Tensor, Tensor, Tensor]] = frozen.advance

    def advance(self, step: Step) -> Stepped:
        return Stepped(*self._advance(step))

    def load(self, tower: Tower) -> None:
        for name, weight in tower.state_dict().items():
            self._weights[name].copy_(weight)


@contextmanager
def serving() -> Iterator[None]:
    """Run scripted code as compiled. The optimising executor would stall to specialise on each new shape."""
    with torch.inference_mode(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
        yield


def export(network: Network, path: Path) -> None:
    with _no_deprecation_warning():
        torch.jit.script(_Exported(network).eval()).save(str(path))
