"""Several instances of a PettingZoo parallel environment, as one batched environment."""

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.adapters.adapter import Adapter
from hetnet_envs.adapters.infos import COMMON, names_in, read_metric
from hetnet_envs.adapters.late_rewards import LateRewards
from hetnet_envs.adapters.mask_methods import has_mask_method
from hetnet_envs.adapters.normalizing_wrappers import WrapperStatistics
from hetnet_envs.adapters.opened_envs import OpenedEnvs
from hetnet_envs.adapters.other_interfaces import pettingzoo_reset
from hetnet_envs.adapters.packing import EnvObservation, Packer, info_of
from hetnet_envs.adapters.pettingzoo_env import Result, TrackedEnv, checked_rewards, state_space_of
from hetnet_envs.adapters.taking_turns import TakingTurns
from hetnet_envs.interface import Observation, Transition
from hetnet_envs.sets import bounded
from hetnet_envs.spaces import ActionLayout, Space, without_text
from hetnet_envs.support.errors import BadInputError
from hetnet_envs.team import AgentClass, Team, find_classes


def find_team(
    env: Any,
    classes: Mapping[str, Sequence[str]] | None,
    max_set_size: int,
    options: Mapping[str, Any],
    agent_order: Sequence[str] = (),
) -> Team:
    """The team that `env` has. If `agent_order` lists the same agents, it replaces the environment's order."""
    if not getattr(env, "possible_agents", None):
        raise BadInputError(
            "the environment has no possible_agents; list there every agent that can ever appear, "
            "so that the team's classes are known at the start"
        )
    spaces = {
        str(agent): (bounded(without_text(env.observation_space(agent))[0], max_set_size), env.action_space(agent))
        for agent in env.possible_agents
    }
    if spaces.keys() == set(agent_order):
        spaces = {agent: spaces[agent] for agent in agent_order}
    found = find_classes(spaces, classes)
    infos = pettingzoo_reset(env, 0, options)[1] or {}
    masked = {str(agent) for agent in env.possible_agents if info_of(infos, agent).get("action_mask") is not None}

    def with_masks(kind: AgentClass) -> AgentClass:
        if not ActionLayout(kind.action_space).choices:
            return kind
        if has_mask_method(env):
            return replace(kind, masks="apart")
        return replace(kind, masks="infos") if masked.intersection(kind.agents) else kind

    return Team(list(map(with_masks, found)), state_space_of(env), takes_turns=isinstance(env, TakingTurns))


