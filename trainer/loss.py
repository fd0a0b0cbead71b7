"""Softmax cross-entropy on the score that is served: `max_k V_k·v_i + log p(i)`."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from liverecall.model.inputs import Embedded
from liverecall.model.network import Network
from liverecall.trainer.window import TrainingBatch

_TILE = 100_000  # affinities at a time on a CPU, so that they stay in its cache


def target_shares(targets: Tensor) -> Tensor:
    """Each example's targets share one unit of weight."""
    return (targets > 0) / (targets > 0).sum(1, keepdim=True)


def forward(network: Network, embedded: Embedded, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
    """The interests at each example [N, K, d] and the candidates' vectors [C, d]."""
    vectors = network.vectors_of(embedded)
    step = network.first_step(embedded, vectors, batch.long, batch.session, batch.context, batch.resumed, batch.wanted)
    return network.tower.advance(step).interests, embedding(network.tensor(batch.candidates), vectors)


@torch.no_grad()
def score(affinities: Tensor, bias: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
    """Affinities [N, K, C] -> the best interest's affinity and the log-probability of each candidate, [N, C]."""
    best = affinities.amax(1)
    return best, (best + bias).scatter_(1, seen, -1e9).log_softmax(1)


@torch.no_grad()
def gradients(network: Network, batch: TrainingBatch, interests: Tensor, items: Tensor) -> tuple[float, Tensor, Tensor]:
    """The summed loss and its gradients, by hand: autograd through the maximum costs several times more."""
    bias, targets, seen = (
        network.tensor(batch.bias).float(),
        network.tensor(batch.targets),
        network.tensor(batch.seen),
    )
    shares = target_shares(targets)
    for_interests, for_items, loss = torch.empty_like(interests), torch.zeros_like(items), items.new_zeros(())
    rows = len(interests) if items.is_cuda else max(_TILE // (len(items) * interests.size(1)), 32)
    for start in range(0, len(interests), rows):
        tile = slice(start, start + rows)
        affinities = interests[tile] @ items.T
        best, log_chances = score(affinities, bias, seen[tile])
        loss -= (log_chances.gather(1, targets[tile]) * shares[tile]).sum()
        errors = log_chances.clamp_(min=-40).exp_().scatter_add_(1, targets[tile], -shares[tile])
        errors = affinities.ge_(best[:, None]).mul_(errors[:, None])  # only the best interest answers for an item
        for_interests[tile] = errors @ items
        for_items.addmm_(errors.flatten(0, 1).T, interests[tile].flatten(0, 1))
    return float(loss), for_interests, for_items
