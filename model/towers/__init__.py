"""The user towers. A new one is a file here, a line below, and its name in settings.TowerName."""

from collections.abc import Callable

from liverecall.model.settings import TowerName, TowerSettings
from liverecall.model.towers.base import Tower
from liverecall.model.towers.comirec import ComiRecDR, ComiRecSA
from liverecall.model.towers.hybrid import Hybrid
from liverecall.model.towers.lsmnet import LSMNet
from liverecall.model.towers.mind import Mind
from liverecall.model.towers.sdm import SDM
from liverecall.model.towers.shan import Shan
from liverecall.model.towers.transformer import Transformer

TOWERS: dict[TowerName, Callable[[TowerSettings], Tower]] = {
    "hybrid": Hybrid,
    "sdm": SDM,
    "lsmnet": LSMNet,
    "mind": Mind,
    "comirec-sa": ComiRecSA,
    "comirec-dr": ComiRecDR,
    "shan": Shan,
    "transformer": Transformer,
}
