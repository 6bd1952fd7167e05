"""Copies of a PettingZoo parallel environment, as one batched environment."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.adapters.infos import COMMON, names_in, read_figure
from hetnet_envs.adapters.opened_copies import OpenedCopies
from hetnet_envs.adapters.packing import Packer
from hetnet_envs.adapters.pettingzoo_copy import Copy, Result, state_space_of
from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.sets import bounded
from hetnet_envs.support.errors import BadInputError
from hetnet_envs.team import Team, find_classes


def find_team(
    env: Any, classes: Mapping[str, Sequence[str]] | None, max_set_size: int, options: Mapping[str, Any]
) -> Team:
    if not getattr(env, "possible_agents", None):
        raise BadInputError(
            "the environment has no possible_agents; list there every agent that can ever appear, "
            "so that the team's classes are known at the start"
        )
    spaces = {
        str(agent): (bounded(env.observation_space(agent), max_set_size), env.action_space(agent))
        for agent in env.possible_agents
    }
    return Team(find_classes(spaces, classes), state_space_of(env, options))


class PettingZooCopies(TeamEnv):
    def __init__(self, team: Team, envs: Sequence[Any], opened: OpenedCopies, device: torch.device) -> None:
        self.team, self.num_envs, self.opened = team, len(envs), opened
        self.packer = Packer(team, device)
        self.copies = opened.call_all({index: partial(Copy, env) for index, env in enumerate(envs)})
        self.agents = sorted(envs[0].possible_agents, key=self.packer.slots.__getitem__)
        self.options: Mapping[str, Any] = {}
        self.reports_success = False
        self.on_ending: Callable[[], None] | None = None  # called while the first copy shows its episode's end
        self._info_names: set[str] = set()

    def set_options(self, options: Mapping[str, Any]) -> None:
        self.options = options

    def reset(self, seed: int) -> Observation:
        for copy in self.copies:
            copy.wants_state = self.wants_state
        self._restart({index: seed + index for index in range(self.num_envs)})
        return self.packer.pack([copy.observed for copy in self.copies], self.wants_state)

    def step(self, actions: Sequence[Tensor]) -> Transition:
        chosen = self.packer.unpack(actions, [copy.env.agents for copy in self.copies])
        results = self._play(chosen)
        infos = self._figures(results) if self.wants_infos else None
        final = None
        if any(result.truncated for result in results):  # packed before any restart: an environment may reuse arrays
            final = self.packer.pack([result.final for result in results], self.wants_state)
        reward = np.array([list(map(it.rewards.get, self.agents, repeat(0.0))) for it in results], np.float32)
        terminated, truncated = np.zeros((2, *reward.shape), bool)
        for row, result in enumerate(results):
            if result.terminated or result.truncated:
                terminated[row] = list(map(result.terminated.__contains__, self.agents))
                truncated[row] = list(map(result.truncated.__contains__, self.agents))
            self.reports_success |= result.success is not None
        if self.on_ending and results[0].done:
            self.on_ending()
        self._restart({row: None for row, result in enumerate(results) if result.done})
        judged = self.reports_success and not self.team.sides  # each side has its own, which `infos` tell
        return Transition(
            self.packer.pack([copy.observed for copy in self.copies], self.wants_state),
            self._tensor(reward),
            self._tensor(terminated),
            self._tensor(truncated),
            self._tensor([result.done for result in results]),
            final,
            self._tensor([bool(result.success) for result in results]) if judged else None,
            infos=infos,
        )

    def _play(self, chosen: list[dict[Any, Any]]) -> list[Result]:
        if self.opened.threaded:
            return self.opened.call_all({i: partial(_step, self.copies[i], it) for i, it in enumerate(chosen)})
        # All copies step before any is read: two tight loops are faster than one that does both.
        raw = [copy.env.step(actions) for copy, actions in zip(self.copies, chosen, strict=True)]
        return [copy.follow(result) for copy, result in zip(self.copies, raw, strict=True)]

    def _restart(self, seeds: Mapping[int, int | None]) -> None:
        self.opened.call_all({i: partial(self.copies[i].reset, seed, self.options) for i, seed in seeds.items()})

    def _figures(self, results: list[Result]) -> dict[str, Tensor | None]:
        if not self._info_names.issuperset(self.wants_infos):
            for result in results:
                for key, info in result.infos.items():
                    by_whom = isinstance(info, Mapping) and (key == COMMON or str(key) in self.packer.slots)
                    self._info_names.update(names_in(info if by_whom else {key: info}))
        figures: dict[str, Tensor | None] = dict.fromkeys(self._info_names)
        steps = [copy.observed.step for copy in self.copies]
        for name in self._info_names.intersection(self.wants_infos):
            by_copy = zip(results, steps, strict=True)
            rows = [read_figure(result.infos, name, self.agents, result.living, step) for result, step in by_copy]
            figures[name] = self._tensor(np.array(rows))
        return figures

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.packer.device)

    @property
    def draws(self) -> bool:
        return getattr(self.copies[0].env.unwrapped, "render_mode", None) == "rgb_array"

    @property
    def can_draw(self) -> bool:
        """If it were made with that `render_mode`."""
        return self.draws or "rgb_array" in (self.metadata.get("render_modes") or ())

    @property
    def metadata(self) -> Mapping[str, Any]:
        return getattr(self.copies[0].env.unwrapped, "metadata", None) or {}

    def render(self, links: Tensor | None = None) -> NDArray[np.uint8]:
        if not self.draws:
            raise BadInputError("this environment draws itself only with --env_args render_mode=rgb_array")
        return np.array(self.opened.call(0, self.copies[0].env.render), np.uint8)

    def close(self) -> None:
        self.opened.close()


def _step(copy: Copy, actions: dict[Any, Any]) -> Result:
    return copy.follow(copy.env.step(actions))
