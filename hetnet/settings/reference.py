"""The flags of the HetNet and IC3Net reference programs, in terms of this project's settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hetnet.system.errors import BadInputError
from hetnet_envs.support.options import TRUTH_WORDS
from hetnet_envs.tasks import TASK_OPTIONS, task_options

Settings = dict[str, Any]

IC3NET_LEARNER: Settings = {
    "algo": "a2c",
    "optimizer": "rmsprop",
    "lr_schedule": "constant",
    "gamma": 1.0,
    "entr": 0.0,
    "value_coeff": 0.01,
    "batch_size": 500,
    "epoch_size": 10,
    "gae_lambda": 1.0,  # its returns lean on no critic
    "normalize_observations": True,  # not theirs, but at their rates it makes learning start far sooner
}
HETNET_LEARNER = IC3NET_LEARNER | {
    "gae_lambda": 0.95,
    "max_grad_norm": 0.75,
    "value_coeff": 1 / 50,
    "critic": "per_class",
    "memory": "lstm",
}
MAX_STEPS = 20


class ModelFlag(NamedTuple):
    model: str
    defaults: Settings


MODEL_FLAGS = {
    "hetgat": ModelFlag("hetnet", IC3NET_LEARNER),
    "hetgat_a2c": ModelFlag("hetnet", HETNET_LEARNER),
    "commnet": ModelFlag("commnet", IC3NET_LEARNER | {"comm_passes": 1, "mean_ratio": 1.0}),
    "ic3net": ModelFlag("ic3net", IC3NET_LEARNER | {"comm_passes": 1, "gate_blocks_hearing": True}),
}
NO_MODEL_FLAG = IC3NET_LEARNER | {"model": "independent", "mean_ratio": 1.0}  # IC3Net's IC and IRIC baselines
RANGES = {"comm_range_P": "perception", "comm_range_A": "action"}
SWITCHES = (*MODEL_FLAGS, "use_cuda", "recurrent")
TRANSLATED = (*SWITCHES, "rnn_type", *RANGES)
# Kept among the given settings, since what they imply depends on all layers: the model flag's name, and `--recurrent`.
MARKS = ("reference", "recurrent")
REFUSED = {
    "plot": "curves always go to TensorBoard: tensorboard --logdir runs",
    "plot_env": "name the run with --run_dir, and view it in TensorBoard",
    "display": "record episodes with python -m hetnet.evaluate RUN --video out.gif",
    "save": "checkpoints are always saved; choose their folder with --run_dir",
    "save_dir": "use --run_dir",
    "experiment_name": "use --run_dir",
    "eval": "use python -m hetnet.evaluate RUN",
    "moving_prey": "the prey never moves; for one that does, use --env_name mpe/simple_tag-v4 or your own environment",
    "nenemies": "there is one prey; for several targets use --env_name fire_commander --nfires N",
    "no_stay": "agents can always stay; change the rules in an environment of your own (--env_name module:factory)",
    "enemy_comm": "the prey is not an agent; for opponents use --env_name mpe/simple_tag-v4",
    "mode": "each agent gets its own reward; share rewards with --mean_ratio",
    "tau": "use --gae_lambda",
    "normalize_rewards": "advantages and value targets are always normalized, so leave it out",
    "advantages_per_action": "an agent's action has one advantage, so leave it out",
    "nactions": "actions come from the environment's action space, so leave it out",
    "action_scale": "actions are scaled to the bounds of the action space, so leave it out",
    "hard_attn": "use --model ic3net",
    "comm_mode": "commnet takes the mean; for a weighted sum use --model tarmac",
    "comm_init": "choose another start for the weights in a model of your own (--model module:Class)",
    "share_weights": "commnet and ic3net always share their weights over --comm_passes, so leave it out",
    "vocab_type": "the junction has one encoding, so leave it out",
}


def translate(given: Settings) -> Settings:
    """One layer of settings in this project's names, with its `MARKS`."""
    for name in given.keys() & REFUSED:
        raise BadInputError(f"{name} belongs to the reference programs and has no meaning here; {REFUSED[name]}")
    given = dict(given)
    for name in given.keys() & SWITCHES:
        given[name] = TRUTH_WORDS.get(str(given[name]).lower(), given[name])
        if not isinstance(given[name], bool):
            raise BadInputError(f"{name} is {given[name]!r}, but must be true or false")
    settings = {name: value for name, value in given.items() if name not in TRANSLATED}
    if "rnn_type" in given:
        if "memory" in given:
            raise BadInputError("rnn_type is another name for memory; give only one of them")
        settings["memory"] = str(given["rnn_type"]).lower().replace("mlp", "none")
    if given.get("recurrent"):
        settings = {"memory": "lstm", "recurrent": True} | settings
    if given.get("use_cuda"):
        settings.setdefault("device", "cuda")
    if ranges := {kind: given[flag] for flag, kind in RANGES.items() if flag in given}:
        shared = settings.get("comm_range", {})
        by_class = shared if isinstance(shared, dict) else dict.fromkeys(RANGES.values(), shared)
        settings["comm_range"] = by_class | ranges
    if flags := [flag for flag in MODEL_FLAGS if given.get(flag)]:
        settings = {"model": MODEL_FLAGS[flags[-1]].model} | settings | {"reference": flags[-1]}
        if len(chosen := {MODEL_FLAGS[flag].model for flag in flags} | {str(settings["model"])}) > 1:
            raise BadInputError(f"the flags choose more than one model: {' and '.join(sorted(chosen))}")
    if settings.get("reference", "hetgat") not in [*MODEL_FLAGS]:
        raise BadInputError(f"reference is {settings['reference']!r}, but must be one of {', '.join(MODEL_FLAGS)}")
    return settings


