"""Embedding tables and the tower that reads them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

from liverecall.model import inputs
from liverecall.model.features import Features
from liverecall.model.inputs import Embedded, Tables
from liverecall.model.settings import TowerSettings
from liverecall.model.towers import TOWERS
from liverecall.model.towers.base import Step, Tower
from liverecall.model.vocabulary import Floats, Ints, Vocabularies


@dataclass
class Network:
    """An item is the sum of its id and attribute embeddings, which equals their projected concatenation."""

    settings: TowerSettings
    vocabularies: Vocabularies
    item_table: Tensor  # [items, d]
    token_table: Tensor  # [tokens, d]
    tower: Tower

    @staticmethod
    def empty(settings: TowerSettings) -> "Network":
        tables = torch.zeros(1, settings.width), torch.zeros(1, settings.width)
        return Network(settings, Vocabularies(), *tables, TOWERS[settings.tower](settings).eval())

    @property
    def tables(self) -> Tables:
        return Tables(self.item_table, self.token_table, self.tensor(self.vocabularies.token_fields))

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.item_table.device)

    def embed(self, features: Features, clicks: Ints | slice, profiles: Ints | slice) -> Embedded:
        """Look up these entries of the features' two tables."""
        rows = (features.rows[clicks], features.tokens[clicks], features.profiles[profiles])
        return inputs.embed(self.tables, *(self.tensor(part).long() for part in rows))

    def item_vectors(self, rows: Ints | slice, tokens: NDArray[Any]) -> Tensor:
        sums = self.item_table[rows]
        if tokens.any():
            used = self.tensor(tokens[:, tokens.any(axis=0)]).contiguous()
            sums = embedding_bag(used, self.token_table, mode="sum").add_(sums)
        return inputs.item_vectors(sums, self.tower.normalised)

    def profile_vectors(self, tokens: NDArray[np.int32]) -> Floats:
        """Without gradients, and on the CPU."""
        vectors: Floats = np.add.reduce(self.token_table.numpy().take(tokens.T, 0))
        return vectors

    def vectors_of(self, embedded: Embedded) -> Tensor:
        return inputs.item_vectors(embedded.parts.sum(1), self.tower.normalised)

    def first_step(
        self,
        embedded: Embedded,
        vectors: Tensor,
        long: Ints,
        session: Ints,
        context: Ints,
        resumed: NDArray[Any],
        wanted: NDArray[Any],
    ) -> Step:
        """Whole sessions as one step from their beginning. The index arrays point into what is `embedded`."""
        tensor = self.tensor
        profiles = embedding(tensor(context), embedded.profile_parts.sum(1))
        past = inputs.past(embedded, vectors, tensor(long), profiles[:, 0], tensor(resumed), self.settings.long_term)
        items, carry = embedding(tensor(session), vectors), self.tower.begin(past)
        return inputs.first_step(items, profiles, carry, self.tower.memory_size, tensor(wanted))

    def whole_session(self, features: Features) -> Step:
        """The first sequence of these features as one step, with interests wanted after every click."""
        embedded, first = self.embed(features, slice(None), slice(None)), np.zeros(1, np.int64)
        long, session, context = (part.padded(first) for part in (features.long, features.session, features.context))
        return self.first_step(
            embedded, self.vectors_of(embedded), long, session, context, features.resumed, session > 0
        )

    def snapshot(self) -> "Network":
        """A copy on the CPU that further training leaves alone."""
        vocabularies = self.vocabularies.copy()
        tower = blank_tower(self.settings)
        tower.load_state_dict(self.tower.state_dict())
        items = self.item_table[: len(vocabularies.items)].to("cpu", copy=True)
        tokens = self.token_table[: len(vocabularies.tokens)].to("cpu", copy=True)
        return Network(self.settings, vocabularies, items, tokens, tower)

    def finite(self) -> bool:
        tensors = (self.item_table, self.token_table, *self.tower.parameters())
        return all(bool(tensor.sum().isfinite()) for tensor in tensors)


def blank_tower(settings: TowerSettings) -> Tower:
    """A tower to load weights into. Making it leaves the random state as it was."""
    with torch.random.fork_rng(devices=[]):
        return TOWERS[settings.tower](settings).eval()
