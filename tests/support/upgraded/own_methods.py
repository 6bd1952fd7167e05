"""`released/format_1/own_methods.py`, after the changelog's upgrade step."""

import torch
from torch import nn

import hetnet


class Loudest(hetnet.Method):
    def __init__(self, team, settings, width=16):
        super().__init__(team, settings)
        self.speak = nn.Linear(self.hid_size, width)
        self.rounds, self.output_size = 1, self.hid_size + width

    def emit(self, features, context):
        return self.speak(features).sigmoid()

    def absorb(self, features, inbox, context):
        heard = (inbox.mask[..., None] * inbox.messages).amax(dim=2)
        return torch.cat([features, heard], dim=-1)


class Morse(hetnet.Method):
    """Gated real messages, then bits. Its layers have names that `Method` uses, and keep them in the saved weights."""

    def __init__(self, team, settings):
        super().__init__(team, settings)
        size, self.rounds = self.hid_size, 2
        self._modules.update(emit=nn.Linear(size, 3), absorb=nn.Linear(3, size), begin=nn.Linear(size, 1))
        self._modules.update(shared=nn.Linear(size, size), rounds=nn.ModuleList([nn.Linear(size, size)]))

    def emit(self, features, context):
        layers = self._modules
        if context.round == 0:
            return hetnet.Message(features, send=context.noise.choose(layers["begin"](features)).squeeze(-1))
        return hetnet.Message(context.noise.binarize(layers["emit"](features)), binary=True)

    def absorb(self, features, inbox, context):
        layers, heard = self._modules, inbox.mask.float()
        if context.round == 0:
            return layers["shared"](features) + layers["rounds"][0](inbox.weighted_sum(heard)).tanh()
        return features + layers["absorb"](inbox.weighted_sum(heard, 2 * inbox.messages - 1))


class Echo(hetnet.Method):
    """Messages that feed the memory."""

    shared_calls = feeds_memory = True

    def __init__(self, team, settings):
        super().__init__(team, settings)
        self.listen, self.gate = nn.Linear(self.hid_size, self.hid_size), nn.Linear(self.hid_size, 1)
        self.rounds = 1

    def emit(self, memory, context):
        before = memory[..., : self.hid_size]
        return hetnet.Message(before, send=context.noise.choose(self.gate(before)).squeeze(-1))

    def absorb(self, memory, inbox, context):
        return self.cell.step(context.encoded + self.listen(inbox.weighted_sum(inbox.mask.float())), memory)
