"""Rewards that reach an agent after it has terminated, as when a team's final reward is also paid to its dead agents.

For training, such an agent is kept until the episode ends, on its last observation. It neither sends nor receives
messages, and its actions are dropped. So every algorithm credits the late reward to the agent's earlier actions.
"""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from hetnet_envs.adapters.flattening import flatten
from hetnet_envs.adapters.packing import EnvObservation, info_of
from hetnet_envs.adapters.pettingzoo_env import Result
from hetnet_envs.spaces import ActionLayout, Space
from hetnet_envs.team import Team


def _idle_mask(action_space: Space) -> list[bool] | None:
    """Allows only the first option of each choice, so that a kept agent's choices add no noise to the gradient."""
    return [option == 0 for options in ActionLayout(action_space).choices for option in range(options)] or None


class LateRewards:
    """Keeps terminated agents in the batch. It starts to do so only once a late reward has been `seen`."""

    def __init__(self, team: Team, num_envs: int, seen: bool) -> None:
        self.seen, self._classes = seen, {agent: kind for kind in team.classes for agent in kind.agents}
        self._idle_masks = {kind.name: _idle_mask(kind.action_space) for kind in team.classes}
        self._ended: list[set[Any]] = [set() for _ in range(num_envs)]
        self._kept: list[dict[Any, tuple[Any, Any]]] = [{} for _ in range(num_envs)]  # observations and infos

    def reset(self, env_indices: Iterable[int]) -> None:
        for index in env_indices:
            self._ended[index].clear()
            self._kept[index].clear()

    def follow(self, env_index: int, before: EnvObservation, result: Result, after: EnvObservation) -> Result:
        """`result` with each termination put off until the episode ends, or until a new agent takes the slot."""
        ended, kept = self._ended[env_index], self._kept[env_index]
        if not (ended or result.terminated):
            return result
        ended -= after.new_lives
        self.seen = self.seen or any(map(result.rewards.get, ended))
        leaving = set(kept) if result.done else kept.keys() & after.new_lives
        for agent in leaving:
            del kept[agent]
        if result.done:
            ended.clear()
            return result._replace(terminated=result.terminated | leaving)
        just_ended = result.terminated - after.new_lives
        ended |= just_ended
        for agent in just_ended if self.seen else ():
            # Copied, since an environment may reuse its arrays.
            observation = deepcopy(self._last_observation(agent, before, result))
            position = deepcopy(info_of(before.infos, agent).get("position"))
            mask = self._idle_masks[self._classes[str(agent)].name]
            kept[agent] = observation, {"position": position, "action_mask": mask}
        return result._replace(terminated=(result.terminated | leaving) - kept.keys())

    def with_kept_agents(self, env_index: int, observed: EnvObservation) -> EnvObservation:
        """`observed` with the terminated agents added, as agents that can neither send nor receive."""
        if not (kept := self._kept[env_index]):
            return observed
        return observed._replace(
            observations={**observed.observations, **{agent: seen for agent, (seen, _) in kept.items()}},
            infos={**observed.infos, **{agent: info for agent, (_, info) in kept.items()}},
            unlinked=tuple(kept),
        )

    def _last_observation(self, agent: Any, before: EnvObservation, result: Result) -> Any:
        """The agent's final observation, or the one before if that is missing or outside its space."""
        try:
            flatten(self._classes[str(agent)].observation_space, [result.observations[agent]])
        except (ValueError, TypeError, LookupError):
            return before.observations[agent]
        return result.observations[agent]
