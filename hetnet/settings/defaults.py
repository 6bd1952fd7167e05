"""The defaults that depend on the environment and on the algorithm. Later ones win, in the order of this file."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from hetnet.settings import reference
from hetnet.settings.scenario import NONE
from hetnet_envs.tasks import JAXMARL, TASK_OPTIONS, forbids_talking, is_batched

Settings = dict[str, Any]

# Outside environments step in Python, one at a time, so each step is costly and is learned from more often.
OUTSIDE_DEFAULTS: Settings = {
    "num_envs": 128,
    "rollout_steps": 8,
    "total_steps": 500_000,
    "lrate": 3e-3,
    "gamma": 0.98,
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
JAXMARL_DEFAULTS: Settings = {"num_envs": 128, "total_steps": 3_000_000, "eval_every": 50, "eval_episodes": 256}

# PPO's, which are meant to need no tuning. docs/algorithms.md gives the reason for each.
PPO_DEFAULTS: Settings = {
    "gamma": 0.998,
    "finite_horizon": True,
    "stagger": True,
    "novelty": 0.25,
    "entr": 0.003,
    "entr_final": 0.0,
    "min_entropy": 0.3,
    "optimizer": "soap",
    "lrate": 1e-2,
    "max_kl": 0.02,
    "encoder_layers": 2,
    "normalize_observations": True,
    "dot_attention": True,
    "critic": "joint",
    "critic_state": True,
}
# A policy that starts out good is lost to advantages from an untrained critic, and to a bonus for going elsewhere.
FROM_A_POLICY: Settings = {"warmup": 0.05, "novelty": 0.0}
FROM_A_TEACHER: Settings = FROM_A_POLICY | {"gae_lambda": None}
REGULATED = {"max_kl": "lrate", "min_entropy": "entr"}  # a value that the user gives is followed exactly
PPO_ON_COSTLY_STEPS: Settings = {"num_envs": 32, "rollout_steps": 64, "epoch_size": 5, "total_steps": 1_000_000}
PPO_ON_BUILT_IN_TASKS: Settings = {"num_envs": 128, "rollout_steps": 16, "total_steps": 500_000}
PPO_NAMES = {*PPO_DEFAULTS, *PPO_ON_COSTLY_STEPS}
BATCH, SHORTEST_ROLLOUT = 2048, 8
LONG_RUNS = (4e6, 8e6, 16e6)  # on a built-in task, each of these totals that a run reaches doubles its batch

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
PUBLISHED_QMIX = Q_ON_REPLAY | {"td_lambda": 0.0, "agent_index": True}  # Rashid et al., 2018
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
    """An algorithm's defaults. With both `fresh` and `replay`, it takes `replay` where steps are costly."""

    fresh: Settings | None = None  # when it learns from fresh rollouts
    replay: Settings | None = None  # when it has a replay buffer; a given `replay_steps` decides between the two
    no_messages: Settings | None = None  # in the place of both under `--model independent`, unless replay is off
    own: Settings | None = None  # what a user's subclass adds
    is_ppo: bool = False  # it starts from `PPO_DEFAULTS`

    def names(self) -> set[str]:
        return {name for defaults in (self.fresh, self.replay, self.own) for name in defaults or ()}

    def defaults(self, given: Mapping[str, Any], steps_are_costly: bool) -> Settings:
        own = self.own or {}
        chosen = own | dict(given)
        has_replay = chosen["replay_steps"] not in (0, "0") if "replay_steps" in chosen else None
        if self.no_messages and chosen.get("model") == "independent" and has_replay is not False:
            return self.no_messages | own
        wants_replay = steps_are_costly if has_replay is None else has_replay
        if wants_replay:
            return (self.replay or self.fresh or {}) | own
        return (self.fresh or self.replay or {}) | own


