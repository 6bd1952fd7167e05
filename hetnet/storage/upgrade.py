"""Weights and progress from earlier formats, in today's form. `runs/upgrade.py` does the trainer's."""

import re
from typing import Any

from hetnet.settings.upgrade import upgrade_settings

_RENAMED_WEIGHTS = (
    (r"^((?:critic\.)?encoders\.[^.]+|critic\.state)\.(images|normalizer)\.", r"\1.encoder.\2."),
    (r"^critic\.(scales?)\.", r"value_scale.\1."),
    (r"^(encoders|method|heads)\.", r"actor.\1."),
)


def upgrade_checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    content = content | {"settings": upgrade_settings(content["settings"])}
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
    return content | {"weights": weights, "progress": progress, "algo_has_head": False}
