"""A Gymnasium `VectorEnv`, in any of its autoreset modes, as a batched environment."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from torch import Tensor

from hetnet_envs.adapters.envpool import is_pool, require_lockstep, seeded_anew
from hetnet_envs.adapters.normalizing_wrappers import WrapperStatistics
from hetnet_envs.adapters.opened_envs import OpenedEnvs
from hetnet_envs.adapters.single_agent import Flags, Info, Played, Seen, SingleAgentBatch, team_of_one
from hetnet_envs.interface import Observation, Transition
from hetnet_envs.spaces import Space
from hetnet_envs.support.errors import BadInputError, EnvironmentFault

NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"  # the values of Gymnasium's `AutoresetMode`


class InfoRows(Sequence[Info]):
    """A vector environment's one dictionary of arrays, read as a dictionary for each environment."""

    def __init__(self, infos: Info, count: int) -> None:
        self.infos, self.count_of_envs = infos, count

    def __len__(self) -> int:
        return self.count_of_envs

    def __getitem__(self, row: Any) -> Any:
        return self._row(self.infos, range(len(self))[row])

    def perceived(self) -> list[Info]:
        """Only the keys that are part of an observation. Most environments have none, and then this costs nothing."""
        kept = {key: values for key, values in self.infos.items() if key.lstrip("_") in ("action_mask", "position")}
        return list(InfoRows(kept, len(self))) if kept else [{}] * len(self)

    def _row(self, infos: Info, row: int) -> Info:
        """Under `_key`, Gymnasium flags the environments that have reported `key`."""
        own = {}
        for key, values in infos.items():
            is_flags = str(key).startswith("_") and key[1:] in infos
            if is_flags or (f"_{key}" in infos and not infos[f"_{key}"][row]):
                continue
            if isinstance(values, Mapping):
                own[key] = self._row(values, row)
            else:
                own[key] = values[row] if np.shape(values)[:1] == (len(self),) else values
        return own


def _unstacked(space: Space, stacked: Any) -> Sequence[Any]:
    """Each environment's observation. A plain array serves as it is."""
    if isinstance(space, spaces.Dict):
        parts = [_unstacked(part, stacked[key]) for key, part in space.items()]
        return [dict(zip(space, values, strict=True)) for values in zip(*parts, strict=True)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*map(_unstacked, space, stacked), strict=True))
    rows: Sequence[Any] = stacked
    return rows