# Each class takes its `defaults` from here, where settings can read them without loading torch.
BY_ALGORITHM = {
    "ppo": Tuning(is_ppo=True),
    "mappo": Tuning(NO_MESSAGES | {"critic_state": True}, is_ppo=True),
    "ippo": Tuning(NO_MESSAGES | {"critic_state": False}, is_ppo=True),
    "happo": Tuning(NO_MESSAGES | {"critic": "global", "critic_state": True, "own_weights": True}, is_ppo=True),
    "qmix": Tuning(Q_ON_FRESH_ROLLOUTS, Q_ON_REPLAY, PUBLISHED_QMIX),
    **dict.fromkeys(["iql", "vdn"], Tuning(Q_ON_FRESH_ROLLOUTS, Q_ON_REPLAY)),
    **dict.fromkeys(["masac", "isac", "maddpg", "iddpg"], Tuning(replay=FOR_BOX_ACTIONS)),
}
CLASS_DEFAULTS = "class_defaults"  # among the given settings: the `Tuning` of a user's algorithm


def tuning_of(given: Mapping[str, Any]) -> Tuning:
    tuning = given.get(CLASS_DEFAULTS)
    return tuning if isinstance(tuning, Tuning) else BY_ALGORITHM.get(str(given.get("algo", "ppo")), Tuning())


def class_tuning(algorithm: type) -> Tuning:
    """The defaults of the nearest built-in parent, under the `defaults` dictionaries of the user's classes."""
    own: Settings = {}
    for parent in algorithm.__mro__:
        declared = vars(parent).get("defaults", {})
        if isinstance(declared, Tuning):
            return declared._replace(own=own)
        own = dict(declared) | own
    return Tuning(own=own)


def tuned_defaults(given: Mapping[str, Any]) -> Settings:
    name, tuning = str(given.get("env_name", "predator_capture")), tuning_of(given)
    defaults = {} if name in TASK_OPTIONS else VMAS_DEFAULTS if is_batched(name) else OUTSIDE_DEFAULTS
    if name.startswith(JAXMARL):
        defaults = defaults | JAXMARL_DEFAULTS
    if forbids_talking(name):
        defaults = defaults | {"model": "independent"}
    of_algorithm = tuning.defaults(given, steps_are_costly=not is_batched(name))
    is_lockstep = given.get("strategy", "sync") == "sync"  # stale gradients do worse at so high a rate
    if tuning.is_ppo and is_lockstep and not reference.learner_defaults(given):
        defaults = defaults | _ppo_defaults(name, of_algorithm | dict(given))
    has_advantages = tuning.is_ppo or given.get("algo") == "a2c"
    if has_advantages and given.get("imitate") not in (None, NONE):
        defaults = defaults | FROM_A_TEACHER
    elif has_advantages and given.get("load"):
        defaults = defaults | FROM_A_POLICY
    return defaults | of_algorithm


def _ppo_defaults(env_name: str, chosen: Settings) -> Settings:
    defaults = PPO_DEFAULTS | {regulator: 0.0 for regulator, name in REGULATED.items() if name in chosen}
    if env_name in TASK_OPTIONS:
        defaults |= PPO_ON_BUILT_IN_TASKS
        defaults["num_envs"] *= 2 ** sum(_size(chosen, "total_steps") >= total for total in LONG_RUNS)
    elif is_batched(env_name):
        return defaults
    else:
        defaults |= PPO_ON_COSTLY_STEPS
    # Where the user gives one side of the batch, the other makes up for it.
    if num_envs := _size(chosen, "num_envs"):
        defaults["rollout_steps"] = min(defaults["rollout_steps"], max(SHORTEST_ROLLOUT, int(BATCH / num_envs)))
    elif rollout_steps := _size(chosen, "rollout_steps"):
        defaults["num_envs"] = max(defaults["num_envs"], int(BATCH / max(SHORTEST_ROLLOUT, rollout_steps)))
    return defaults


def _size(chosen: Settings, name: str) -> float:
    """0 if it is not given, or is no size, which `Config` goes on to refuse by its name."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        return max(0, int(float(chosen[name])))
    return 0


def tuned_names(algo: str) -> set[str]:
    return tuning_of({"algo": algo}).names()


# The settings whose default depends on others.
DEPENDENT = frozenset({*VMAS_DEFAULTS, *PPO_NAMES, *FROM_A_TEACHER, *PUBLISHED_QMIX, "age_input"}).union(
    *map(Tuning.names, BY_ALGORITHM.values())
)
