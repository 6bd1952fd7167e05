"""The base of all communication methods."""

import torch
from torch import Tensor, nn

from hetnet.policies.by_class import ByClass, join, split
from hetnet.policies.cells import CELLS
from hetnet.policies.channel import Channel
from hetnet.settings.groups import ModelSettings
from hetnet_envs.team import Team


class Method(nn.Module):
    """Each class's recurrent cell, then messages. As it stands it sends none, which is the `independent` baseline.

    Most methods override `communicate` alone. One whose messages feed the memory overrides `forward`.
    """

    shared_cell = False  # one recurrent cell for all classes

    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__()
        self.team = team
        self.hid_size = settings.hid_size
        self.output_size = settings.hid_size  # features that the action heads and the critic read
        make = CELLS[settings.memory]
        if self.shared_cell:
            self.cell = make(self.hid_size)
        else:
            self.cells = ByClass(team, lambda _: make(self.hid_size))
        self.memory_size = (self.cell if self.shared_cell else next(iter(self.cells))).state_size

    def communicate(self, hidden: Tensor, channel: Channel) -> Tensor:
        """From `[time, envs, agents, hid_size]` to `[time, envs, agents, output_size]`, each step by itself."""
        return hidden

    def remember(self, encoded: list[Tensor], memory: Tensor, keep: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each class's hidden states, and the memory after the last step."""
        if self.shared_cell:
            hidden, memory = self.cell(join(encoded), memory, keep)
            return split(hidden, self.team), memory
        parts = zip(self.cells, encoded, split(memory, self.team, 1), split(keep, self.team), strict=True)
        outputs, states = zip(*(cell(*own) for cell, *own in parts), strict=True)
        return list(outputs), join(states, 1)

    def forward(
        self, encoded: list[Tensor], memory: Tensor, keep: Tensor, channel: Channel
    ) -> tuple[list[Tensor], Tensor]:
        """Each class's features, and the new memory. See `cells` for the shapes."""
        hidden, memory = self.remember(encoded, memory, keep)
        return split(self.communicate(join(hidden), channel), self.team), memory


class RecurrentMessages(Method):
    """A method in which what is heard, about the others' previous hidden states, is added to the cell's input."""

    shared_cell = True

    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__(team, settings)
        self.passes = settings.comm_passes

    def hear(self, hidden: Tensor, channel: Channel, wanted: Tensor | None) -> Tensor:
        """One round: what each agent makes of the others' `[1, envs, agents, hid_size]` hidden states."""
        raise NotImplementedError

    def step(self, encoded: Tensor, memory: Tensor, channel: Channel, wanted: Tensor | None = None) -> Tensor:
        """The memory after one step."""
        keep = torch.ones_like(encoded[..., :1])
        for _ in range(self.passes):
            heard = self.hear(memory[None, ..., : self.hid_size], channel, wanted)
            _, memory = self.cell(encoded + heard, memory, keep)
        return memory

    def forward(
        self, encoded: list[Tensor], memory: Tensor, keep: Tensor, channel: Channel
    ) -> tuple[list[Tensor], Tensor]:
        outputs = []
        # The channel comes first, so that its generator runs to its end.
        for now, inputs, kept in zip(channel.steps(), join(encoded).split(1), keep, strict=True):
            memory = self.step(inputs, memory * kept, now)
            outputs.append(memory[..., : self.hid_size])
        return split(torch.stack(outputs), self.team), memory
