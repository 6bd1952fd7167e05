"""`--action_filter`, as part of the environment. The policy learns what to propose, given that the filter follows."""

from collections.abc import Sequence

from torch import Tensor

from hetnet.rollouts.scripts import ActionFilter
from hetnet.settings.groups import FILTERED
from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.support.records import where_rows
from hetnet_envs.wrappers.wrapper import Wrapper


class Filtered(Wrapper):
    def __init__(self, inner: TeamEnv, action_filter: ActionFilter) -> None:
        super().__init__(inner, inner.team)
        self.action_filter = action_filter
        self._filtered: tuple[list[Tensor], Tensor] | None = None  # of the present step, since a filter may keep state

    def reset(self, seed: int) -> Observation:
        wanted = self.wants_infos
        self.wants_infos = tuple(name for name in wanted if name != FILTERED)
        self._observation, self._filtered, self.wants_infos = super().reset(seed), None, wanted
        self.action_filter.reset(self.num_envs)
        return self._observation

    def drop_episodes(self, which: Tensor) -> Observation | None:
        if (starts := super().drop_episodes(which)) is not None:
            self._observation = where_rows(which, starts, self._observation)
            self.action_filter.restart(which)
        return starts

    def joint_actions(self, actions: Sequence[Tensor]) -> list[Tensor]:
        self._filtered = self._filtered or self.action_filter.apply(self._observation, actions)
        return super().joint_actions(self._filtered[0])

    def step(self, actions: Sequence[Tensor]) -> Transition:
        taken, changed = self._filtered or self.action_filter.apply(self._observation, actions)
        result = self.inner.step(taken)
        self._observation, self._filtered = result.observation, None
        self.action_filter.after_step(result.done)
        return result._replace(infos={**(result.infos or {}), FILTERED: changed})

    def state_dict(self) -> None:
        """A filter's state is not saved, so a resumed run starts new episodes."""
