"""HetNet (Seraj et al., 2022): a stack of heterogeneous graph attention layers, each one round of messages.

For a receiver j of class c and a sender k of class s:

    m_jk = W_(s->c) h_k
    a_jk = softmax over j's neighbours k of class s of LeakyReLU(w_(s->c) . [W_c h_j, m_jk])
    h'_j = ReLU(W_c h_j + sum over s and k of a_jk m_jk)

The sender emits one m for each receiving class. With binary messages it emits one string of bits, which each
receiver puts in the place of h_k.
"""

from functools import partial

import torch
from torch import Tensor, nn

from hetnet.policies.attention import Attention
from hetnet.policies.by_class import ByClass, Layers
from hetnet.policies.channel.messages import Absorbed, Inbox, Message
from hetnet.policies.kernels import Linear
from hetnet.policies.methods.method import Context, Method
from hetnet.settings.groups import ModelSettings
from hetnet_envs.team import AgentClass, Team


class HetNet(Method):
    adds_age = adds_offset = recordable = True

    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__(team, settings)
        self.residual, self.noisy = settings.residual, settings.binarizer == "gumbel"
        width = settings.num_heads * head_size(settings)
        sizes = [settings.hid_size] + [width] * (self.rounds - 1)
        self.layers = Layers([HetGATLayer(team, size, settings) for size in sizes])
        self.output_size = width if self.residual else head_size(settings)

    def emit(self, features: Tensor, context: Context) -> Message:
        layer, s = self.layers[context.round], context.class_index
        if layer.to_bits is not None:
            return Message(context.noise.binarize(layer.to_bits[s](features), self.noisy), binary=True)
        return Message([to_class[s].emit(features) for to_class in layer.relations])

    def absorb(self, features: Tensor, inbox: Inbox, context: Context) -> Absorbed:
        layer, c = self.layers[context.round], context.class_index
        total = receiver = layer.own[c](features)
        attention = []
        for s, senders in inbox.by_class():
            relation = layer.relations[c][s]
            messages = senders.messages if layer.to_bits is None else relation.message(2 * senders.messages - 1)
            heard, weights = relation.attention(receiver, messages, None if senders.complete else senders.mask)
            total = total + heard
            attention += [] if weights is None else [weights]
        return Absorbed(self._activate(features, total, context.round), attention=attention)

    def _activate(self, features: Tensor, total: Tensor, round: int) -> Tensor:
        if not self.residual and round == self.rounds - 1:  # the paper's last layer averages its heads
            return torch.unflatten(total, -1, (-1, self.output_size)).mean(-2)
        return features + total.relu_() if self.residual and total.shape == features.shape else total.relu_()


def head_size(settings: ModelSettings) -> int:
    return settings.head_size or max(1, settings.hid_size // settings.num_heads)


class Relation(nn.Module):
    """W_(s->c) and w_(s->c): how one class hears another."""

    def __init__(self, input_size: int, heads: int, size: int, used: bool) -> None:
        super().__init__()
        self.used = used
        self.message = Linear(input_size, heads * size, bias=False)
        # Zero, so that a pair of classes that never met in training adds nothing when they first do.
        nn.init.zeros_(self.message.weight)
        self.attention = Attention(heads, size)

    def emit(self, features: Tensor) -> Tensor:
        if not self.used:
            return features.new_zeros(()).expand(*features.shape[:2], self.message.out_features)
        message: Tensor = self.message(features)
        return message


class HetGATLayer(nn.Module):
    """One round's weights: W_c, each class's logits for its bits, and the relations by receiver, then by sender."""

    def __init__(self, team: Team, input_size: int, settings: ModelSettings) -> None:
        super().__init__()
        heads, size = settings.num_heads, head_size(settings)
        self.own = ByClass(team, lambda _: Linear(input_size, heads * size, bias=False))
        self.to_bits = ByClass(team, lambda _: Linear(input_size, settings.msg_dim)) if settings.use_binary else None
        sent_size = settings.msg_dim if settings.use_binary else input_size

        def relation(receiver: AgentClass, sender: AgentClass) -> Relation:
            return Relation(sent_size, heads, size, used=sender is not receiver or len(sender.agents) > 1)

        self.relations = ByClass(team, lambda receiver: ByClass(team, partial(relation, receiver)))
