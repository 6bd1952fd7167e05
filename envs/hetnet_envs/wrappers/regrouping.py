"""Some or all of a team's agents, in classes of another cut."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team
from hetnet_envs.wrappers.wrapper import Wrapper


class Regrouping:
    """Each class of `part` lies within one class of `whole`."""

    def __init__(self, whole: Team, part: Team) -> None:
        homes = {it: (i, place) for i, kind in enumerate(whole.classes) for place, it in enumerate(kind.agents)}
        # For each of the part's classes: the class that it comes from, and its agents' places there.
        self.sources = [(homes[kind.agents[0]][0], [homes[it][1] for it in kind.agents]) for kind in part.classes]
        self.places = [whole.slices[homes[it][0]].start + homes[it][1] for it in part.agents]

    def observation(self, whole: Observation) -> Observation:
        def by_class(tensors: Sequence[Tensor | None] | None) -> Any:
            if tensors is None:
                return None
            return tuple(map_tensors(lambda it, p=places: it[:, p], tensors[kind]) for kind, places in self.sources)

        agents = {name: getattr(whole, name) for name in ("new_life", "active", "positions", "hears", "opposed")}
        classes = {name: by_class(getattr(whole, name)) for name in ("features", "action_masks", "remainders")}
        part = Observation(**map_tensors(lambda it: it[:, self.places], agents), **classes, state=whole.state)
        return part if part.hears is None else part._replace(hears=part.hears[:, :, self.places])

    def write(self, actions: Sequence[Tensor], whole: Sequence[Tensor], copies: Tensor) -> None:
        """The part's actions into the whole team's, where `[envs]` is true."""
        for chosen, (kind, places) in zip(actions, self.sources, strict=True):
            others = whole[kind][:, places]
            whole[kind][:, places] = torch.where(copies[:, None, None], chosen.to(others), others)


class OneClassEach(Wrapper):
    """Weights belong to classes, so this gives each agent its own."""

    def __init__(self, inner: TeamEnv) -> None:
        super().__init__(inner, inner.team.one_class_each())
        self._view = Regrouping(inner.team, self.team).observation

    def reset(self, seed: int) -> Observation:
        return self._view(super().reset(seed))

    def step(self, actions: Sequence[Tensor]) -> Transition:
        result = self.inner.step(self._joined(actions))
        final = None if result.final is None else self._view(result.final)
        return result._replace(observation=self._view(result.observation), final=final)

    def joint_actions(self, actions: Sequence[Tensor]) -> list[Tensor]:
        return [own for by_class in super().joint_actions(self._joined(actions)) for own in by_class.split(1, 1)]

    def _joined(self, actions: Sequence[Tensor]) -> list[Tensor]:
        return [torch.cat(list(actions[members]), 1) for members in self.inner.team.slices]
