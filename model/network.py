"""Embedding tables and the tower that reads them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

from liverecall.model.features import Features
from liverecall.model.settings import TowerSettings
from liverecall.model.towers import TOWERS
from liverecall.model.towers.base import Past, Step, Tower
from liverecall.model.vocabulary import Ints, Vocabularies


class Embedded(NamedTuple):
    """Embeddings of some distinct clicks and profiles, each part apart so that it can be trained."""

    names: Tensor  # [clicks, 1 + tokens] the item's row, then its tokens
    fields: Tensor  # [clicks, 1 + tokens]
    parts: Tensor  # [clicks, 1 + tokens, d]
    profile_names: Tensor  # [profiles, tokens]
    profile_parts: Tensor  # [profiles, tokens, d]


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

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.item_table.device)

    def embed(self, features: Features, clicks: Ints | slice, profiles: Ints | slice) -> Embedded:
        """Look up these entries of the features' two tables."""
        rows, tokens = self.tensor(features.rows[clicks]), self.tensor(features.tokens[clicks]).long()
        token_fields = self.tensor(self.vocabularies.token_fields[features.tokens[clicks]]).long()
        profile = self.tensor(features.profiles[profiles]).long()
        return Embedded(
            torch.cat([rows[:, None], tokens], 1),
            torch.cat([torch.zeros_like(rows)[:, None], torch.where(token_fields > 0, token_fields, -1)], 1),
            torch.cat([embedding(rows, self.item_table)[:, None], embedding(tokens, self.token_table)], 1),
            profile,
            embedding(profile, self.token_table),
        )

    def item_vectors(self, rows: Ints | slice, tokens: NDArray[Any]) -> Tensor:
        if not tokens.any():
            return self.item_table[rows]
        used = self.tensor(tokens[:, tokens.any(axis=0)]).contiguous()
        return embedding_bag(used, self.token_table, mode="sum").add_(self.item_table[rows])

    def past(self, embedded: Embedded, vectors: Tensor, long: Tensor, profile: Tensor, resumed: Tensor) -> Past:
        if not self.settings.long_term:
            long = torch.zeros_like(long[:, :1])
        return Past(vectors, long, embedded.names, embedded.fields, embedded.parts, profile, resumed.float())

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
        carry = self.tower.begin(self.past(embedded, vectors, tensor(long), profiles[:, 0], tensor(resumed)))
        memory = carry.new_zeros(len(carry), 0, self.tower.memory_size)
        position = carry.new_zeros(len(carry), dtype=torch.long)
        return Step(embedding(tensor(session), vectors), profiles, carry, memory, position, tensor(wanted))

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
