"""A user's methods, as written against format 1. Never edit this file."""

import torch
from torch import nn

import hetnet


class Loudest(hetnet.Method):
    def __init__(self, team, settings, width=16):
        super().__init__(team, settings)
        self.speak = nn.Linear(self.hid_size, width)
        self.output_size = self.hid_size + width

    def communicate(self, hidden, channel):
        messages = self.speak(hidden).sigmoid()
        links = channel.send(messages)
        heard = (links[..., None] * messages[:, :, None]).amax(dim=3)
        return torch.cat([hidden, heard], dim=-1)


class Morse(hetnet.Method):
    """Gated real messages, then bits. Its layers have names that a later release might want for itself."""

    def __init__(self, team, settings):
        super().__init__(team, settings)
        self.emit, self.absorb = nn.Linear(self.hid_size, 3), nn.Linear(3, self.hid_size)
        self.begin, self.shared = nn.Linear(self.hid_size, 1), nn.Linear(self.hid_size, self.hid_size)
        self.rounds = nn.ModuleList([nn.Linear(self.hid_size, self.hid_size)])

    def communicate(self, hidden, channel):
        assert channel.shape == hidden.shape[:3]
        talking = channel.choose(self.begin(hidden).squeeze(-1))
        links = channel.send(hidden, talking[:, :, None]).float()
        channel.show_attention(links)
        hidden = self.shared(hidden) + self.rounds[0](links @ hidden).tanh()
        received = channel.send_bits(2 * channel.binarize(self.emit(hidden)) - 1)
        return hidden + self.absorb((received * channel.links[..., None]).sum(3))


class Echo(hetnet.Method):
    """Messages that feed the memory."""

    shared_cell = True

    def __init__(self, team, settings):
        super().__init__(team, settings)
        self.listen, self.gate = nn.Linear(self.hid_size, self.hid_size), nn.Linear(self.hid_size, 1)

    def forward(self, encoded, memory, keep, channel):
        outputs = []
        for now, inputs, kept in zip(channel.steps(), torch.cat(encoded, 2).split(1), keep.split(1), strict=True):
            before = (memory * kept)[..., : self.hid_size]
            talking = now.choose(self.gate(before).squeeze(-1))
            heard = now.send(before, talking[:, :, None]).float() @ before
            hidden, memory = self.cell(inputs + self.listen(heard), memory, kept)
            outputs.append(hidden)
        return list(torch.cat(outputs).split(self.team.counts, 2)), memory
