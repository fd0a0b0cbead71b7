"""SHAN (Ying et al., IJCAI 2018): attention over the long-term clicks, then over that and the session."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from liverecall.model.settings import TowerSettings
from liverecall.model.towers.base import Past, Step, Stepped, Tower, whole_session
from liverecall.model.towers.layers import masked_softmax, pick


class Shan(Tower):
    def __init__(self, settings: TowerSettings) -> None:
        d = settings.width
        super().__init__(settings, 1, carry_size=2 * d, memory_size=d)
        self.anyone = nn.Parameter(torch.randn(d) * 0.1)
        self.long, self.short = nn.Linear(d, d), nn.Linear(d, d)

    def begin(self, past: Past) -> Tensor:
        user = self.anyone + past.profile * self.scale
        clicks = past.clicks[:, : self.span]
        items = self.drop(embedding(clicks, past.vectors) * self.scale)  # [B, L, d]
        weights = masked_softmax(user[:, None] @ self.long(items).relu().transpose(1, 2), clicks[:, None] > 0)
        return torch.cat([user, (weights @ items)[:, 0]], 1)

    def advance(self, step: Step) -> Stepped:
        user, long = step.carry.chunk(2, 1)
        items = torch.cat([long[:, None], self.drop(whole_session(step)[0] * self.scale)], 1)  # [B, 1 + P + T, d]
        now = step.position[:, None] + torch.arange(step.items.size(1), device=items.device)
        real = pad(torch.arange(items.size(1) - 1, device=items.device) <= now[..., None], [1, 0], value=1.0)
        weights = masked_softmax(user[:, None] @ self.short(items).relu().transpose(1, 2), real)
        return Stepped(pick(weights @ items, step.wanted)[:, None], step.carry, step.items)
