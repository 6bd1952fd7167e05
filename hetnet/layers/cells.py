"""Recurrent cells, run over a segment of steps.

Each takes `inputs` `[time, envs, agents, size]`, `state` `[envs, agents, state_size]`, and `keep`
`[time, envs, agents, 1]`, which is 0 where a new episode clears the state first. It returns every output and the last
state, whose first `size` features are the last output.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from hetnet import ops


class Cell(nn.Module):
    """No memory: the output is the input."""

    bfloat16_factors = False  # `--precision` sets it

    def __init__(self, size: int) -> None:
        super().__init__()
        self.state_size = size

    def forward(self, inputs: Tensor, state: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
        return inputs, inputs[-1]

    def step(self, inputs: Tensor, state: Tensor) -> Tensor:
        """The state after one step of `[envs, agents, size]` inputs."""
        new_state: Tensor = self(inputs[None], state, inputs.new_ones(1, *inputs.shape[:2], 1))[1]
        return new_state

    def _run(
        self, cell: Callable[..., Tensor], weights: Sequence[Tensor], inputs: Tensor, state: Tensor, keep: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the state after every step, and the last one."""
        rows = inputs.flatten(1, 2), state.flatten(0, 1), keep.flatten(1, 2)
        states = cell(*rows, *weights, bfloat16=self.bfloat16_factors).view(len(inputs), *state.shape)
        return states, states[-1] if len(states) > 1 else states.squeeze(0)  # a squeeze has the cheaper gradient


class GRU(Cell):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.input = nn.Linear(size, 3 * size)
        self.recurrent = nn.Linear(size, 3 * size)
        with torch.no_grad():
            # Units start with memories of 1 to 20 steps (after Tallec and Ollivier, 2018). Otherwise all forget within
            # two, and an agent must first learn to keep where it has been.
            self.recurrent.bias[size : 2 * size] = torch.linspace(-2, 3, size)
            nn.init.orthogonal_(self.input.weight[2 * size :], gain=3)

    def forward(self, inputs: Tensor, state: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.input.weight, self.input.bias, self.recurrent.weight, self.recurrent.bias
        return self._run(ops.gru, weights, inputs, state, keep)


class LSTM(Cell):
    def __init__(self, size: int) -> None:
        super().__init__(2 * size)
        self.cell = nn.LSTMCell(size, size)

    def forward(self, inputs: Tensor, state: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.cell.weight_ih, self.cell.bias_ih, self.cell.weight_hh, self.cell.bias_hh
        states, last = self._run(ops.lstm, weights, inputs, state, keep)
        return states[..., : self.cell.hidden_size], last


CELLS: dict[str, type[Cell]] = {"gru": GRU, "lstm": LSTM, "none": Cell}
