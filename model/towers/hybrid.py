"""The default tower: SDM's causal session encoder under LSMNet's several interests, one exact step a click."""

import torch
from torch import Tensor, nn

from liverecall.model.settings import TowerSettings
from liverecall.model.towers.base import Past, Step, Stepped, Tower
from liverecall.model.towers.layers import (
    CausalAttention,
    FeedForward,
    InterestWeights,
    pick,
    segment_mix,
    segment_softmax,
)


class Hybrid(Tower):
    def __init__(self, settings: TowerSettings) -> None:
        d, k, views = settings.width, settings.interests, 4
        super().__init__(settings, k, carry_size=3 * d + k * (d + 1), memory_size=2 * d)
        # Each view of the long-term clicks starts with its own reach, from the last few to all of them.
        self.recency = nn.Parameter(-torch.arange(512)[:, None].log1p() * torch.tensor([2.5, 1.3, 0.7, 0.0]))
        self.salience = nn.Linear(d, views, bias=False)
        self.long = nn.Linear(views * d + d + 2, d)
        self.long_feed = FeedForward(d, settings.dropout)
        self.initial = nn.Linear(d, 2 * d)
        self.lstm = nn.LSTM(d, d, batch_first=True)
        self.attention = CausalAttention(d, 2, by_distance=True)
        self.norm, self.feed = nn.LayerNorm(d), FeedForward(d, settings.dropout)
        self.pool = InterestWeights(d, d, k)
        self.fading = nn.Parameter(torch.linspace(-3, 0, k))
        self.direct = nn.Linear(d, k * d)
        self.gate_short, self.gate_long = nn.Linear(d, d), nn.Linear(d, d, bias=False)
        self.normalised = settings.normalised
        # Of the clicked items' own vectors in the pooling, and of the interests. The first lets a tower that has
        # learned little list what is like the last clicks.
        if settings.normalised:
            self.gains = nn.Parameter(torch.tensor([1.0, 0.3]))
        else:
            self.register_buffer("gains", torch.tensor([0.0, 1.0]), persistent=False)

    def begin(self, past: Past) -> Tensor:
        count = past.clicks.size(0)
        owners, ranks = past.clicks.nonzero().unbind(1)  # [M]: most histories are short, so none is padded
        clicks = past.vectors.index_select(0, past.clicks[owners, ranks]) * self.scale  # [M, d]
        weights = segment_softmax(self.salience(clicks) + self.recency.index_select(0, ranks), owners, count)
        views = segment_mix(weights, clicks, owners, count).flatten(1)  # [B, views * d]
        size = (past.clicks > 0).sum(1).log1p() / 2
        known = torch.cat([self.drop(views), past.profile * self.scale, size[:, None], past.resumed[:, None]], 1)
        long = self.long_feed(self.long(known))  # [B, d]
        sums = long.new_zeros(count, self.interests * (self.width + 1))
        return torch.cat([long, self.initial(long).tanh(), sums], 1)

    def advance(self, step: Step) -> Stepped:
        long, short, carry, memory = self.short_term(step)
        gate = self.gate(long, short)
        return Stepped(torch.lerp(short, long[:, None], gate) * self.gains[1], carry, memory)

    def gate(self, long: Tensor, short: Tensor) -> Tensor:
        """How much of each interest comes from the long-term vector: [N, K, d]."""
        return torch.sigmoid(self.gate_short(short) + self.gate_long(long)[:, None] - 1)

    def short_term(self, step: Step) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The long-term vector [N, d] and short-term interests [N, K, d], then the carry and the memory."""
        d, k = self.width, self.interests
        long, hidden, cell, sums = step.carry.split([d, d, d, k * (d + 1)], 1)
        states, hidden, cell, memory = self.states(step, long, hidden, cell)

        # K running softmaxes: a weighted sum of states, with the sum of the weights as its last entry.
        weights, kept = self.pooling(states)  # [B, K, T, T] and [K, T]
        values = torch.addcmul(states, self.drop(step.items), self.gains[0], value=8 * self.scale)
        counted = torch.cat([values, torch.ones_like(states[..., :1])], 2)  # [B, T, d + 1]
        added = (weights.transpose(1, 2).flatten(1, 2) @ counted).unflatten(1, (-1, k))  # [B, T, K, d + 1]
        sums = torch.addcmul(added, kept.t()[:, :, None], sums.unflatten(1, (1, k, d + 1)))
        pooled, total = pick(sums, step.wanted).split([d, 1], 2)
        short = self.direct(pick(states, step.wanted)).unflatten(1, (k, d)) + pooled * (0.5 / total)
        carry = torch.cat([long, hidden, cell, sums[:, -1].flatten(1)], 1)
        return long.index_select(0, step.wanted.nonzero()[:, 0]), short, carry, memory

    def states(self, step: Step, long: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each click's state [B, T, d], the LSTM's last state, and the new keys and values."""
        inputs = self.drop((step.items + step.profiles) * self.scale)
        outputs, (hidden, cell) = self.lstm(inputs, (hidden[None].contiguous(), cell[None].contiguous()))
        states = self.norm(inputs + 2 * outputs)
        attended, memory = self.attention(states, step.memory, step.position)
        return self.feed(states + self.drop(attended + 0.5 * long[:, None])), hidden[0], cell[0], memory

    def pooling(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The weight that interest k at click t gives click j [B, K, T, T], and gives all before these [K, T]."""
        times = torch.arange(states.size(1), device=states.device)
        ago = times[:, None] - times
        fading = self.fading.exp()[:, None]
        faded = (-fading[:, None] * ago.abs()).clamp(min=-30).exp() * (ago >= 0)
        salience = (5 * torch.tanh(self.pool(states) / 5)).exp()  # bounded, so the sums need no running maximum
        return salience.transpose(1, 2)[:, :, None] * faded, (-fading * (times + 1)).clamp(min=-30).exp()

    def explain(self, step: Step) -> tuple[Tensor, Tensor]:
        """For whole sessions: each interest's attention over the clicks [B, K, T], and its mean gate [N, K]."""
        long, hidden, cell = step.carry.split(self.width, 1)[:3]
        weights = self.pooling(self.states(step, long, hidden, cell)[0])[0][:, :, -1]
        return weights / weights.sum(2, keepdim=True), self.gate(*self.short_term(step)[:2]).mean(2)
