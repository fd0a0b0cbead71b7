"""A causal Transformer of the SASRec and Transformers4Rec kind: the newest click's output is the user."""

import torch
from torch import nn

from liverecall.model.settings import TowerSettings
from liverecall.model.towers.base import Step, Stepped, WindowTower
from liverecall.model.towers.layers import EncoderLayer


class Transformer(WindowTower):
    def __init__(self, settings: TowerSettings) -> None:
        super().__init__(settings, 1)
        # Sinusoids as a start, so that "the click before" means the same at every position.
        angles = torch.arange(settings.span + 512)[:, None] * 200 ** -torch.linspace(0, 1, settings.width // 2)
        self.places = nn.Parameter(torch.cat([angles.sin(), angles.cos()], 1) * 0.5)
        self.encoder = nn.ModuleList(EncoderLayer(settings.width, 2, settings.dropout) for _ in range(2))

    def advance(self, step: Step) -> Stepped:
        clicks, real, places = self.timeline(step)
        length = clicks.size(1)
        visible = torch.ones(length, length, dtype=torch.bool, device=real.device).tril() & real[:, None]
        states = clicks + self.places[:length]
        for layer in self.encoder:
            states = layer(states, visible)
        newest = states.flatten(0, 1).index_select(0, step.wanted.nonzero()[:, 0] * length + places)
        return Stepped(newest[:, None], step.carry, step.items)
