"""HetNet (Seraj et al., 2022): a stack of heterogeneous graph attention layers, each one round of messages.

For a receiver j of class c and a sender k of class s:

    m_jk = W_(s->c) h_k
    a_jk = softmax over j's neighbours k of class s of LeakyReLU(w_(s->c) . [W_c h_j, m_jk])
    h'_j = ReLU(W_c h_j + sum over s and k of a_jk m_jk)

With binary messages, the sender's bits take the place of h_k.
"""

import torch
from torch import Tensor, nn

from hetnet.policies.attention import Attention
from hetnet.policies.by_class import ByClass, join, split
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
        self.message = nn.Linear(input_size, heads * size, bias=False)
        # Zero, so that a pair of classes that never met in training adds nothing when they first do.
        nn.init.zeros_(self.message.weight)
        self.attention = Attention(heads, size)

    def forward(
        self, own: Tensor, sent: Tensor, links: Tensor | None, same_class: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The sum over k of a_jk m_jk, and a_jk unless each receiver has one neighbour, surely heard.

        `sent` is `[graphs, senders, features]`. `links` may be None where no sender need be masked.
        """
        messages, senders = self.message(sent), sent.shape[1]
        if senders - same_class == 1:  # a softmax over one neighbour is 1
            heard = messages.flip(1) if same_class else messages
            return (heard, None) if links is None else (heard * links.any(-1, keepdim=True), links[..., None].float())
        heard, weights = self.attention(own, messages, links)
        return heard, weights

    def hear_apart(self, own: Tensor, sent: Tensor, links: Tensor) -> tuple[Tensor, Tensor]:
        """The same where noise gives each receiver its own `[graphs, receivers, senders, features]`."""
        alone = own.flatten(0, 1)[:, None], self.message(sent).flatten(0, 1), links.flatten(0, 1)[:, None]
        heard, weights = self.attention(*alone)
        return heard.view(own.shape), weights.reshape(*links.shape, -1)


class HetGATLayer(nn.Module):
    """From each class's `[graphs, agents, features]` to its sums before the ReLU. A graph is one step of a copy."""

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
        team, bits, sent = self.team, None, features
        if self.to_bits is None:
            links = channel.open(BITS_PER_NUMBER * self.width)
        else:
            logits = torch.unflatten(join(self.to_bits(features), 1), 0, channel.shape[:2])
            bits = 2 * channel.binarize(logits, self.noisy) - 1
            links, sent = channel.links, split(channel.send_bits(bits).flatten(0, 1).squeeze(1), team, -2)
        links = links.flatten(0, 1)
        uncertain = channel.tracing or not channel.complete
        attention = features[0].new_zeros(len(features[0]), *links.shape[1:], self.heads) if channel.tracing else None
        sums = []
        for receivers, relations, own in zip(team.slices, self.relations, self.own(features), strict=True):
            total = own
            for senders, relation, offered in zip(team.slices, relations, sent, strict=True):
                same_class = senders == receivers
                if same_class and own.shape[1] == 1:
                    continue
                between = links[:, receivers, senders]
                if offered.dim() == 4:
                    heard, weights = relation.hear_apart(own, offered[:, receivers], between)
                else:
                    masked = uncertain or (same_class and own.shape[1] > 2)  # attention must pass over the receiver
                    heard, weights = relation(own, offered, between if masked else None, same_class)
                total = total + heard
                if attention is not None:
                    attention[:, receivers, senders] = weights
            sums.append(total)
        if attention is not None:
            messages = self._real_messages(features) if bits is None else bits.flatten(0, 1) > 0
            channel.rounds.append(Round(*(torch.unflatten(own, 0, channel.shape[:2]) for own in (messages, attention))))
        return sums

    def _real_messages(self, features: list[Tensor]) -> Tensor:
        """`[graphs, senders, receiving classes, width]`, for study."""
        to_each = [
            join([pair.message(own) for pair, own in zip(pairs, features, strict=True)], 1) for pairs in self.relations
        ]
        return torch.stack(to_each, 2)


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
        hidden, memory = self.remember(encoded, memory, keep)
        features = [own.flatten(0, 1) for own in hidden]
        for index, layer in enumerate(self.layers, 1):
            sums = layer(features, channel)
            if index == len(self.layers) and not self.residual:
                features = [total.unflatten(-1, (-1, self.output_size)).mean(-2) for total in sums]
            elif self.residual and sums[0].shape == features[0].shape:
                features = [own + total.relu() for own, total in zip(features, sums, strict=True)]
            else:
                features = [total.relu() for total in sums]
        return [torch.unflatten(own, 0, keep.shape[:2]) for own in features], memory
