"""LSMNet (Zhang, Ou, Song): a session graph and K interests, each gated with a Transformer's long-term vector."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from liverecall.model.settings import TowerSettings
from liverecall.model.towers.base import Past, Step, Stepped, Tower, whole_session
from liverecall.model.towers.layers import EncoderLayer, InterestWeights, segment_mix, segment_softmax, segment_sum


class GraphRound(nn.Module):
    """All item nodes are updated at once, then the centre. The nodes of all N graphs lie end to end [M, d]."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.sharpness = heads, (width // heads) ** -0.5
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.out, self.norm = nn.Linear(width, width), nn.LayerNorm(width)
        self.centre_query, self.centre_key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.centre_out, self.centre_norm = nn.Linear(width, width), nn.LayerNorm(width)

    def forward(self, nodes: Tensor, first: Tensor, centres: Tensor, owners: Tensor, before: Tensor) -> Tensor:
        """e_r = MultiHead(e_r; [e_{r-1}, c, e_r, e_r^0])."""
        own = self.key_value(nodes)
        centre = self.key_value(centres).index_select(0, owners)
        neighbours = torch.stack([own.index_select(0, before), centre, own, self.key_value(first)])
        keys, values = neighbours.unflatten(2, (2, self.heads, -1)).unbind(2)  # [4, M, heads, d / heads]
        logits = (keys * self.query(nodes).unflatten(1, (self.heads, -1))).sum(3, keepdim=True)
        mixed = ((logits * self.sharpness).softmax(0) * values).sum(0).flatten(1)
        return self.norm(nodes + self.out(mixed))

    def centre(self, nodes: Tensor, centres: Tensor, owners: Tensor) -> Tensor:
        """c = MultiHead(c; [c, E])."""
        count = centres.size(0)
        owners = torch.cat([torch.arange(count, device=owners.device), owners])
        keys, values = self.centre_key_value(torch.cat([centres, nodes])).unflatten(1, (2, self.heads, -1)).unbind(1)
        queries = self.centre_query(centres).index_select(0, owners).unflatten(1, (self.heads, -1))
        weights = segment_softmax((keys * queries).sum(2) * self.sharpness, owners, count)
        return self.centre_norm(centres + self.centre_out(segment_sum(weights[..., None] * values, owners, count)))


class LSMNet(Tower):
    def __init__(self, settings: TowerSettings) -> None:
        d = settings.width
        super().__init__(settings, settings.interests, carry_size=d, memory_size=d)
        self.has_long, self.has_graph = settings.long_term, settings.graph
        self.long_places = nn.Parameter(torch.randn(settings.span, d) * 0.1)
        self.places = nn.Parameter(torch.randn(256, d) * 0.1)
        self.encoder = nn.ModuleList(EncoderLayer(d, 2, settings.dropout) for _ in range(2))
        self.first_round, self.second_round = GraphRound(d, 2), GraphRound(d, 2)
        self.pool = InterestWeights(d, 4 * d, settings.interests)
        self.gate_short, self.gate_long = nn.Linear(d, d), nn.Linear(d, d, bias=False)

    def begin(self, past: Past) -> Tensor:
        """I_long [B, d]: the mean of the encoder's outputs."""
        clicks = past.clicks[:, : self.span]
        real = clicks > 0
        states = self.drop(embedding(clicks, past.vectors) * self.scale + self.long_places[: clicks.size(1)])
        for layer in self.encoder:
            states = layer(states, real[:, None])
        return (states * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)

    def advance(self, step: Step) -> Stepped:
        # The centre sees a whole session, so each wanted position gets a graph of the clicks up to it.
        session, ends = whole_session(step)
        sessions, count = step.wanted.nonzero()[:, 0], ends.size(0)
        owners, places = (torch.arange(session.size(1), device=ends.device) <= ends[:, None]).nonzero().unbind(1)
        items = (
            self.drop(session * self.scale).flatten(0, 1).index_select(0, sessions[owners] * session.size(1) + places)
        )
        nodes = first = items + self.places.index_select(0, ends[owners] - places)  # E^0 [M, d]
        if self.has_graph:
            before = torch.arange(owners.size(0), device=ends.device) - (places > 0).long()
            centres = segment_sum(first, owners, count) / (ends[:, None] + 1)
            nodes = self.first_round(nodes, first, centres, owners, before)
            centres = self.first_round.centre(nodes, centres, owners)
            nodes = self.second_round(nodes, first, centres, owners, before)  # nothing reads the last centre
        weights = segment_softmax(self.pool(nodes), owners, count)  # A [M, K]
        short = segment_mix(weights, nodes, owners, count)  # I_short [N, K, d]
        if not self.has_long:
            return Stepped(short, step.carry, step.items)
        long = step.carry.index_select(0, sessions)[:, None]
        gate = torch.sigmoid(self.gate_short(short) + self.gate_long(long))
        return Stepped(torch.lerp(short, long, gate), step.carry, step.items)
