"""An environment on any device, for networks on the CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.wrappers.wrapper import Wrapper


class OnCpu(Wrapper):
    """What is not a tensor passes as it is, so that a check can still say what is wrong with it."""

    def __init__(self, inner: TeamEnv, device: torch.device) -> None:
        super().__init__(inner, inner.team)
        self._device = device

    def view(self, observation: Observation) -> Observation:
        moved: Observation = tree_map_only(Tensor, Tensor.cpu, observation)
        return moved

    def drop_episodes(self, which: Tensor) -> Observation | None:
        return super().drop_episodes(which.to(self._device))

    def step(self, actions: Sequence[Tensor]) -> Transition:
        on_device = self.inner.step([chosen.to(self._device) for chosen in actions])
        transition: Transition = tree_map_only(Tensor, Tensor.cpu, on_device)
        return transition
