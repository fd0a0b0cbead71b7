"""A tower's input, from embedding rows. Training, serving and the export all call these, so they stay scriptable."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from liverecall.model.towers.base import Past, Step


class Tables(NamedTuple):
    items: Tensor  # [items, d]
    tokens: Tensor  # [tokens, d]
    token_fields: Tensor  # [tokens] which item attribute each token belongs to, from 1; 0 for any other


class Embedded(NamedTuple):
    """Embeddings of some distinct clicks and profiles, each part apart so that it can be trained."""

    names: Tensor  # [clicks, 1 + tokens] the item's row, then its tokens
    fields: Tensor  # [clicks, 1 + tokens]
    parts: Tensor  # [clicks, 1 + tokens, d]
    profile_names: Tensor  # [profiles, tokens]
    profile_parts: Tensor  # [profiles, tokens, d]


NO_PARTS = Embedded._make([torch.zeros(0)] * len(Embedded._fields))  # for a tower that reads none


def embed(tables: Tables, rows: Tensor, tokens: Tensor, profiles: Tensor) -> Embedded:
    """Item rows [clicks] with their tokens [clicks, any], and profiles' tokens [profiles, any]."""
    fields = tables.token_fields[tokens].long()
    return Embedded(
        torch.cat([rows[:, None], tokens], 1),
        torch.cat([torch.zeros_like(rows)[:, None], torch.where(fields > 0, fields, -1)], 1),
        torch.cat([embedding(rows, tables.items)[:, None], embedding(tokens, tables.tokens)], 1),
        profiles,
        embedding(profiles, tables.tokens),
    )


def item_vectors(sums: Tensor, normalised: bool) -> Tensor:
    """From the sums of items' parts. Normalising leaves popularity to its own term, and a rare item's vector short."""
    return sums * (sums.square().sum(1, keepdim=True) + 0.25).rsqrt() if normalised else sums


def past(embedded: Embedded, vectors: Tensor, long: Tensor, profile: Tensor, resumed: Tensor, long_term: bool) -> Past:
    """What `begin` reads. `vectors` are the embedded items', and `long` points into them."""
    clicks = long if long_term else torch.zeros_like(long[:, :1])
    return Past(vectors, clicks, embedded.names, embedded.fields, embedded.parts, profile, resumed.float())


def first_step(items: Tensor, profiles: Tensor, carry: Tensor, memory_size: int, wanted: Tensor) -> Step:
    """What `advance` reads to go through whole sessions from their beginning."""
    memory = carry.new_zeros(carry.size(0), 0, memory_size)
    return Step(items, profiles, carry, memory, carry.new_zeros(carry.size(0), dtype=torch.long), wanted, False)
