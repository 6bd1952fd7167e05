"""`load_agent`: one agent of a saved run, on torch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from hetnet.deployment.manifest import SplitPolicy
from hetnet.deployment.onboard.agent import Arrays, BaseAgent
from hetnet.deployment.stages import Stage
from hetnet.evaluation.episodes import team_under
from hetnet.evaluation.policy import load_policy
from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import refuse_unknown


class TorchAgent(BaseAgent):
    def __init__(self, policy: SplitPolicy, name: str, noisy: bool = True, seed: int | None = None) -> None:
        def open_stages(kind: int, arrays: Arrays) -> list[Callable[[], None]]:
            return [partial(_run, stage, arrays) for stage in policy.steps[kind].stages]

        refuse_unknown([name], policy.team.agents, "agent")
        super().__init__(policy.manifest(), name, open_stages, noisy, seed, policy.action_filter)


@torch.no_grad()
def _run(stage: Stage, arrays: Arrays) -> None:
    outputs = stage(*(torch.tensor(arrays[name]) for name in stage.examples))
    for name, tensor in zip(stage.outputs, outputs, strict=True):
        arrays[name][...] = tensor.numpy()


def load_agent(
    path: str | Path,
    name: str,
    *,
    noisy: bool = True,
    seed: int | None = None,
    env_args: dict[str, Any] | None = None,
    **loading: Any,
) -> BaseAgent:
    """One agent of a saved run, with the same methods and packets as an exported one.

    `env_args` can give a team of another size. `loading` is passed to `load_policy`.
    """
    policy = load_policy(path, **loading)
    if policy.device.type != "cpu":
        raise BadInputError(f"device is {policy.device}, but one agent by itself runs on the CPU")
    team = team_under(policy, None, {"env_args": env_args}) if env_args else policy._packer.team
    return TorchAgent(SplitPolicy(policy, team), str(name), noisy, seed)
