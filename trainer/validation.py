"""Judging weights on the recent clicks of users whom training never sees."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from liverecall.model.network import Network
from liverecall.model.vocabulary import Floats
from liverecall.trainer import loss
from liverecall.trainer.learner import Learner
from liverecall.trainer.window import TrainingWindow

_RIVALS = 1000
_QUERIES = 256
_TOLERANCE = 0.1  # nats per click that new weights may lose, beyond three standard errors


@dataclass
class ValidationResult:
    losses: Floats  # one for each example
    hits: Floats
    queries: Floats  # [some, K, d] interests, to try an index with

    def figures(self) -> dict[str, float]:
        if not len(self.losses):
            return {}
        return {"examples": len(self.losses), "loss": float(self.losses.mean()), "hr@20": float(self.hits.mean())}

    def clearly_worse_than(self, other: "ValidationResult") -> bool:
        excess = self.losses - other.losses
        return len(excess) >= 30 and not excess.mean() <= _TOLERANCE + 3 * excess.std() / len(excess) ** 0.5


@torch.no_grad()
def validate(learner: Learner, network: Network) -> ValidationResult:
    """Rank each held-out target among the others and the most popular items. Any network gets the same test."""
    sequences, vocabularies = learner.collector.validation, learner.vocabularies
    losses, hits = [torch.zeros(0)], [torch.zeros(0)]
    queries = [torch.zeros(0, network.tower.interests, network.settings.width)]
    if sequences:
        shares = learner.counter.shares()
        targets = Counter(click.item for entry in sequences for click in entry.sequence.session[entry.first :])
        popular = (vocabularies.items.names[row] for row in np.argsort(-shares)[:_RIVALS] if shares[row])
        items = list(dict.fromkeys([*targets, *popular]))
        rows = vocabularies.items.find(items)
        # These clicks span more time than popularity does, so their own traffic is mixed in.
        traffic = 0.8 * shares[rows] + 0.2 * np.array([targets[item] for item in items]) / targets.total()
        window = TrainingWindow(learner.features(network), sequences, items, traffic)
        for batch in window.batches(256, None, 1, learner.policy, np.random.default_rng(0)):
            interests, vectors = loss.forward(
                network, network.embed(batch.features, batch.clicks, batch.profiles), batch
            )
            bias, seen = network.tensor(batch.bias).float(), network.tensor(batch.seen)
            chances = loss.score(interests @ vectors.T, bias, seen)[1]
            target = chances.gather(1, network.tensor(batch.targets))
            losses.append(-target[:, 0].cpu())
            hits.append(((chances > target).sum(1) < 20).float().cpu())
            queries.append(interests.cpu())
    every = torch.cat(queries)
    return ValidationResult(
        torch.cat(losses).numpy(), torch.cat(hits).numpy(), every[:: len(every) // _QUERIES + 1].numpy()
    )
