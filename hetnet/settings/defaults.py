"""The defaults that depend on the environment and on the algorithm. Later ones win, in the order of this file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hetnet_envs.tasks import TASK_OPTIONS, is_batched

Settings = dict[str, Any]

# An outside environment steps in Python, one copy at a time, so each of its steps is used more.
OUTSIDE_DEFAULTS: Settings = {
    "num_envs": 128,
    "rollout_steps": 8,
    "total_steps": 500_000,
    "lrate": 3e-3,
    "gamma": 0.98,  # CartPole can stall at 0.97, and Pendulum at 0.99
    "entr_final": 0.0,
    "ppo_epochs": 2,
    "encoder_layers": 2,
    "critic": "separate",  # one that shares the memory learns to count steps, and then misses what went wrong
    "critic_state": True,
    "normalize_observations": True,
    "eval_every": 20,
    "eval_episodes": 16,
    "closing_seconds": 30.0,
}
VMAS_DEFAULTS: Settings = OUTSIDE_DEFAULTS | {
    "num_envs": 256,
    "rollout_steps": 16,
    "lrate": 2e-3,
    "gamma": 0.97,
    "total_steps": 1_500_000,
    "eval_episodes": 200,
}


NO_MESSAGES: Settings = {"model": "independent", "critic": "separate"}
Q_ON_FRESH_ROLLOUTS: Settings = {
    "replay_steps": 0,
    "num_envs": 128,
    "rollout_steps": 8,
    "lrate": 3e-3,
    "ppo_epochs": 1,
    "minibatches": 4,
    "critic_state": True,
}
Q_ON_REPLAY: Settings = {
    "replay_steps": 100_000,
    "num_envs": 32,
    "rollout_steps": 16,
    "replay_batch": 512,
    "replay_updates": 4,
    "lrate": 1e-3,
    "epoch_size": 40,
    "critic_state": True,
}
# With no messages, QMIX is the baseline that papers cite (Rashid et al., 2018).
PUBLISHED_QMIX = Q_ON_REPLAY | {"td_lambda": 0.0, "agent_index": True}
FOR_BOX_ACTIONS: Settings = {
    "replay_steps": 100_000,
    "num_envs": 8,
    "rollout_steps": 4,
    "replay_batch": 256,
    "replay_updates": 8,
    "total_steps": 200_000,
    "lrate": 3e-3,
    "target_rate": 0.02,
    "td_lambda": 0.0,
    "max_grad_norm": 10.0,
    "epoch_size": 100,
    "memory": "none",
    "last_action": False,
    "critic_state": True,
}


class Tuning(NamedTuple):
    """An algorithm's defaults. With both, it takes replay where steps are costly, unless `replay_steps` is given."""

    fresh: Settings | None = None
    replay: Settings | None = None


BY_ALGORITHM = {
    "mappo": Tuning(NO_MESSAGES | {"critic_state": True}),
    "ippo": Tuning(NO_MESSAGES | {"critic_state": False}),
    "happo": Tuning(NO_MESSAGES | {"critic": "global", "critic_state": True, "own_weights": True}),
    **dict.fromkeys(["iql", "vdn", "qmix"], Tuning(Q_ON_FRESH_ROLLOUTS, Q_ON_REPLAY)),
    **dict.fromkeys(["masac", "isac", "maddpg", "iddpg"], Tuning(replay=FOR_BOX_ACTIONS)),
}


def tuned_defaults(given: Mapping[str, Any]) -> Settings:
    name = str(given.get("env_name", "predator_capture"))
    defaults = {} if name in TASK_OPTIONS else VMAS_DEFAULTS if is_batched(name) else OUTSIDE_DEFAULTS
    fresh, replay = BY_ALGORITHM.get(str(given.get("algo")), Tuning())
    if (given.get("algo"), given.get("model")) == ("qmix", "independent") and given.get("replay_steps") not in (0, "0"):
        return defaults | PUBLISHED_QMIX
    replays = given.get("replay_steps", not is_batched(name)) not in (0, "0")
    return defaults | ((replay or fresh if replays else fresh or replay) or {})


def tuned_names(algo: str) -> set[str]:
    return {name for defaults in BY_ALGORITHM.get(algo, ()) for name in defaults or ()}


# The settings whose default depends on others.
DEPENDENT = frozenset({*VMAS_DEFAULTS, *PUBLISHED_QMIX, "finite_horizon", "age_input"}).union(
    *map(tuned_names, BY_ALGORITHM)
)
