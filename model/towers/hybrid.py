"""The default tower: SDM's causal session encoder under LSMNet's several interests, one exact step a click.

Each tensor operation costs a few microseconds however small it is, so a single click skips those that would do nothing.
"""

import torch
from torch import Tensor, nn

from liverecall.model.settings import TowerSettings
from liverecall.model.towers.base import Past, Step, Stepped, Tower
from liverecall.model.towers.layers import (
    CausalAttention,
    FeedForward,
    InterestWeights,
    segment_mix,
    segment_softmax,
)


class Hybrid(Tower):
    one: Tensor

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
        self.register_buffer("one", torch.ones(1), persistent=False)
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
        size = (past.clicks > 0).sum(1).log1p().unsqueeze(1) / 2.0
        known = torch.cat([self.drop(views), past.profile * self.scale, size, past.resumed.unsqueeze(1)], 1)
        long = self.long_feed(self.long(known))  # [B, d]
        sums = long.new_zeros(count, self.interests * (self.width + 1))
        return torch.cat([long, self.initial(long).tanh(), sums], 1)

    def advance(self, step: Step) -> Stepped:
        long, short, carry, memory = self.short_term(step)
        return Stepped(torch.lerp(short, long.unsqueeze(1), self.gate(long, short)) * self.gains[1], carry, memory)

    def gate(self, long: Tensor, short: Tensor) -> Tensor:
        """How much of each interest comes from the long-term vector: [N, K, d]."""
        return torch.sigmoid(self.gate_short(short) + self.gate_long(long).unsqueeze(1) - 1.0)

    def short_term(self, step: Step) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The long-term vector [N, d] and short-term interests [N, K, d], then the carry and the memory."""
        d, k, (count, clicks) = self.width, self.interests, step.wanted.size()
        long, hidden, cell, sums = step.carry.split([d, d, d, k * (d + 1)], 1)
        states, hidden, cell, memory = self.states(step, long, hidden, cell)

        # K running softmaxes: a weighted sum of states, with the sum of the weights as its last entry.
        weights, kept = self.pooling(states, clicks)
        values = torch.addcmul(states.view_as(step.items), self.drop(step.items), self.gains[0], value=8 * self.scale)
        added = weights.bmm(torch.cat([values, self.one.expand(count, clicks, 1)], 2)).view(count, clicks, k, d + 1)
        sums = torch.addcmul(added, kept, sums.view(count, 1, k, d + 1))
        carry = torch.cat([long, hidden, cell, sums.select(1, -1).flatten(1)], 1)

        sums = sums.flatten(0, 1)
        if clicks > 1 or not step.all_wanted:
            places = step.wanted.flatten().nonzero().flatten()
            sums, states = sums.index_select(0, places), states.index_select(0, places)
            long = long.index_select(0, places // clicks)
        pooled, total = sums.split([d, 1], 2)
        return (
            long,
            torch.addcdiv(self.direct(states).view(-1, k, d), pooled, total, value=0.5),
            carry,
            memory,
        )

    def states(self, step: Step, long: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each click's state [B * T, d], the LSTM's last state, and the new keys and values."""
        inputs, lstm = self.drop((step.items + step.profiles) * self.scale), self.lstm
        flat = inputs.flatten(0, 1)
        weights: list[Tensor] = [lstm.weight_ih_l0, lstm.weight_hh_l0, lstm.bias_ih_l0, lstm.bias_hh_l0]  # type: ignore[list-item]
        if inputs.size(1) == 1:  # torch's sequence kernel takes longer to set up than its cell takes to run
            hidden, cell = torch.lstm_cell(flat, [hidden, cell], weights[0], weights[1], weights[2], weights[3])
            outputs = hidden
        else:
            before = [hidden[None].contiguous(), cell[None].contiguous()]
            outputs, hidden, cell = torch.lstm(inputs, before, weights, True, 1, 0.0, self.training, False, True)
            outputs, hidden, cell = outputs.flatten(0, 1), hidden[0], cell[0]
            long = long.repeat_interleave(inputs.size(1), 0)
        states = self.norm(torch.add(flat, outputs, alpha=2))
        attended, memory = self.attention(states, step.memory, step.position)
        return self.feed(states + self.drop(torch.add(attended, long, alpha=0.5))), hidden, cell, memory

    def pooling(self, states: Tensor, clicks: int) -> tuple[Tensor, Tensor]:
        """The weight that at click t interest k gives click j [B, T * K, T], and gives all before these [T, K, 1]."""
        salience = (5.0 * torch.tanh(self.pool(states) / 5.0)).exp()  # bounded, so the sums need no running maximum
        weights, fading = salience.view(-1, clicks, self.interests).transpose(1, 2), -self.fading.exp().unsqueeze(1)
        if clicks > 1:  # the new clicks fade among themselves too
            times = torch.arange(clicks, device=states.device)
            now = times.view(-1, 1, 1)
            faded = (fading * (now - times).abs()).clamp(min=-30).exp() * (now >= times)  # [T, K, T]
            weights, fading = (weights.unsqueeze(1) * faded).flatten(1, 2), (fading * (now + 1)).clamp(min=-30)
        return weights, fading.exp()

    def explain(self, step: Step) -> tuple[Tensor, Tensor]:
        """For whole sessions: each interest's attention over the clicks [B, K, T], and its mean gate [N, K]."""
        long, hidden, cell = step.carry.split(self.width, 1)[:3]
        weights = self.pooling(self.states(step, long, hidden, cell)[0], step.items.size(1))[0][:, -self.interests :]
        return weights / weights.sum(2, keepdim=True), self.gate(*self.short_term(step)[:2]).mean(2)
