"""CommNet (Sukhbaatar et al., 2016), and IC3Net (Singh et al., 2019), which adds a gate to it."""

import torch
from torch import Tensor, nn

from hetnet.policies.channel import Channel
from hetnet.policies.method import RecurrentMessages
from hetnet.settings.groups import ModelSettings
from hetnet_envs.team import Team


class CommNet(RecurrentMessages):
    """Each agent hears a linear map of the mean of the others' hidden states."""

    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__(team, settings)
        self.message = nn.Linear(self.hid_size, self.hid_size, bias=False)
        nn.init.zeros_(self.message.weight)  # as in HetNet: a link that training never used adds nothing

    def hear(self, hidden: Tensor, channel: Channel, wanted: Tensor | None) -> Tensor:
        links = channel.send(hidden, wanted)
        weights = links / links.sum(-1, keepdim=True).clamp(min=1)
        channel.show_attention(weights)
        heard: Tensor = self.message(weights @ hidden)
        return heard


class IC3Net(CommNet):
    """Each agent also chooses whether to talk on the next step. The last feature of its memory is 1 if it will not."""

    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__(team, settings)
        self.gate = None if settings.comm_action_one else nn.Linear(self.hid_size, 1)
        self.memory_size += self.gate is not None

    def step(self, encoded: Tensor, memory: Tensor, channel: Channel, wanted: Tensor | None = None) -> Tensor:
        if self.gate is None:
            return super().step(encoded, memory, channel)
        talking = memory[None, :, None, :, -1] == 0
        state = super().step(encoded, memory[..., :-1], channel, talking)
        talk = channel.choose(self.gate(state[None, ..., : self.hid_size]).squeeze(-1))
        return torch.cat([state, ~talk[0, ..., None]], -1)
