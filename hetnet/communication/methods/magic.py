"""MAGIC (Niu et al., 2021): a scheduler samples who listens to whom, and graph attention runs over that graph.

    g_jk ~ Bernoulli(sigmoid(w . ReLU(R h_j + S h_k))), once a step, with g_jj = 1
    m_k = W z_k, where z starts as h
    a_jk = g_jk exp(LeakyReLU(u . m_j + v . m_k)), normalized over k
    z'_j = ELU(sum over k of a_jk m_k)

The paper's scheduler is central. Here S h_k travels with the first message, and each receiver samples its own row.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, leaky_relu

from hetnet.communication.messages import Absorbed, Inbox, Message
from hetnet.communication.methods.method import Context, Method
from hetnet.layers.attention import Attention
from hetnet.layers.by_class import Layers
from hetnet.ops import Linear, dense
from hetnet.ops.attention import NEGATIVE_SLOPE
from hetnet.settings.groups import ModelSettings
from hetnet_envs.team import Team


class Features(NamedTuple):
    hidden: Tensor  # h
    as_receiver: Tensor  # R h
    as_sender: Tensor  # S h
    latest: Tensor  # m before a round, and z after the last
    graph: Tensor | None = None  # [batch, agents, neighbours]


class Scheduler(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.ends = Linear(size, 2 * max(1, size // 4))
        self.score = Linear(max(1, size // 4), 1)


class GraphAttention(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.message = Linear(size, size)
        self.attention = Attention(1, size)


class MAGIC(Method):
    shared_calls = adds_age = adds_offset = True

    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__(team, settings)
        self.scheduler = Scheduler(self.hid_size)
        self.layers = Layers([GraphAttention(self.hid_size) for _ in range(self.rounds)])
        self.output_size = 2 * self.hid_size

    @classmethod
    def pair_size(cls, settings: ModelSettings) -> int:
        return settings.hid_size

    def begin(self, hidden: Tensor, context: Context) -> Features:
        as_receiver, as_sender = self.scheduler.ends(hidden).chunk(2, -1)
        return Features(hidden, as_receiver, as_sender, self.layers[0].message(hidden))

    def emit(self, features: Features, context: Context) -> Message:
        return Message(features.latest if context.round else torch.cat([features.latest, features.as_sender], -1))

    def absorb(self, features: Features, inbox: Inbox, context: Context) -> Absorbed:
        messages, graph, metrics = inbox.messages, features.graph, {}
        if graph is None:
            messages, as_sender = messages.split([self.hid_size, features.as_sender.shape[-1]], -1)
            pairs = features.as_receiver.unsqueeze(2) + as_sender
            graph = context.noise.binarize(self.scheduler.score(pairs.relu()).squeeze(-1)) * inbox.mask
            metrics["neighbours_heeded"] = graph.detach().sum(-1)
        attention = self.layers[context.round].attention
        kept, weights = graph_attention(attention, features.latest, messages, graph * inbox.mask)
        latest = elu(torch.addcmul(inbox.weighted_sum(weights, messages), kept, features.latest))
        if context.round + 1 < self.rounds:
            latest = self.layers[context.round + 1].message(latest)
        return Absorbed(features._replace(latest=latest, graph=graph), figures=metrics, attention=weights)

    def read_out(self, features: Features) -> Tensor:
        return torch.cat([features.hidden, features.latest], -1)


def graph_attention(attention: Attention, mine: Tensor, messages: Tensor, graph: Tensor) -> tuple[Tensor, Tensor]:
    """a_jj, and the neighbours' a_jk.

    The graph is a factor and not a mask, so that the scheduler also gets a gradient from the links that it closed.
    Otherwise nothing could open them again.
    """
    as_receiver, as_sender = dense(mine, torch.cat([attention.receiver, attention.sender])).chunk(2, -1)
    for_itself = leaky_relu(as_receiver + as_sender, NEGATIVE_SLOPE)
    scores = leaky_relu(as_receiver + dense(messages, attention.sender).squeeze(-1), NEGATIVE_SLOPE)
    with torch.no_grad():
        highest = scores.masked_fill(graph == 0, -torch.inf).amax(-1, keepdim=True).maximum(for_itself)
    kept, weights = (for_itself - highest).exp(), (scores - highest).clamp(max=0).exp() * graph
    total = kept + weights.sum(-1, keepdim=True)
    return kept / total, weights / total
