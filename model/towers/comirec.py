"""ComiRec (Cen et al., KDD 2020), with self-attention or with dynamic routing."""

import torch
from torch import Tensor, nn

from liverecall.model.settings import TowerSettings
from liverecall.model.towers.base import WindowTower
from liverecall.model.towers.layers import InterestWeights, masked_softmax, route


class ComiRecSA(WindowTower):
    def __init__(self, settings: TowerSettings) -> None:
        super().__init__(settings, settings.interests)
        self.places = nn.Parameter(torch.randn(settings.span, settings.width) * 0.1)
        self.pool = InterestWeights(settings.width, 4 * settings.width, settings.interests)

    def read(self, clicks: Tensor, real: Tensor) -> Tensor:
        return masked_softmax(self.pool(clicks + self.places).transpose(1, 2), real[:, None]) @ clicks


class ComiRecDR(WindowTower):
    def __init__(self, settings: TowerSettings) -> None:
        super().__init__(settings, settings.interests)
        d = settings.width  # unlike MIND, a map for each pair of position and interest
        self.maps = nn.Parameter(torch.randn(settings.span, d, settings.interests * d) / d)

    def read(self, clicks: Tensor, real: Tensor) -> Tensor:
        votes = (clicks.transpose(0, 1) @ self.maps).unflatten(2, (self.interests, -1)).permute(1, 2, 0, 3)
        return route(votes.contiguous(), torch.zeros_like(votes[..., 0]), real) * self.scale