class PettingZooBatch(Adapter):
    def __init__(self, team: Team, envs: Sequence[Any], opened: OpenedEnvs, device: torch.device) -> None:
        super().__init__(team, len(envs), opened, device, WrapperStatistics(envs))
        self.packer, self.shown = Packer(team, device), getattr(envs[0], "unwrapped", envs[0])
        self.envs = opened.call_all({index: partial(TrackedEnv, env) for index, env in enumerate(envs)})
        self.agents = sorted(envs[0].possible_agents, key=self.packer.slots.__getitem__)
        self.late_rewards: LateRewards | None = None

    def declared_spaces(self) -> Iterable[Space]:
        return map(self.envs[0].env.observation_space, self.agents)

    def credit_late_rewards(self, seen: bool = False) -> LateRewards:
        """Keep terminated agents for the rewards that reach them later. Only training needs this."""
        self.late_rewards = LateRewards(self.team, self.num_envs, seen)
        return self.late_rewards

    def reset(self, seed: int) -> Observation:
        for tracked in self.envs:
            tracked.wants_state, tracked.wants_final = self.wants_state, self.wants_final
        self._restart({index: seed + index for index in range(self.num_envs)})
        return self._begun(range(self.num_envs))

    def drop_episodes(self, which: Tensor) -> Observation:
        rows = which.nonzero().flatten().tolist()
        self._restart(dict.fromkeys(rows))
        return self._begun(rows)

    def _begun(self, rows: Iterable[int]) -> Observation:
        if self.late_rewards:
            self.late_rewards.reset(rows)
        return self._pack(self._observed())

    def _observed(self) -> list[EnvObservation]:
        return [tracked.observed for tracked in self.envs]

    def _pack(self, observed: list[EnvObservation]) -> Observation:
        if self.late_rewards and self.late_rewards.seen:
            observed = list(map(self.late_rewards.with_kept_agents, range(self.num_envs), observed))
        return self.packer.pack(observed, self.wants_state)

    def step(self, actions: Sequence[Tensor]) -> Transition:
        chosen = self.packer.unpack(actions, [tracked.env.agents for tracked in self.envs])
        if self.late_rewards:
            before = self._observed()
            results = self._play(chosen)
            results = list(map(self.late_rewards.follow, range(self.num_envs), before, results, self._observed()))
        else:
            results = self._play(chosen)
        infos = self._metrics([(result.infos, result.living) for result in results]) if self.wants_infos else None
        final = None
        if any(result.truncated or (self.wants_final and result.terminated) for result in results):
            # Packed before any restart, since an environment may reuse its arrays.
            final = self._pack([result.final for result in results])
        reward = self._rewards(results)
        terminated, truncated = np.zeros((2, *reward.shape), bool)
        for row, result in enumerate(results):
            if result.terminated or result.truncated:
                terminated[row] = list(map(result.terminated.__contains__, self.agents))
                truncated[row] = list(map(result.truncated.__contains__, self.agents))
            self.reports_success |= result.success is not None
        if self.on_ending and results[0].done:
            self.on_ending()
        self._restart({row: None for row, result in enumerate(results) if result.done})
        has_success = self.reports_success and not self.team.sides  # with sides, each one's success is in `infos`
        return Transition(
            self._pack(self._observed()),
            self._tensor(reward),
            self._tensor(terminated),
            self._tensor(truncated),
            self._tensor(np.array([result.done for result in results])),
            final,
            self._tensor(np.array([bool(result.success) for result in results])) if has_success else None,
            infos=infos,
        )

    def _rewards(self, results: list[Result]) -> NDArray[np.float32]:
        def table(by_env: Iterable[Mapping[Any, Any]]) -> NDArray[np.float32]:
            return np.array([list(map(rewards.get, self.agents, repeat(0.0))) for rewards in by_env], np.float32)

        with suppress(TypeError, ValueError):
            if (numbers := table(result.rewards for result in results)).ndim == 2 and np.isfinite(numbers).all():
                return numbers
        steps = (observed.step for observed in self._observed())
        return table(map(checked_rewards, (result.rewards for result in results), steps))

    def _play(self, chosen: list[dict[Any, Any]]) -> list[Result]:
        if self.opened.threaded:
            calls = {index: partial(_step, self.envs[index], actions) for index, actions in enumerate(chosen)}
            return self.opened.call_all(calls)
        # All environments step before any is read: two tight loops are faster than one that does both.
        raw = [tracked.env.step(actions) for tracked, actions in zip(self.envs, chosen, strict=True)]
        return [tracked.follow(result) for tracked, result in zip(self.envs, raw, strict=True)]

    def _restart(self, seeds: Mapping[int, int | None]) -> None:
        self.opened.call_all({i: partial(self.envs[i].reset, seed, self.options) for i, seed in seeds.items()})

    def observed_infos(self) -> dict[str, Tensor | None]:
        """Like `Transition.infos`, but those that came with the present observation."""
        return self._metrics([(observed.infos, observed.observations) for observed in self._observed()])

    def _metrics(self, by_env: list[tuple[Mapping[Any, Any], Container[Any]]]) -> dict[str, Tensor | None]:
        """From each environment's infos, and the agents whose own count."""
        if not self._info_names.issuperset(self.wants_infos):
            for infos, _ in by_env:
                for key, info in infos.items():
                    is_agent_or_common = isinstance(info, Mapping) and (key == COMMON or str(key) in self.packer.slots)
                    self._info_names.update(names_in(info if is_agent_or_common else {key: info}))
        metrics: dict[str, Tensor | None] = dict.fromkeys(self._info_names)
        steps = [tracked.observed.step for tracked in self.envs]
        for name in self._info_names.intersection(self.wants_infos):
            stepped = zip(by_env, steps, strict=True)
            rows = [read_metric(infos, name, self.agents, living, step) for (infos, living), step in stepped]
            metrics[name] = self._tensor(np.array(rows))
        return metrics

    def _draw(self) -> Any:
        return self.envs[0].env.render()


def _step(tracked: TrackedEnv, actions: dict[Any, Any]) -> Result:
    return tracked.follow(tracked.env.step(actions))
