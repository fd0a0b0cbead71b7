"""One training step: Adam for the tower, and Adagrad for only those embedding rows that a batch touches."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from liverecall.model.network import Network
from liverecall.trainer import loss
from liverecall.trainer.settings import TrainingSettings
from liverecall.trainer.state import State
from liverecall.trainer.window import TrainingBatch

_PRIOR = 15.0  # as if each row had met this much gradient already, so that one click moves it only a little
_FORGETTING = 0.998  # per step that touches a row, so that old rows never freeze
SETTLED = 100.0  # the gradient assumed of a trained row whose true figure was not kept
_NOISE = 0.01  # rows that all start at zero would learn alike


class Optimiser:
    def __init__(self, network: Network, settings: TrainingSettings) -> None:
        self.network, self._settings = network, settings
        self._parameters = [parameter for parameter in network.tower.parameters() if parameter.requires_grad]
        self.adam = torch.optim.AdamW(self._parameters, betas=(0.9, 0.98), weight_decay=0.1, fused=True)
        self.item_squares = network.item_table.new_zeros(len(network.item_table))
        self.token_squares = network.item_table.new_zeros(len(network.token_table))

    def make_room(self) -> None:
        """Give new catalogue entries their rows, as zeros."""
        network, vocabularies = self.network, self.network.vocabularies
        if (missing := len(vocabularies.items) - len(network.item_table)) > 0:
            network.item_table = pad(network.item_table, [0, 0, 0, missing])
            self.item_squares = pad(self.item_squares, [0, missing])
        if (missing := len(vocabularies.tokens) - len(network.token_table)) > 0:
            network.token_table = pad(network.token_table, [0, 0, 0, missing])
            self.token_squares = pad(self.token_squares, [0, missing])

    def state_dict(self) -> State:
        self.make_room()
        tensors = {"item_squares": self.item_squares, "token_squares": self.token_squares}
        for number, moments in self.adam.state_dict()["state"].items():
            tensors |= {f"adam.{number}.{name}": tensor for name, tensor in moments.items()}
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

    def load_state_dict(self, state: State) -> None:
        self.item_squares, self.token_squares = (
            self.network.tensor(state[f"{kind}_squares"]) for kind in ("item", "token")
        )
        adam = self.adam.state_dict()
        for key, array in state.items():
            if key.startswith("adam."):
                _, number, name = key.split(".")
                adam["state"].setdefault(int(number), {})[name] = torch.from_numpy(array)
        self.adam.load_state_dict(adam)

    def step(self, batch: TrainingBatch, lr_scale: float) -> None:
        """Learn from a batch at `lr_scale` times the rates."""
        network = self.network
        embedded = network.embed(batch.features, batch.clicks, batch.profiles)
        parts, profile_parts = embedded.parts.requires_grad_(), embedded.profile_parts.requires_grad_()
        interests, items = loss.forward(network, embedded, batch)
        total, *gradients = loss.gradients(network, batch, interests, items)
        if not math.isfinite(total):
            return
        self.adam.zero_grad()
        torch.autograd.backward([interests, items], gradients)
        self.adam.param_groups[0]["lr"] = self._settings.learning_rate * lr_scale
        self.adam.step()

        assert parts.grad is not None
        for_profiles = torch.zeros_like(profile_parts) if profile_parts.grad is None else profile_parts.grad
        rate = self._settings.embedding_rate * lr_scale**0.5  # new items have to be learned at any rate
        _adagrad(network.item_table, self.item_squares, embedded.names[:, 0], parts.grad[:, 0], rate)
        tokens = torch.cat([embedded.names[:, 1:].flatten(), embedded.profile_names.flatten()])
        for_tokens = torch.cat([parts.grad[:, 1:].flatten(0, 1), for_profiles.flatten(0, 1)])
        _adagrad(network.token_table, self.token_squares, tokens, for_tokens, rate)


@torch.no_grad()
def _adagrad(table: Tensor, squares: Tensor, rows: Tensor, gradient: Tensor, rate: float) -> None:
    rows, places = rows.unique(return_inverse=True)
    gradient = gradient.new_zeros(len(rows), gradient.size(1)).index_add_(0, places, gradient)
    before = squares[rows]
    squares[rows] = after = before * _FORGETTING + gradient.square().mean(1) + 1e-12
    table.index_add_(0, rows, gradient.mul_((-rate * (after + _PRIOR).rsqrt())[:, None]))
    untouched = rows[before == 0]
    table[untouched] += torch.randn(len(untouched), table.size(1), device=table.device) * _NOISE
    table[0] = 0
