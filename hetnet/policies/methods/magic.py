"""MAGIC (Niu et al., 2021): a scheduler samples who talks to whom, and graph attention runs over that graph."""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, leaky_relu, linear

from hetnet.policies.attention import Attention
from hetnet.policies.channel import Channel
from hetnet.policies.kernels.attention import NEGATIVE_SLOPE
from hetnet.policies.method import Method
from hetnet.settings.groups import ModelSettings
from hetnet_envs.team import Team


class Scheduler(nn.Module):
    """A logit for each ordered pair, from a small network on both agents' hidden states."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.ends = nn.Linear(size, 2 * max(1, size // 4))
        self.score = nn.Linear(max(1, size // 4), 1)

    def forward(self, hidden: Tensor) -> Tensor:
        receivers, senders = self.ends(hidden).chunk(2, -1)
        logits: Tensor = self.score((receivers.unsqueeze(-2) + senders.unsqueeze(-3)).relu())
        return logits.squeeze(-1)


class GraphAttention(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.message = nn.Linear(size, size)
        self.attention = Attention(1, size)

    def forward(self, features: Tensor, graph: Tensor, channel: Channel) -> Tensor:
        messages, wanted = self.message(features), graph.detach() > 0
        links = channel.send(messages, wanted)
        pairs = linear(messages, self.attention.receiver) + linear(messages, self.attention.sender).mT
        scores = leaky_relu(pairs, NEGATIVE_SLOPE)
        # Each agent attends to itself too. The graph is a factor and not a mask, so that the scheduler also gets
        # a gradient from the links that it closed. Otherwise nothing could open them again.
        itself = torch.eye(links.shape[-1], dtype=torch.bool, device=links.device)
        gates = torch.where(itself, 1.0, graph * (links | (channel.links & ~wanted)))
        highest = scores.detach().masked_fill(~(links | itself), -torch.inf).amax(-1, keepdim=True)
        weights = (scores - highest).clamp(max=0).exp() * gates
        weights = weights / weights.sum(-1, keepdim=True)
        channel.show_attention(weights)
        return elu(weights @ messages)


class MAGIC(Method):
    shared_cell = True

    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__(team, settings)
        self.scheduler = Scheduler(self.hid_size)
        self.layers = nn.ModuleList(GraphAttention(self.hid_size) for _ in range(settings.comm_passes))
        self.output_size = 2 * self.hid_size

    def communicate(self, hidden: Tensor, channel: Channel) -> Tensor:
        graph = channel.binarize(self.scheduler(hidden))
        message = hidden
        for layer in self.layers:
            message = layer(message, graph, channel)
        return torch.cat([hidden, message], -1)