class VectorBatch(SingleAgentBatch):
    def __init__(
        self,
        env: Any,
        opened: OpenedEnvs,
        device: torch.device,
        classes: Mapping[str, Sequence[str]] | None,
        max_set_size: int,
    ) -> None:
        self.env, inner = env, env.unwrapped
        require_lockstep(inner)
        mode = env.metadata.get("autoreset_mode", NEXT_STEP)
        self.mode = getattr(mode, "value", mode)
        if self.mode not in (NEXT_STEP, SAME_STEP, DISABLED):
            raise BadInputError(f"the environment's autoreset_mode is {mode!r}, but must be an AutoresetMode")
        if isinstance(inner, AsyncVectorEnv) and any(inner.call("has_wrapper_attr", "update_running_mean")):
            raise BadInputError(
                "the statistics of a NormalizeObservation or NormalizeReward inside an AsyncVectorEnv cannot be saved; "
                "leave the wrapper out, since training normalizes by itself"
            )
        self._has_mask_method = hasattr(inner, "call") and all(inner.call("has_wrapper_attr", "action_masks"))
        masks = "apart" if self._has_mask_method else "infos" if "action_mask" in env.reset()[1] else None
        team = team_of_one(env.single_observation_space, env.single_action_space, classes, max_set_size, masks)
        statistics = WrapperStatistics([env]).including(getattr(inner, "envs", ()))
        super().__init__(team, env.num_envs, opened, device, statistics)
        self._restarting = np.zeros(self.num_envs, bool)  # in NEXT_STEP mode: the next step only resets these

    @property
    def shown(self) -> Any:
        return self.env

    def declared_spaces(self) -> Iterable[Space]:
        return [self.env.single_observation_space]

    def set_options(self, options: Mapping[str, Any]) -> None:
        if self.mode != DISABLED:
            raise BadInputError(
                f"a vector environment that resets itself cannot be given {', '.join(options)}; make it with "
                "autoreset_mode=AutoresetMode.DISABLED"
            )
        self.options = options

    def reset(self, seed: int) -> Observation:
        if is_pool(self.env.unwrapped):
            self.env = seeded_anew(self.env, seed)
            observations, infos = self.env.reset()
        else:
            observations, infos = self.env.reset(seed=seed, options=deepcopy(dict(self.options)) or None)
        self.steps[:], self._restarting = 0, np.zeros(self.num_envs, bool)
        return self.observation(self._read_all(observations, infos), np.ones(self.num_envs, bool))

    def step(self, actions: Sequence[Tensor]) -> Transition:
        observations, rewards, terminated, truncated, infos = self.env.step(self._stacked(actions))
        played = self.read_step(rewards, terminated, truncated, InfoRows(infos, self.num_envs))
        if self.mode == NEXT_STEP:
            return self._restart_next_step(played, observations, infos)
        if self.mode == SAME_STEP:
            return self._restarted_already(played, observations, infos)
        return self._restart_now(played, observations, infos)

    def _restart_next_step(self, played: Played, observations: Any, infos: Info) -> Transition:
        """An environment that is done spends the next step on its reset. The agent is absent from that step."""
        idle = self._restarting
        played = Played(played.rewards * ~idle, played.terminated & ~idle, played.truncated & ~idle, played.infos)
        done = played.done
        self._restarting, self.steps[idle] = done, 0
        if self.wants_infos:
            played = played._replace(infos=[{} if skips else played.infos[row] for row, skips in enumerate(idle)])
        seen = self._read_all(observations, infos, played)
        final = self.observation(seen, np.zeros_like(done)) if len(self.needs_final(played)) else None
        transition = self.outcome(played)
        return transition(self.observation(seen, idle, ~done), final=final, idle=self._tensor(idle))

    def _restarted_already(self, played: Played, observations: Any, infos: Info) -> Transition:
        done, rows, last = played.done, self.needs_final(played), None
        if done.any():
            if "final_obs" not in infos:
                raise EnvironmentFault("the autoreset mode is SAME_STEP, but an episode ended with no final_obs info")
            endings = InfoRows(infos.get("final_info", {}), self.num_envs)
            if self.wants_infos:
                played = played._replace(
                    infos=[(endings if over else played.infos)[row] for row, over in enumerate(done)]
                )
            else:
                played = played._replace(infos=endings)
            if len(rows):
                last = self.read(rows, [infos["final_obs"][row] for row in rows], [endings[row] for row in rows])
        transition = self.outcome(played)
        self.steps[done] = 0
        seen = self._read_all(observations, infos)
        return transition(self.observation(seen, done), final=self.with_last(seen, rows, last))

    def _restart_now(self, played: Played, observations: Any, infos: Info) -> Transition:
        done, transition = played.done, self.outcome(played)
        seen = self._read_all(observations, infos, played)
        final = self.observation(seen, np.zeros_like(done)) if len(self.needs_final(played)) else None
        if done.any():
            if self.on_ending and done[0]:
                self.on_ending()
            pairs = zip(self._reset_some(done), seen, strict=True)
            seen = Seen(*(np.where(done[:, None], new, old) for new, old in pairs))
        return transition(self.observation(seen, done), final=final)

    def drop_episodes(self, which: Tensor) -> Observation | None:
        if self.mode != DISABLED:  # one that resets itself need not heed a reset_mask
            return None
        flags = np.array(which.numpy(force=True))
        return self.observation(self._reset_some(flags), flags)

    def _reset_some(self, which: Flags) -> Seen:
        self.steps[which] = 0
        return self._read_all(*self.env.reset(options={**deepcopy(dict(self.options)), "reset_mask": which.copy()}))

    def _read_all(self, observations: Any, infos: Info, played: Played | None = None) -> Seen:
        """With `played`, the last observations of terminated agents are left at 0, since they need not be valid."""
        rows = _unstacked(self.kind.observation_space, observations)
        perceived = InfoRows(infos, self.num_envs).perceived()
        if self._has_mask_method:
            masks = self.env.unwrapped.call("action_masks")
            perceived = [{"action_mask": mask, **info} for mask, info in zip(masks, perceived, strict=True)]
        if played is None or self.wants_final or not played.terminated.any():
            return self.read(self.everyone, rows, perceived)
        kept = np.flatnonzero(~played.terminated)
        seen = self.blank(self.num_envs)
        if len(kept):
            chosen = rows[kept] if isinstance(rows, np.ndarray) else [rows[row] for row in kept.tolist()]
            seen.put(kept, self.read(kept, chosen, [perceived[row] for row in kept]))
        return seen

    def _stacked(self, actions: Sequence[Tensor]) -> Any:
        space, members = self.kind.action_space, self.members(actions)
        if isinstance(space, spaces.Dict | spaces.Tuple):
            empty: Any = create_empty_array(space, self.num_envs)
            return concatenate(space, members, empty)
        return np.array(members, space.dtype)

    def _draw(self) -> Any:
        return self.env.render()[0]

    def close(self) -> None:
        self.env.close()  # and not what was opened, which `seeded_anew` may have replaced
