"""The defaults that depend on the environment and on the algorithm. Later ones win, in the order of this file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hetnet_envs.tasks import TASK_OPTIONS, is_batched

Settings = dict[str, Any]

# Outside environments step in Python, one at a time, so each step is costly and is learned from more often.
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
    "mappo": Tuning(NO_MESSAGES | {"critic_state": True}),
    "ippo": Tuning(NO_MESSAGES | {"critic_state": False}),
    "happo": Tuning(NO_MESSAGES | {"critic": "global", "critic_state": True, "own_weights": True}),
    "qmix": Tuning(Q_ON_FRESH_ROLLOUTS, Q_ON_REPLAY, PUBLISHED_QMIX),
    **dict.fromkeys(["iql", "vdn"], Tuning(Q_ON_FRESH_ROLLOUTS, Q_ON_REPLAY)),
    **dict.fromkeys(["masac", "isac", "maddpg", "iddpg"], Tuning(replay=FOR_BOX_ACTIONS)),
}
CLASS_DEFAULTS = "class_defaults"  # among the given settings: the `Tuning` of a user's algorithm


def tuning_of(given: Mapping[str, Any]) -> Tuning:
    tuning = given.get(CLASS_DEFAULTS)
    return tuning if isinstance(tuning, Tuning) else BY_ALGORITHM.get(str(given.get("algo")), Tuning())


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
    name = str(given.get("env_name", "predator_capture"))
    defaults = {} if name in TASK_OPTIONS else VMAS_DEFAULTS if is_batched(name) else OUTSIDE_DEFAULTS
    return defaults | tuning_of(given).defaults(given, steps_are_costly=not is_batched(name))


def tuned_names(algo: str) -> set[str]:
    return tuning_of({"algo": algo}).names()


# The settings whose default depends on others.
DEPENDENT = frozenset({*VMAS_DEFAULTS, *PUBLISHED_QMIX, "finite_horizon", "age_input"}).union(
    *map(Tuning.names, BY_ALGORITHM.values())
)
