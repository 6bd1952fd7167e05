"""Rewards that reach an agent after it has terminated, as when a team's prize is also paid to its dead.

To learning, such an agent stays until the episode ends, on its last observation. It hears nobody, nobody hears it, and
its actions go nowhere. So every algorithm credits what it is paid later to what it did while it lived.
"""

from copy import deepcopy
from typing import Any

from hetnet_envs.adapters.flattening import flatten
from hetnet_envs.adapters.packing import EnvObservation, info_of
from hetnet_envs.adapters.pettingzoo_env import Result
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.team import Team


class LateRewards:
    """Most environments pay none, so nothing changes until one has been `seen`."""

    def __init__(self, team: Team, copies: int, seen: bool) -> None:
        self.seen, self._classes = seen, {agent: kind for kind in team.classes for agent in kind.agents}
        self._ended: list[set[Any]] = [set() for _ in range(copies)]
        self._staying: list[dict[Any, tuple[Any, Any]]] = [{} for _ in range(copies)]  # observations and infos

    def reset(self) -> None:
        for ended, staying in zip(self._ended, self._staying, strict=True):
            ended.clear()
            staying.clear()

    def follow(self, copy: int, before: EnvObservation, result: Result, after: EnvObservation) -> Result:
        """The result with each ending put off until the episode's, or until a new life takes the agent's place."""
        ended, staying = self._ended[copy], self._staying[copy]
        if not (ended or result.terminated):
            return result
        ended -= after.new_lives
        self.seen = self.seen or any(map(result.rewards.get, ended))
        leaving = set(staying) if result.done else staying.keys() & after.new_lives
        for agent in leaving:
            del staying[agent]
        if result.done:
            ended.clear()
            return result._replace(terminated=result.terminated | leaving)
        dying = result.terminated - after.new_lives
        ended |= dying
        for agent in dying if self.seen else ():
            # With one option left, its idle choices add no noise to the gradient.
            choices = ActionLayout(self._classes[str(agent)].action_space).choices
            mask = [option == 0 for options in choices for option in range(options)] or None
            info = {"position": info_of(before.infos, agent).get("position"), "action_mask": mask}
            staying[agent] = deepcopy((self._last_observation(agent, before, result), info))
        return result._replace(terminated=(result.terminated | leaving) - staying.keys())

    def with_the_dead(self, copy: int, observed: EnvObservation) -> EnvObservation:
        if not (staying := self._staying[copy]):
            return observed
        return observed._replace(
            observations={**observed.observations, **{agent: seen for agent, (seen, _) in staying.items()}},
            infos={**observed.infos, **{agent: info for agent, (_, info) in staying.items()}},
            unlinked=tuple(staying),
        )

    def _last_observation(self, agent: Any, before: EnvObservation, result: Result) -> Any:
        """Some environments give the dead none, or one that is not in their space."""
        try:
            flatten(self._classes[str(agent)].observation_space, [result.observations[agent]])
        except (ValueError, TypeError, LookupError):
            return before.observations[agent]
        return result.observations[agent]
