"""What every tower is: `begin` once per session, then `advance` over any number of its clicks.

Training advances over whole sessions and serving over the newest click, so both run the same code.
Shapes: B sessions, T new clicks, P earlier clicks of the session, L long-term clicks, U distinct clicks,
N wanted positions, K interests, d width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from liverecall.model.settings import TowerSettings


class Past(NamedTuple):
    """What is known when a session begins."""

    vectors: Tensor  # [U, d]; entry 0 is padding
    clicks: Tensor  # [B, L] into vectors, newest first
    names: Tensor  # [U, S] the rows that each vector is the sum of; 0 where there is none
    fields: Tensor  # [U, S] 0 for the id, 1... for item attributes, -1 for anything else
    parts: Tensor  # [U, S, d]
    profile: Tensor  # [B, d]
    resumed: Tensor  # [B] 1 where the session only began because the one before was full


class Step(NamedTuple):
    """New clicks, and what the tower kept from those before."""

    items: Tensor  # [B, T, d]
    profiles: Tensor  # [B, T, d]
    carry: Tensor  # [B, carry_size]
    memory: Tensor  # [B, P, memory_size]; P is the largest `position`, and only that many entries of each hold anything
    position: Tensor  # [B] how many clicks of the session came before
    wanted: Tensor  # [B, T] where interests are asked for
    all_wanted: bool  # whether that is known to be everywhere


class Stepped(NamedTuple):
    interests: Tensor  # [N, K, d]
    carry: Tensor  # [B, carry_size] after all T clicks
    memory: Tensor  # [B, T, memory_size] to append


class Tower(nn.Module):
    def __init__(self, settings: TowerSettings, interests: int, carry_size: int, memory_size: int) -> None:
        super().__init__()
        self.width, self.span = settings.width, settings.span
        self.interests, self.carry_size, self.memory_size = interests, carry_size, memory_size
        self.scale = settings.width**0.5  # embeddings are sized for scoring, and too small as inputs
        self.normalised = False  # whether item vectors are kept under unit length
        self.reads_parts = False  # whether `begin` needs a Past's names, fields and parts
        self.drop = nn.Dropout(settings.dropout)

    def begin(self, past: Past) -> Tensor:
        """The carry before the session's first click."""
        raise NotImplementedError

    def advance(self, step: Step) -> Stepped:
        raise NotImplementedError


class WindowTower(Tower):
    """A tower with no incremental form: it keeps the clicks themselves and reads the newest `span` anew."""

    def __init__(self, settings: TowerSettings, interests: int) -> None:
        super().__init__(settings, interests, settings.span * (settings.width + 1), settings.width)

    def begin(self, past: Past) -> Tensor:
        clicks = pad(past.clicks, [0, self.span])[:, : self.span].flip(1)
        return torch.cat([embedding(clicks, past.vectors).flatten(1), (clicks > 0).float()], 1)

    def timeline(self, step: Step) -> tuple[Tensor, Tensor, Tensor]:
        """Long-term and session clicks in a row [B, span + P + T, d], which are real, and the wanted places."""
        long, real = step.carry.split([self.span * self.width, self.span], 1)
        session, places = whole_session(step)
        clicks = torch.cat([long.unflatten(1, (self.span, self.width)), session], 1)
        return (self.drop(clicks * self.scale), pad(real, [0, session.size(1)], value=1.0) > 0, places + self.span)

    def advance(self, step: Step) -> Stepped:
        clicks, real, places = self.timeline(step)
        owners = step.wanted.nonzero()[:, 0]
        window = (owners * clicks.size(1) + places)[:, None] - torch.arange(self.span, device=places.device)
        interests = self.read(embedding(window, clicks.flatten(0, 1)), real.flatten()[window])
        return Stepped(interests, step.carry, step.items)

    def read(self, clicks: Tensor, real: Tensor) -> Tensor:
        """[N, span, d] newest first, and [N, span] -> [N, K, d]."""
        return clicks[:, : self.interests]


def whole_session(step: Step) -> tuple[Tensor, Tensor]:
    """For a tower whose memory is the items: old and new in a row [B, P + T, d], and the wanted places [N]."""
    places = step.position[:, None] + torch.arange(step.items.size(1), device=step.position.device)
    known = torch.arange(step.memory.size(1), device=places.device) < step.position[:, None]
    session = pad(step.memory * known[..., None], [0, 0, 0, step.items.size(1)])
    return session.scatter(1, places[..., None].expand_as(step.items), step.items), places[step.wanted]
