"""HetNet (Seraj et al., 2022): a stack of heterogeneous graph attention layers, each one round of messages.

For a receiver j of class c and a sender k of class s:

    m_jk = W_(s->c) h_k
    a_jk = softmax over j's neighbours k of class s of LeakyReLU(w_(s->c) . [W_c h_j, m_jk])
    h'_j = ReLU(W_c h_j + sum over s and k of a_jk m_jk)

With binary messages, the sender's bits take the place of h_k.
"""

import torch
from torch import Tensor, nn

from hetnet.policies import kernels
from hetnet.policies.attention import Attention
from hetnet.policies.by_class import ByClass, join
from hetnet.policies.channel import BITS_PER_NUMBER, Channel, Round
from hetnet.policies.method import Method
from hetnet.settings.groups import ModelSettings
from hetnet_envs.team import Team


def head_size(settings: ModelSettings) -> int:
    return settings.head_size or max(1, settings.hid_size // settings.num_heads)


class Relation(nn.Module):
    """W_(s->c) and w_(s->c): how one class hears another."""

    def __init__(self, input_size: int, heads: int, size: int) -> None:
        super().__init__()
        self.heads = heads
        self.message = nn.Linear(input_size, heads * size, bias=False)
        # Zero, so that a pair of classes that never met in training adds nothing when they first do.
        nn.init.zeros_(self.message.weight)
        self.attention = Attention(heads, size)

    def forward(
        self, own: Tensor, sent: Tensor, links: Tensor | None, same_class: bool
    ) -> tuple[Tensor, Tensor | None]:
        """sum over k of a_jk m_jk, and a_jk. `links` may be None if each receiver has one neighbour, surely heard."""
        messages = self.message(sent).unflatten(-1, (self.heads, -1))
        if links is None:
            return messages.squeeze(2).flip(2) if same_class else messages.squeeze(2), None
        lone = messages.shape[3] - same_class == 1  # a softmax over one neighbour is 1
        weights = links[..., None].to(own.dtype) if lone else self.attention(own, messages, links)
        return kernels.weighted_sum(weights, messages), weights


class HetGATLayer(nn.Module):
    """Returns each class's `[time, envs, agents, heads, head_size]` sums, before the ReLU."""

    def __init__(self, team: Team, input_size: int, settings: ModelSettings) -> None:
        super().__init__()
        self.team, self.heads = team, settings.num_heads
        self.width = self.heads * head_size(settings)
        self.noisy = settings.binarizer == "gumbel"
        self.own = ByClass(team, lambda _: nn.Linear(input_size, self.width, bias=False))
        self.to_bits = ByClass(team, lambda _: nn.Linear(input_size, settings.msg_dim)) if settings.use_binary else None
        sent_size = settings.msg_dim if settings.use_binary else input_size
        # By receiver, then by sender.
        self.relations = ByClass(
            team, lambda _: ByClass(team, lambda _: Relation(sent_size, self.heads, head_size(settings)))
        )

    def forward(self, features: list[Tensor], channel: Channel) -> list[Tensor]:
        team, bits = self.team, None
        if self.to_bits is None:
            links = channel.open(BITS_PER_NUMBER * self.width)
            sent = [own.unsqueeze(2) for own in features]
        else:
            bits = 2 * channel.binarize(join(self.to_bits(features)), self.noisy) - 1
            links, sent = channel.links, list(channel.send_bits(bits).split(team.counts, 3))
        attention = (
            features[0].new_zeros(*features[0].shape[:2], *links.shape[2:], self.heads) if channel.tracing else None
        )
        sums = []
        for receivers, relations, own in zip(team.slices, self.relations, self.own(features), strict=True):
            total = own = own.unflatten(-1, (self.heads, -1))
            for senders, relation, offered in zip(team.slices, relations, sent, strict=True):
                same_class = senders == receivers
                neighbours = senders.stop - senders.start - same_class
                if neighbours == 0:
                    continue
                certain = neighbours == 1 and channel.complete and attention is None
                received = offered if offered.shape[2] == 1 else offered[:, :, receivers]
                heard, weights = relation(
                    own, received, None if certain else links[..., receivers, senders], same_class
                )
                total = total + heard
                if attention is not None:
                    attention[:, :, receivers, senders] = weights
            sums.append(total)
        if attention is not None:
            channel.rounds.append(Round(self._real_messages(features) if bits is None else (bits > 0), attention))
        return sums

    def _real_messages(self, features: list[Tensor]) -> Tensor:
        """`[time, envs, senders, receiving classes, width]`, for study."""
        to_each = [
            join([pair.message(own) for pair, own in zip(pairs, features, strict=True)]) for pairs in self.relations
        ]
        return torch.stack(to_each, 3)


class HetNet(Method):
    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__(team, settings)
        self.residual = settings.residual
        width = settings.num_heads * head_size(settings)
        sizes = [settings.hid_size] + [width] * (settings.comm_passes - 1)
        self.layers = nn.ModuleList(HetGATLayer(team, size, settings) for size in sizes)
        self.output_size = width if self.residual else head_size(settings)

    def forward(
        self, encoded: list[Tensor], memory: Tensor, keep: Tensor, channel: Channel
    ) -> tuple[list[Tensor], Tensor]:
        features, memory = self.remember(encoded, memory, keep)
        for layer in self.layers:
            sums = layer(features, channel)
            if layer is self.layers[-1] and not self.residual:
                return [total.mean(-2) for total in sums], memory
            outputs = [total.flatten(-2).relu() for total in sums]
            skip = self.residual and outputs[0].shape == features[0].shape
            features = [own + output for own, output in zip(features, outputs, strict=True)] if skip else outputs
        return features, memory
