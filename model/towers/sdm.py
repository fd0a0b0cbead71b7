"""SDM (Lv et al., CIKM 2019): one vector, from an LSTM with attention, gated with long-term attribute sets."""

import torch
from torch import Tensor, nn

from liverecall.model.settings import TowerSettings
from liverecall.model.towers.base import Past, Step, Stepped, Tower
from liverecall.model.towers.layers import CausalAttention, pick, segment_softmax, segment_sum
from liverecall.model.vocabulary import MAX_FIELDS


class SDM(Tower):
    def __init__(self, settings: TowerSettings) -> None:
        d, self.sets = settings.width, MAX_FIELDS + 1
        super().__init__(settings, 1, carry_size=7 * d + 1, memory_size=2 * d)
        self.reads_parts = True
        self.anyone = nn.Parameter(torch.randn(d) * 0.1)
        self.set_maps = nn.Parameter(torch.eye(d).repeat(self.sets, 1, 1))  # W_f
        self.long = nn.Linear(self.sets * d, d)
        self.lower, self.upper = nn.LSTM(d, d, batch_first=True), nn.LSTM(d, d, batch_first=True)
        self.attention, self.norm = CausalAttention(d, 4, by_distance=False), nn.LayerNorm(d)
        self.gate = nn.Linear(3 * d, d)

    def begin(self, past: Past) -> Tensor:
        count, d = past.clicks.size(0), self.width
        user = self.anyone + past.profile * self.scale  # e_u [B, d]
        sets, values = self.attribute_sets(past)  # [M] and f_k [M, d]
        # g_k·e_u = f_k·(W_fᵀ e_u) and Σ a_k g_k = W_f Σ a_k f_k, so W_f is applied once a set.
        queries = torch.einsum("fij,bi->bfj", self.set_maps, user).flatten(0, 1)
        logits = (values * queries.index_select(0, sets)).sum(1, keepdim=True) / self.scale
        pooled = segment_sum(segment_softmax(logits, sets, count * self.sets) * values, sets, count * self.sets)
        z = torch.einsum("fij,bfj->bfi", self.set_maps, pooled.view(count, self.sets, d))
        long = torch.tanh(self.long(self.drop(z.flatten(1))))  # p [B, d]
        return torch.cat([user, long, user.new_zeros(count, 5 * d), user.new_full((count, 1), -1e9)], 1)

    def attribute_sets(self, past: Past) -> tuple[Tensor, Tensor]:
        """The newest `span` distinct values of each attribute: which set each is in, and its embedding."""
        owners, ranks = past.clicks.nonzero().unbind(1)
        clicks = past.clicks[owners, ranks]
        entry, slot = ((past.names[clicks] > 0) & (past.fields[clicks] >= 0)).nonzero().unbind(1)
        parts = clicks[entry] * past.names.size(1) + slot
        sets = owners[entry] * self.sets + past.fields.flatten()[parts]
        keys, order = (sets * (1 << 32) + past.names.flatten()[parts]).sort(stable=True, dim=0)
        newest = order[keys != torch.cat([keys.new_full((1,), -1), keys])[:-1]].sort()[0]
        sets, order = sets[newest].sort(stable=True, dim=0)
        fits = torch.arange(sets.size(0), device=sets.device) - torch.searchsorted(sets, sets) < self.span
        return sets[fits], past.parts.flatten(0, 1).index_select(0, parts[newest[order]][fits]) * self.scale

    def advance(self, step: Step) -> Stepped:
        d = self.width
        user, long, h1, c1, h2, c2, mean, log_total = step.carry.split([d, d, d, d, d, d, d, 1], 1)
        inputs = self.drop(step.items * self.scale)
        lower, (h1, c1) = self.lower(inputs, (h1[None].contiguous(), c1[None].contiguous()))
        lower = inputs + self.drop(lower)
        upper, (h2, c2) = self.upper(lower, (h2[None].contiguous(), c2[None].contiguous()))
        states = lower + self.drop(upper)
        attended, memory = self.attention(states.flatten(0, 1), step.memory, step.position)
        states = self.norm(states + self.drop(attended.view_as(states)))  # ĥ [B, T, d]

        # User attention as a running softmax: all earlier clicks enter as their mean, with their total weight.
        logits = torch.cat([log_total, (states @ user[:, :, None])[..., 0]], 1)  # [B, 1 + T]
        future = torch.ones(states.size(1), logits.size(1), dtype=torch.bool, device=logits.device).triu(2)
        weights = logits[:, None].masked_fill(future, -1e9).softmax(2)
        short = weights @ torch.cat([mean[:, None], states], 1)  # s [B, T, d]
        totals = [short[:, -1], logits.logsumexp(1, keepdim=True)]
        carry = torch.cat([user, long, h1[0], c1[0], h2[0], c2[0], totals[0], totals[1]], 1)

        owners, short = step.wanted.nonzero()[:, 0], pick(short, step.wanted)
        user, long = user.index_select(0, owners), long.index_select(0, owners)
        gate = torch.sigmoid(self.gate(torch.cat([user, short, long], 1)))
        return Stepped(torch.lerp(long, short, gate)[:, None], carry, memory)
