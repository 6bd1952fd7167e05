"""Settings, weights and progress from format 1, in today's form. `learning/upgrade.py` does the trainer's state."""

import re
from typing import Any

from hetnet_envs.tasks import TASKS

# Format 1 divided what these heard by the talkers, and their weights have learned to expect that.
_SETTINGS_BY_MODEL = {"commnet": {"comm_divisor": "talkers"}, "ic3net": {"comm_divisor": "talkers"}}
_SETTINGS_OUTSIDE = {"image_min_side": 5, "normalize_images": False}
_RENAMED_WEIGHTS = (
    (r"^((?:critic\.)?encoders\.[^.]+|critic\.state)\.(images|normalizer)\.", r"\1.encoder.\2."),
    (r"^critic\.(scales?)\.", r"value_scale.\1."),
    (r"^(encoders|method|heads)\.", r"actor.\1."),
)


def upgrade_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """For a run's own settings, which name every setting of their release, so that nothing newer is changed."""
    outside = {} if settings.get("env_name", "predator_capture") in TASKS else _SETTINGS_OUTSIDE
    return {"age_input": False} | outside | _SETTINGS_BY_MODEL.get(settings.get("model", ""), {}) | settings


def upgrade_checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    if content["format_version"] > 1:
        return content
    weights = content["weights"]
    for old, new in _RENAMED_WEIGHTS:
        weights = {re.sub(old, new, name): tensor for name, tensor in weights.items()}
    for name in [name.removesuffix("sums") for name in weights if re.search(r"(normalizer|scale|\])\.sums$", name)]:
        weights |= {name + part: weights[name + part].double() for part in ("mean", "deviation")}
        weights[name + "origin"] = weights[name + "mean"].new_zeros(weights[name + "mean"].shape)
    # An epoch under way counted each episode as it ended.
    unfinished = content["progress"]["unfinished"]
    episodes = {name: total for name, total in unfinished.items() if re.search("episode|success|return|count/", name)}
    progress = content["progress"] | {"unfinished": unfinished | {"settled_episodes": episodes}, "callbacks": {}}
    return content | {
        "settings": upgrade_settings(content["settings"]),
        "weights": weights,
        "progress": progress,
        "algo_has_head": False,
    }
