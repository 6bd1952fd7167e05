"""A VMAS scenario, which is batched already and stays on its device."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.adapters.infos import look_up, names_in
from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.spaces import Space
from hetnet_envs.support.errors import EnvironmentFault, refuse_unknown
from hetnet_envs.support.importing import import_module
from hetnet_envs.support.options import as_declared
from hetnet_envs.team import Team, find_classes

DEFAULT_MAX_STEPS = 100  # VMAS has no limit of its own, and many scenarios never end


def _converted(space: Any) -> Space:
    """VMAS describes itself with the spaces of the old `gym` package."""
    if hasattr(space, "spaces"):
        return spaces.Dict({key: _converted(space[key]) for key in sorted(space.spaces)})
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    return spaces.Discrete(space.n) if hasattr(space, "n") else spaces.Box(space.low, space.high)


def _flat(observed: Any) -> Tensor:
    if isinstance(observed, Mapping):
        return torch.cat([_flat(observed[key]) for key in sorted(observed)], 1)
    flat = torch.as_tensor(observed, dtype=torch.float32)
    return flat if flat.dim() == 2 else flat.reshape(len(flat), -1)


class VmasBatch(TeamEnv):
    def __init__(
        self,
        scenario: Any,
        options: Mapping[str, Any],
        num_envs: int,
        device: torch.device,
        classes: Mapping[str, Sequence[str]] | None,
    ) -> None:
        """`scenario` is one of VMAS's own by its name, or an instance of its `BaseScenario`."""
        vmas = import_module("vmas")
        if isinstance(scenario, str):
            refuse_unknown([scenario], [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios], "VMAS scenario")
        options = as_declared(vmas.make_env, options, unsaid_are_flags=isinstance(scenario, str))
        options = {"max_steps": DEFAULT_MAX_STEPS, "clamp_actions": True, **options}
        self._shared_rng_states = vmas.simulator.environment.Environment.vmas_random_state
        self._rng_states = [torch.Generator().get_state(), np.random.RandomState(0).get_state(), Random(0).getstate()]
        self._device = device
        self._gpu_rng_state = torch.Generator(device).get_state() if device.type == "cuda" else None
        with self._own_rng():
            self.env = vmas.make_env(scenario, num_envs, device, dict_spaces=True, terminated_truncated=True, **options)
        self.num_envs = num_envs
        self.bodies = {agent.name: agent for agent in self.env.agents}
        found = {
            name: (_converted(self.env.observation_space[name]), _converted(self.env.action_space[name]))
            for name in self.bodies
        }
        self.team = Team(find_classes(found, classes))

    @contextmanager
    def _own_rng(self) -> Iterator[None]:
        """Swap in this batch's random states. VMAS shares one set, so an evaluation would change training's."""
        others, self._shared_rng_states[:] = self._shared_rng_states[:], self._rng_states
        try:
            with self._own_gpu_rng():
                yield
        finally:
            self._rng_states, self._shared_rng_states[:] = self._shared_rng_states[:], others

    @contextmanager
    def _own_gpu_rng(self) -> Iterator[None]:
        """VMAS sets aside the CPU's generator alone, yet it seeds every GPU's, from which actions are drawn too."""
        uses_gpus = self._gpu_rng_state is not None or torch.cuda.is_initialized()
        others = torch.cuda.get_rng_state_all() if uses_gpus else []
        if self._gpu_rng_state is not None:
            torch.cuda.set_rng_state(self._gpu_rng_state, self._device)
        try:
            yield
        finally:
            if self._gpu_rng_state is not None:
                self._gpu_rng_state = torch.cuda.get_rng_state(self._device)
            torch.cuda.set_rng_state_all(others)

    def _observation(self, observed: Mapping[str, Any], restarted: Tensor) -> Observation:
        features = tuple(torch.stack([_flat(observed[name]) for name in kind.agents], 1) for kind in self.team.classes)
        for kind, seen in zip(self.team.classes, features, strict=True):
            self._require_finite(seen, kind.agents, "observation")
        positions = torch.stack([self.bodies[name].state.pos for name in self.team.agents], 1)
        return Observation(features, restarted[:, None].expand(-1, len(self.bodies)), positions=positions)

    def _require_finite(self, values: Tensor, agents: Sequence[str], what: str) -> None:
        """Check `[envs, agents, ...]` values. The sum is a quick first test, but it may overflow by itself."""
        if not math.isfinite(values.sum()) and not values.isfinite().all():
            env_index, agent, *_ = (~values.isfinite()).nonzero()[0].tolist()
            raise EnvironmentFault(
                f"the {what} of {agents[agent]} at step {int(self.env.steps[env_index])} holds NaN or infinity"
            )

    def reset(self, seed: int) -> Observation:
        with self._own_rng():
            return self._observation(self.env.reset(seed=seed), torch.ones_like(self.env.steps, dtype=torch.bool))

    def step(self, actions: Sequence[Tensor]) -> Transition:
        with self._own_rng():
            return self._step(actions)

    def _step(self, actions: Sequence[Tensor]) -> Transition:
        chosen = dict(zip(self.team.agents, (action for kind in actions for action in kind.unbind(1)), strict=True))
        observed, rewards, solved, out_of_time, agent_infos = self.env.step(chosen)
        infos = self._metrics(agent_infos) if self.wants_infos else None
        reward = torch.stack([rewards[name].reshape(-1) for name in self.team.agents], 1).float()
        self._require_finite(reward, self.team.agents, "reward")
        done = solved | out_of_time
        observation = final = self._observation(observed, torch.zeros_like(done))
        if finished := bool(done.any()):
            observation = self._restart(done)
        terminated, truncated = (flag[:, None].expand_as(reward) for flag in (solved, out_of_time & ~solved))
        return Transition(observation, reward, terminated, truncated, done, final if finished else None, infos=infos)

    def drop_episodes(self, which: Tensor) -> Observation:
        with self._own_rng():
            return self._restart(which)

    def _restart(self, which: Tensor) -> Observation:
        if len(indices := which.nonzero().flatten().tolist()) == self.num_envs:
            self.env.reset(return_observations=False)
        else:
            for env_index in indices:
                self.env.reset_at(env_index, return_observations=False)
        return self._observation(self.env.get_from_scenario(True, False, False, False)[0], which)

    def _metrics(self, agent_infos: Mapping[str, Any]) -> dict[str, Tensor | None]:
        metrics: dict[str, Tensor | None] = dict.fromkeys(
            name for info in agent_infos.values() for name in names_in(info)
        )
        for name in metrics.keys() & self.wants_infos:
            table = metrics[name] = self.env.steps.new_full(
                (self.num_envs, len(agent_infos)), math.nan, dtype=torch.float64
            )
            for column, agent in enumerate(self.team.agents):
                if (values := look_up(agent_infos[agent], name)) is None:
                    continue
                if values.numel() != self.num_envs:
                    raise EnvironmentFault(
                        f"the info {name!r} has the shape {list(values.shape)}, but info_metrics needs one number"
                    )
                table[:, column] = values.flatten()
        return metrics

    def set_options(self, options: Mapping[str, Any]) -> None:
        """A scenario's reset takes no options, so they are its attributes."""
        scenario = self.env.scenario
        refuse_unknown(options, [name for name in dir(scenario) if name[0] != "_"], "attribute of the scenario")
        for name, value in options.items():
            setattr(scenario, name, value)

    @property
    def can_draw(self) -> bool:
        return "DISPLAY" in os.environ

    def render(self, links: Tensor | None = None) -> NDArray[np.uint8]:
        return np.array(self.env.render(mode="rgb_array"), np.uint8)
