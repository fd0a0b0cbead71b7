"""MIND (Li et al., CIKM 2019): interests by dynamic routing, through one shared bilinear map."""

import torch
from torch import Tensor, nn

from liverecall.model.settings import TowerSettings
from liverecall.model.towers.base import WindowTower
from liverecall.model.towers.layers import route


class Mind(WindowTower):
    def __init__(self, settings: TowerSettings) -> None:
        super().__init__(settings, settings.interests)
        d = settings.width
        self.bilinear = nn.Linear(d, d, bias=False)
        # The paper draws these anew on every pass. Drawn once, they let the same clicks give the same list.
        self.logits = nn.Parameter(torch.randn(settings.interests, settings.span), requires_grad=False)
        self.out = nn.Sequential(nn.Linear(d, 4 * d), nn.ReLU(), nn.Linear(4 * d, d))

    def read(self, clicks: Tensor, real: Tensor) -> Tensor:
        capsules = route(self.bilinear(clicks)[:, None], self.logits.expand(clicks.size(0), -1, -1), real)
        return self.out(capsules * self.scale)
