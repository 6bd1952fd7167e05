"""The flags of the HetNet and IC3Net reference programs, in terms of this project's settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hetnet.system.errors import BadInputError
from hetnet_envs.support.options import TRUTH_WORDS


class ModelFlag(NamedTuple):
    model: str
    defaults: Mapping[str, Any] = {}
    on_junction: Mapping[str, Any] = {}
    fallbacks: Mapping[str, Any] = {}  # unlike defaults, these yield to a settings file


MODEL_FLAGS = {
    "hetgat": ModelFlag("hetnet"),
    "hetgat_a2c": ModelFlag("hetnet"),
    "commnet": ModelFlag("commnet", defaults={"mean_ratio": 1.0}, fallbacks={"comm_passes": 1}),
    "ic3net": ModelFlag("ic3net", on_junction={"comm_action_one": True}, fallbacks={"comm_passes": 1}),
}
SWITCHES = {"use_cuda": ("device", "cuda"), "recurrent": ("memory", "lstm")}
RENAMED = {"detach_gap": "rollout_steps", "rnn_type": "memory"}
RANGES = {"comm_range_P": "perception", "comm_range_A": "action"}
TRANSLATED = (*MODEL_FLAGS, *SWITCHES, *RENAMED, *RANGES)

DEFAULTS = {
    "algo": "a2c",
    "optimizer": "rmsprop",
    "lr_schedule": "constant",
    "gamma": 1.0,
    "entr": 0.0,
    "value_coeff": 0.01,
    "batch_size": 500,
    "epoch_size": 10,
    "gae_lambda": 1.0,  # their returns lean on no critic; this comes nearest
    "normalize_observations": True,  # not theirs, but at their rates it makes learning start far sooner
}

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


def translate(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The fallbacks and the defaults that reference flags bring with them, and `given` in this project's names."""
    for name in given.keys() & REFUSED:
        raise BadInputError(f"{name} belongs to the reference programs and has no meaning here; {REFUSED[name]}")
    given = dict(given)
    for name in given.keys() & {*MODEL_FLAGS, *SWITCHES}:
        given[name] = TRUTH_WORDS.get(str(given[name]).lower(), given[name])
        if not isinstance(given[name], bool):
            raise BadInputError(f"{name} is {given[name]!r}, but must be true or false")
    settings = {name: value for name, value in given.items() if name not in TRANSLATED}
    for old, new in RENAMED.items():
        if old in given:
            if new in given:
                raise BadInputError(f"{old} is another name for {new}; give only one of them")
            settings[new] = given[old]
    if "rnn_type" in given:
        settings["memory"] = str(given["rnn_type"]).lower().replace("mlp", "none")
    if ranges := {kind: given[flag] for flag, kind in RANGES.items() if flag in given}:
        shared = settings.get("comm_range", {})
        settings["comm_range"] = (
            shared if isinstance(shared, dict) else dict.fromkeys(RANGES.values(), shared)
        ) | ranges
    defaults: dict[str, Any] = dict(pair for flag, pair in SWITCHES.items() if given.get(flag))
    flags = [meaning for flag, meaning in MODEL_FLAGS.items() if given.get(flag)]
    if not flags:
        return {}, defaults, settings
    if len(chosen := {meaning.model for meaning in flags} | {str(settings.setdefault("model", flags[0].model))}) > 1:
        raise BadInputError(f"the flags choose more than one model: {' and '.join(sorted(chosen))}")
    on_junction = flags[0].on_junction if settings.get("env_name") == "traffic_junction" else {}
    return dict(flags[0].fallbacks), {**defaults, **DEFAULTS, **flags[0].defaults, **on_junction}, settings
