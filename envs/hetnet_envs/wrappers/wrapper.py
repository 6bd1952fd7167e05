"""A batched environment around another."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.team import Team


class Wrapper(TeamEnv):
    """Passes every method on to `inner`, except `step`, which a subclass gives."""

    def __init__(self, inner: TeamEnv, team: Team) -> None:
        self.inner, self.team = inner, team
        self.num_envs, self.count_names = inner.num_envs, inner.count_names

    def reset(self, seed: int) -> Observation:
        self.inner.wants_state, self.inner.wants_infos = self.wants_state, self.wants_infos
        self.inner.wants_final = self.wants_final
        return self.view(self.inner.reset(seed))

    def drop_episodes(self, which: Tensor) -> Observation | None:
        starts = self.inner.drop_episodes(which)
        return None if starts is None else self.view(starts)

    def view(self, observation: Observation) -> Observation:
        """An observation of `inner`, as this one shows it."""
        return observation

    def viewed(self, transition: Transition) -> Transition:
        final = None if transition.final is None else self.view(transition.final)
        return transition._replace(observation=self.view(transition.observation), final=final)

    def joint_actions(self, actions: Sequence[Tensor]) -> list[Tensor]:
        """What the next `step` would really play, given the policy's actions: opponents put in their own."""
        return self.inner.joint_actions(actions) if isinstance(self.inner, Wrapper) else list(actions)

    def set_options(self, options: Mapping[str, Any]) -> None:
        self.inner.set_options(options)

    def state_dict(self) -> dict[str, Any] | None:
        return self.inner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.inner.load_state_dict(state)

    @property
    def can_draw(self) -> bool:
        return self.inner.can_draw

    def render(self, links: Tensor | None = None) -> NDArray[np.uint8]:
        return self.inner.render(links)

    def close(self) -> None:
        self.inner.close()


def layers(env: TeamEnv) -> list[TeamEnv]:
    """The wrappers from the outermost inwards, and last the environment itself."""
    return [env, *layers(env.inner)] if isinstance(env, Wrapper) else [env]