def learner_defaults(given: Mapping[str, Any]) -> Settings:
    """The defaults of the reference program whose flags these are. A line with only `model` or `algo` has none."""
    if "reference" in given:
        return MODEL_FLAGS[given["reference"]].defaults
    return NO_MODEL_FLAG if given.get("recurrent") and not given.keys() & {"model", "algo"} else {}


def defaults(given: Mapping[str, Any]) -> Settings:
    """The settings that a reference program's command line implies without giving them."""
    if not (found := dict(learner_defaults(given))):
        return {}
    task, options = str(given.get("env_name", "predator_capture")), given.get("env_args", {})
    episode_steps = None
    if task in TASK_OPTIONS and options.keys() <= TASK_OPTIONS[task].model_fields.keys():
        found["env_args"] = {"max_steps": MAX_STEPS}
        played = task_options(task, found["env_args"] | options).model_dump()
        episode_steps = played["max_steps"]
        if task == "traffic_junction":
            found["comm_action_one"] = given.get("reference") == "ic3net"
            if played["curr_end"] == played["curr_start"]:  # the rate starts at its least, and nothing raises it
                found["curriculum"] = {"add_rate": played["add_rate_min"]}
    batch_size = given.get("batch_size", found["batch_size"])
    if "num_envs" in given and "batch_size" not in given:
        del found["batch_size"]
        return found | {"rollout_steps": episode_steps or MAX_STEPS}
    if str(batch_size).isdecimal() and int(batch_size):  # any other is refused later, by its name
        found["rollout_steps"] = _rollout_steps(int(batch_size), episode_steps)
    return found


def _rollout_steps(batch_size: int, episode_steps: int | None) -> int:
    """They sum rewards over whole episodes, so a rollout must hold the longest. It divides the batch where it can."""
    if episode_steps is None or episode_steps >= batch_size:
        return episode_steps or batch_size
    most = min(batch_size, 10 * episode_steps)
    return next((steps for steps in range(episode_steps, most + 1) if batch_size % steps == 0), episode_steps)
