"""Fitting the blend: a softmax over each list's candidates, held near the prior until there is evidence."""

import numpy as np
import torch
from numpy.typing import NDArray

from liverecall.model.search.blend import Blend, Feature, score
from liverecall.model.vocabulary import grown
from liverecall.trainer.state import State

MAX_EXAMPLES = 24_000  # the newest are kept: 140 MB
_HARD, _RIVALS = 32, 63  # an example keeps its best rivals, and a sample that stands for the rest
_BATCH = 128
_LEAST = 20  # examples to fit on
_PASSES, _STEPS = 25, (300, 3000)
_RATE = 0.01
_LINEAR_PRIOR, _HIDDEN_PRIOR = 1.0, 6.0  # the precision of a Gaussian prior on each weight


class BlendLearner:
    def __init__(self, random: np.random.Generator) -> None:
        self.blend, self._random = Blend.prior(), random
        # A ring of examples. The first candidate of each is the one that was clicked.
        self._features = np.zeros((0, 1 + _RIVALS, len(Feature)), np.float16)
        self._offsets = np.zeros((0, 1 + _RIVALS), np.float16)  # the log of how many candidates each stands for
        self._added = self._fitted = self._refitted = (
            0  # examples so far, at the last fit, and at the last from scratch
        )

    def __len__(self) -> int:
        return min(self._added, MAX_EXAMPLES)

    def add(self, features: NDArray[np.float16], clicked: NDArray[np.bool_]) -> None:
        """A list whose candidates lack the clicked item says nothing about their order."""
        if not clicked.any():
            return
        order = np.argsort(-score(features.astype(np.float32), *self.blend))
        rivals = order[~clicked[order]]
        easy = self._random.permutation(rivals[_HARD:])
        kept = np.concatenate([[clicked.argmax()], rivals[:_HARD], easy[: _RIVALS - _HARD]])
        place, self._added = self._added % MAX_EXAMPLES, self._added + 1
        self._features, self._offsets = grown(self._features, place + 1), grown(self._offsets, place + 1)
        self._features[place, : len(kept)], self._offsets[place] = features[kept], 0
        self._offsets[place, 1 + _HARD :] = np.log(max(len(easy) / (_RIVALS - _HARD), 1))
        self._offsets[place, len(kept) :] = -1000

    def fit(self, anew: bool = False) -> None:
        """From the prior whenever the examples have doubled, and otherwise a little further."""
        new, count = self._added - self._fitted, len(self)
        if count < _LEAST or not (new or anew):
            return
        if anew or count >= 2 * self._refitted:
            self._descend(Blend.prior(), int(np.clip(_PASSES * count // _BATCH, *_STEPS)), _RATE)
            self._refitted = count
        else:
            self._descend(self.blend, min(8 * new // _BATCH + 1, _STEPS[0]), _RATE / 10)
        self._fitted = self._added

    def state_dict(self) -> State:
        examples = {"features": self._features[: len(self)], "offsets": self._offsets[: len(self)]}
        return self.blend._asdict() | examples | {"progress": (self._added, self._fitted, self._refitted)}

    def load_state_dict(self, state: State) -> None:
        if state:  # format 1 has none
            self.blend = Blend(*(state[name] for name in Blend._fields))
            self._features, self._offsets = state["features"], state["offsets"]
            self._added, self._fitted, self._refitted = state["progress"]

    def _descend(self, start: Blend, steps: int, rate: float) -> None:
        linear, hidden, output = weights = [torch.tensor(part, requires_grad=True) for part in start]
        optimiser, prior = torch.optim.Adam(weights, fused=True), torch.from_numpy(Blend.prior().linear)
        features, offsets = torch.from_numpy(self._features), torch.from_numpy(self._offsets)
        for step in range(steps):
            batch = torch.from_numpy(self._random.integers(len(self), size=_BATCH))
            scores = score(features.index_select(0, batch).float(), *weights) + offsets[batch]
            penalty = _LINEAR_PRIOR * (linear - prior).square().sum()
            penalty = penalty + _HIDDEN_PRIOR * (hidden.square().sum() + output.square().sum())
            optimiser.zero_grad()
            (penalty / (2 * len(self)) - scores.log_softmax(1)[:, 0].mean()).backward()
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 10, 1) * (1 - step / steps)
            optimiser.step()
        if all(part.isfinite().all() for part in weights):
            self.blend = Blend(*(part.detach().numpy() for part in weights))
