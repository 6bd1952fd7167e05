"""The batched team interface: many parallel environments, stepped at once as tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.support.errors import BadInputError, EnvironmentFault
from hetnet_envs.team import Team

COORDINATES = 3  # the most that a position has


class Observation(NamedTuple):
    """What a team perceives. Agents are ordered class by class. A rollout adds a leading time axis."""

    features: tuple[Tensor, ...]  # for each class [envs, agents, features], as gymnasium.spaces.flatten lays them out
    new_life: Tensor  # [envs, agents] bool: the first step of an episode, or of an agent that has just joined
    active: Tensor | None = None  # [envs, agents] bool; None if every agent is always present
    action_masks: tuple[Tensor, ...] | None = None  # for each class [envs, agents, choices] bool, True if allowed
    positions: Tensor | None = None  # [envs, agents, coordinates], for the channel's range
    state: Tensor | None = None  # [envs, features], for the critic alone
    remainders: tuple[Tensor | None, ...] | None = None  # for each class, what rounding to float32 took off
    hears: Tensor | None = None  # [envs, receivers, senders] bool: False where a wall or the like blocks the link
    opposed: Tensor | None = None  # [envs, agents] bool, set by the trainer: present, but played by an opponent
    # [envs, agents, comm_neighbors], set by the trainer: the nearest senders' slots, or else the agent's own
    neighbors: Tensor | None = None
    turn: Tensor | None = None  # [envs, agents] bool, if the team takes turns: False for an agent that waits
    partnered: Tensor | None = None  # [envs, agents] bool, set by the trainer: a teammate that a frozen partner plays

    def present(self) -> Tensor:
        """`active`, even where that is None."""
        return self.new_life.new_ones(self.new_life.shape) if self.active is None else self.active

    def acting(self) -> Tensor:
        """The agents whose actions count: those that are present, and do not wait for their turn."""
        return self.present() if self.turn is None else self.present() & self.turn

    def exact(self) -> list[Tensor]:
        """Each class's features at full precision: float64 where it has remainders."""
        pairs = zip(self.features, self.remainders or [None] * len(self.features), strict=True)
        return [features if rest is None else features.double() + rest for features, rest in pairs]


def rounded_features(exact: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], tuple[Tensor | None, ...] | None]:
    """An observation's `features` and `remainders`, from each class's float32 or float64 features."""
    rounded = tuple(values.float() for values in exact)
    pairs = zip(exact, rounded, strict=True)
    remainders = tuple(None if wide is narrow else (wide - narrow).float() for wide, narrow in pairs)
    return rounded, remainders if any(rest is not None for rest in remainders) else None


class Transition(NamedTuple):
    """The result of one step. Environments that are done have already been restarted."""

    observation: Observation  # what to act on next
    reward: Tensor  # [envs, agents]
    terminated: Tensor  # [envs, agents] bool: the agent's episode has ended, so no more reward follows
    truncated: Tensor  # [envs, agents] bool: its episode was stopped early, so bootstrap from `final`
    done: Tensor  # [envs] bool: the episode is over
    final: Observation | None = None  # the observation before any restart; needed only if an agent was truncated
    success: Tensor | None = None  # [envs] bool, read where done; None if the task has no such notion
    counts: Tensor | None = None  # [envs, len(count_names)], summed over each episode and reported
    arrival_reward: Tensor | None = None  # [envs, agents], to agents yet to act: logged, not learned from
    # The step's metrics, each [envs, agents] or [envs], with NaN where there is none. An unwanted one may be None.
    infos: Mapping[str, Tensor | None] | None = None
    idle: Tensor | None = None  # [envs] bool: the step only reset the environment, and is part of no episode
    shaping: Tensor | None = (
        None  # [envs, agents]: a hint that is added to the reward early in training, and never logged
    )


def require_new_life_flags(transition: Transition) -> None:
    """Check that `new_life` is set after a restart. Without it, an agent would keep its memory across episodes."""
    observation = transition.observation
    begins = transition.done[:, None] | transition.terminated | transition.truncated
    if observation.active is not None:
        begins = begins & observation.active
    if (begins & ~observation.new_life).any():
        raise EnvironmentFault(
            "new_life is false for an agent whose episode has just restarted; set it in the observation that step "
            "returns, as in new_life=done[:, None].expand(-1, agents)"
        )


class TeamEnv(ABC):
    """`num_envs` parallel environments. Tensors that it has returned must not be changed afterwards."""

    team: Team
    num_envs: int
    count_names: tuple[str, ...] = ()
    wants_state = False  # set by the trainer before `reset` when the critic reads `Observation.state`
    wants_final = False  # likewise, when `Transition.final` is read after terminations too
    wants_infos: tuple[str, ...] = ()  # likewise, the names that are read of `Transition.infos`

    @abstractmethod
    def reset(self, seed: int) -> Observation:
        """Start a new episode in every environment."""

    @abstractmethod
    def step(self, actions: Sequence[Tensor]) -> Transition:
        """Act with one `[envs, agents, columns]` tensor for each class, and restart the environments that finish."""

    def drop_episodes(self, which: Tensor) -> Observation | None:
        """Drop the episodes of the environments where `[envs]` is true, and start new ones. None if it cannot.

        Only those environments' rows of the result are read.
        """
        return None

    def set_options(self, options: Mapping[str, Any]) -> None:
        """A curriculum's values, for the episodes that start from now on. Never called with none."""
        raise BadInputError(f"{type(self).__name__} takes no curriculum, so it cannot be given {', '.join(options)}")

    def state_dict(self) -> dict[str, Any] | None:
        """Tensors and plain data that restore the environments exactly. With None, a resume starts new episodes."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} has state_dict but no load_state_dict")

    @property
    def can_draw(self) -> bool:
        return type(self).render is not TeamEnv.render

    def render(self, links: Tensor | None = None) -> NDArray[np.uint8]:
        """A picture of the first environment, with `links` `[receivers, senders]` drawn over it if it can."""
        raise BadInputError(f"{type(self).__name__} cannot draw itself; give it a render method")

    def close(self) -> None:  # noqa: B027
        """Release whatever the environments hold."""
