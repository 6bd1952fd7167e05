"""HetNet (Seraj et al., 2022): a stack of heterogeneous graph attention layers, each one round of messages.

For a receiver j of class c and a sender k of class s:

    m_jk = W_(s->c) h_k
    a_jk = softmax over j's neighbours k of class s of LeakyReLU(w_(s->c) . [W_c h_j, m_jk])
    h'_j = ReLU(W_c h_j + sum over s and k of a_jk m_jk)

The sender emits one m for each receiving class. With binary messages it emits one string of bits, which each
receiver puts in the place of h_k.

`--dot_attention` adds (d_(s->c) W_c h_j) . m_jk to the score, so that receivers can rank the senders differently.

`--gated` multiplies h'_j by G_c h_j + b_c, as in ReGLU (Shazeer, 2020). A sum alone can hardly compare what an agent
hears with what it knows, such as another's cell with its own.
"""

from functools import partial

import torch
from torch import Tensor, nn

from hetnet.communication.messages import Absorbed, Inbox, Message
from hetnet.communication.methods.method import Context, Method
from hetnet.layers.attention import Attention
from hetnet.layers.by_class import ByClass, Layers
from hetnet.ops import Linear
from hetnet.settings.groups import ModelSettings
from hetnet_envs.team import AgentClass, Team


class HetNet(Method):
    adds_age = adds_offset = True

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
            if weights is not None:
                attention.append(weights)
        gate = None if layer.gates is None else layer.gates[c](features)
        return Absorbed(self._activate(features, total, gate, context.round), attention=attention)

    def _activate(self, features: Tensor, total: Tensor, gate: Tensor | None, round: int) -> Tensor:
        averages_heads = not self.residual and round == self.rounds - 1  # as the paper's last layer does
        update = total if averages_heads else total.relu_()
        update = update if gate is None else update * gate
        if averages_heads:
            return torch.unflatten(update, -1, (-1, self.output_size)).mean(-2)
        return features + update if self.residual and update.shape == features.shape else update


def head_size(settings: ModelSettings) -> int:
    return settings.head_size or max(1, settings.hid_size // settings.num_heads)


def open_gate(input_size: int, size: int) -> Linear:
    gate = Linear(input_size, size)
    nn.init.ones_(gate.bias)
    return gate


class Relation(nn.Module):
    """W_(s->c) and w_(s->c): how one class hears another."""

    def __init__(self, input_size: int, heads: int, size: int, used: bool, dot: bool = False) -> None:
        super().__init__()
        self.used = used
        self.message = Linear(input_size, heads * size, bias=False)
        # Zero, so that a pair of classes that never met in training adds nothing when they first do.
        nn.init.zeros_(self.message.weight)
        self.attention = Attention(heads, size, dot)

    def emit(self, features: Tensor) -> Tensor:
        if not self.used:
            return features.new_zeros(()).expand(*features.shape[:2], self.message.out_features)
        message: Tensor = self.message(features)
        return message


class HetGATLayer(nn.Module):
    """One round's weights: each class's W_c, G_c and logits for its bits, and the relations by receiver and sender."""

    def __init__(self, team: Team, input_size: int, settings: ModelSettings) -> None:
        super().__init__()
        heads, size = settings.num_heads, head_size(settings)
        self.own = ByClass(team, lambda _: Linear(input_size, heads * size, bias=False))
        self.gates = ByClass(team, lambda _: open_gate(input_size, heads * size)) if settings.gated else None
        self.to_bits = ByClass(team, lambda _: Linear(input_size, settings.msg_dim)) if settings.use_binary else None
        sent_size = settings.msg_dim if settings.use_binary else input_size

        def relation(receiver: AgentClass, sender: AgentClass) -> Relation:
            used = sender is not receiver or len(sender.agents) > 1
            return Relation(sent_size, heads, size, used, settings.dot_attention)

        self.relations = ByClass(team, lambda receiver: ByClass(team, partial(relation, receiver)))
