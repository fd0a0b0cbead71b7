"""Layers that several towers share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag, scaled_dot_product_attention


def masked_softmax(logits: Tensor, real: Tensor) -> Tensor:
    """Softmax over the last axis where `real`; all zeros where nothing is."""
    return logits.masked_fill(~real, -1e9).softmax(-1) * real


def segment_softmax(logits: Tensor, owners: Tensor, count: int) -> Tensor:
    """Softmax of [M, H] over the rows that have the same owner."""
    if count == 1:
        return logits.softmax(0)
    blank = logits.new_zeros(count, logits.size(1))
    index = owners[:, None].expand_as(logits)
    peak = blank.scatter_reduce(0, index, logits.detach(), "amax", include_self=False)
    weights = (logits - peak.index_select(0, owners)).exp()
    return weights / blank.index_add(0, owners, weights).index_select(0, owners)


def segment_sum(values: Tensor, owners: Tensor, count: int) -> Tensor:
    """[M, ...] -> [count, the rest flattened]."""
    flat = values.flatten(1)
    return flat.new_zeros(count, flat.size(1)).index_add(0, owners, flat)


def segment_mix(weights: Tensor, values: Tensor, owners: Tensor, count: int) -> Tensor:
    """H weighted sums for each owner, where owners are sorted: [M, H] and [M, d] -> [count, H, d]."""
    if count == 1:
        return weights.t().mm(values).unsqueeze(0)
    rows, heads = torch.arange(values.size(0), device=values.device), weights.size(1)
    starts = torch.searchsorted(owners.contiguous(), torch.arange(count, device=values.device))
    bags = (starts + values.size(0) * torch.arange(heads, device=values.device)[:, None]).flatten()
    sums = embedding_bag(rows.repeat(heads), values, bags, mode="sum", per_sample_weights=weights.t().flatten())
    return sums.view(heads, count, values.size(1)).transpose(0, 1)


def pick(values: Tensor, wanted: Tensor) -> Tensor:
    """[B, T, ...] -> [N, ...]; as `values[wanted]`, with a faster gradient."""
    return values.flatten(0, 1).index_select(0, wanted.flatten().nonzero()[:, 0])


def squash(vectors: Tensor) -> Tensor:
    """A capsule's activation: the same direction, and a length below 1."""
    square = vectors.square().sum(-1, keepdim=True)
    return vectors * square / ((1 + square) * (square + 1e-9).sqrt())


class CausalAttention(nn.Module):
    """Multi-head self-attention of new positions over themselves and over cached keys and values."""

    hidden: Tensor

    def __init__(self, width: int, heads: int, by_distance: bool) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.register_buffer(
            "hidden", torch.full((1, heads), -1e9), persistent=False
        )  # the bias of what may not be read
        slopes = 0.5 ** torch.arange(1, heads + 1)
        self.distance = nn.Parameter(-torch.arange(64)[:, None].sqrt() * slopes * by_distance, by_distance)

    def forward(self, states: Tensor, memory: Tensor, position: Tensor) -> tuple[Tensor, Tensor]:
        """[B * T, d] and [B, P, 2d] -> the output [B * T, d] and the new keys and values [B, T, 2d]."""
        count, earlier, size = memory.size()
        fresh = self.key_value(states).view(count, -1, size)
        clicks, known = fresh.size(1), torch.cat([memory, fresh], 1)
        places = torch.arange(-1, earlier + clicks - 1, device=states.device)  # less one, since distances count from 1
        now = position.view(count, 1, 1)
        if clicks > 1:
            now = now + torch.arange(clicks, device=states.device).unsqueeze(1)  # [B, T, 1]
        if count > 1 and earlier > 0:  # shorter sessions' new clicks move up to their old ones
            known.scatter_(1, now.expand_as(fresh), fresh)
        distance = (now - places).clamp(0, 64)  # [B, T, P + T]; 0 for the future and for padding
        bias = embedding(distance, torch.cat([self.hidden, self.distance])).permute(0, 3, 1, 2)
        keys, values = known.view(count, earlier + clicks, 2 * self.heads, -1).transpose(1, 2).chunk(2, 1)
        queries = self.query(states).view(count, clicks, self.heads, -1).transpose(1, 2)
        mixed = scaled_dot_product_attention(queries, keys, values, bias)
        return self.out(mixed.transpose(1, 2).reshape_as(states)), fresh


class FeedForward(nn.Module):
    """A residual two-layer perceptron, then layer norm."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.drop, self.norm = nn.Dropout(dropout), nn.LayerNorm(width)

    def forward(self, states: Tensor) -> Tensor:
        return self.norm(states + self.drop(self.layers(states)))


class EncoderLayer(nn.Module):
    """A Transformer encoder layer."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.drop, self.norm = nn.Dropout(dropout), nn.LayerNorm(width)
        self.feed = FeedForward(width, dropout)

    def forward(self, states: Tensor, visible: Tensor) -> Tensor:
        """[B, T, d], where `visible` [B, T, T] says what each position may read besides itself."""
        visible = visible | torch.eye(states.size(1), dtype=torch.bool, device=states.device)
        queries, keys, values = self.project(states).unflatten(2, (3, self.heads, -1)).transpose(1, 3).unbind(2)
        mixed = scaled_dot_product_attention(queries, keys, values, visible[:, None]).transpose(1, 2).flatten(2)
        return self.feed(self.norm(states + self.drop(self.out(mixed))))


class InterestWeights(nn.Sequential):
    """Structured self-attention's logits, `Ws1 tanh(Ws2 h)`: [..., d] -> [..., K]."""

    def __init__(self, width: int, hidden: int, interests: int) -> None:
        super().__init__(nn.Linear(width, hidden, bias=False), nn.Tanh(), nn.Linear(hidden, interests, bias=False))


def route(votes: Tensor, logits: Tensor, real: Tensor) -> Tensor:
    """Three rounds of dynamic routing. Votes [N, K or 1, L, d], logits [N, K, L], real [N, L] -> [N, K, d]."""
    for _ in range(2):
        fixed = votes.detach()
        capsules = squash(_weigh(logits.softmax(1) * real[:, None], fixed))
        logits = logits + _weigh(capsules, fixed.transpose(2, 3))
    return squash(_weigh(logits.softmax(1) * real[:, None], votes))


def _weigh(weights: Tensor, votes: Tensor) -> Tensor:
    """[N, K, a] by [N, K or 1, a, b] -> [N, K, b], without copying shared votes K times."""
    return weights @ votes[:, 0] if votes.size(1) == 1 else (weights[:, :, None] @ votes)[:, :, 0]
