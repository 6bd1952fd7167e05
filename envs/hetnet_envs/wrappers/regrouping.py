"""Some or all of a team's agents, grouped into other classes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.support.records import as_index
from hetnet_envs.team import Team
from hetnet_envs.wrappers.wrapper import Wrapper


def _take_agents(values: Tensor | None, places: list[int]) -> Any:
    return None if values is None else values[:, as_index(places, values.device)]


class Regrouping:
    """Converts between the tensors of a team and of a part of it. Each class of `part` lies in one of `whole`."""

    def __init__(self, whole: Team, part: Team) -> None:
        homes = whole.homes
        # For each of the part's classes: the class that it comes from, and its agents' places there.
        self.sources = [(homes[kind.agents[0]][0], [homes[agent][1] for agent in kind.agents]) for kind in part.classes]
        self.places = [whole.slices[index].start + place for index, place in map(homes.__getitem__, part.agents)]

    def observation(self, whole: Observation) -> Observation:
        def by_class(tensors: Sequence[Tensor | None] | None) -> Any:
            if tensors is None:
                return None
            return tuple(_take_agents(tensors[kind], places) for kind, places in self.sources)

        agent_fields = ("new_life", "active", "positions", "hears", "opposed", "turn")
        agents = {name: _take_agents(getattr(whole, name), self.places) for name in agent_fields}
        classes = {name: by_class(getattr(whole, name)) for name in ("features", "action_masks", "remainders")}
        part = Observation(**agents, **classes, state=whole.state)
        if part.hears is None:
            return part
        return part._replace(hears=part.hears[:, :, as_index(self.places, part.hears.device)])

    def write(self, actions: Sequence[Tensor], whole: Sequence[Tensor], env_mask: Tensor) -> None:
        """Write the part's `actions` into the whole team's, in the environments where `env_mask` is true."""
        for chosen, (kind, places) in zip(actions, self.sources, strict=True):
            index = as_index(places, whole[kind].device)
            others = whole[kind][:, index]
            whole[kind][:, index] = torch.where(env_mask[:, None, None], chosen.to(others), others)


class OneClassEach(Wrapper):
    """Weights belong to classes, so this gives each agent its own."""

    def __init__(self, inner: TeamEnv) -> None:
        super().__init__(inner, inner.team.one_class_each())
        self._regrouping = Regrouping(inner.team, self.team)

    def view(self, observation: Observation) -> Observation:
        return self._regrouping.observation(observation)

    def step(self, actions: Sequence[Tensor]) -> Transition:
        return self.viewed(self.inner.step(self._joined(actions)))

    def joint_actions(self, actions: Sequence[Tensor]) -> list[Tensor]:
        return [own for by_class in super().joint_actions(self._joined(actions)) for own in by_class.split(1, 1)]

    def _joined(self, actions: Sequence[Tensor]) -> list[Tensor]:
        return [torch.cat(list(actions[members]), 1) for members in self.inner.team.slices]
