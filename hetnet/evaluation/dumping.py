"""`--dump`: every step of an evaluation, saved as arrays."""

import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hetnet.communication.links import NoLinks
from hetnet.evaluation.episodes import EvalResult, EvalSetup, EvalStep, play_episodes
from hetnet.storage.files import write_whole
from hetnet_envs.wrappers.wrapper import Wrapper


def _stack_rounds(rounds: Sequence[Tensor]) -> Tensor:
    """`[1, envs, rounds, ...]`. Narrower rounds are padded with zeros."""
    width = max(values.shape[-1] for values in rounds)
    return torch.stack([pad(values, (0, width - values.shape[-1])) for values in rounds], 1)[None]


def dump_episodes(setup: EvalSetup, episodes: int, seed: int, greedy: bool, path: Path) -> EvalResult:
    """Evaluate, and save every step of every episode in one `.npz` file."""
    env, team = setup.env, setup.env.team
    talks = not isinstance(setup.actor.rules, NoLinks)
    columns: dict[str, list[Tensor]] = defaultdict(list)

    def watch(now: EvalStep) -> None:
        decision, counted = now.decision, now.counted.nonzero().flatten()
        observation, record = decision.inputs.observation, decision.record
        shape = observation.new_life.shape
        taken = env.joint_actions(decision.actions) if isinstance(env, Wrapper) else decision.actions
        step: dict[str, Any] = {
            "positions": observation.positions,
            "active": torch.ones_like(observation.new_life) if observation.active is None else observation.active,
            "links": record.traffic.used.expand(*shape, -1 if talks else shape[-1]),
            "neighbors": observation.neighbors,
            "held": decision.inputs.held,
            **{f"actions_{kind.name}": chosen[None] for kind, chosen in zip(team.classes, taken, strict=True)},
        }
        if record.trace:
            step["messages"], step["attention"] = map(_stack_rounds, zip(*record.trace, strict=True))
            if observation.opposed is not None:  # what the policy would say in an opponent's place was never sent
                opposed = observation.opposed.view(*shape[:2], 1, -1, *[1] * (step["messages"].dim() - 4))
                step["messages"] = step["messages"].masked_fill(opposed, 0)
        for name, values in step.items():
            if values is not None:
                columns[name].append(values[0, counted].cpu())
        columns["episode"].append(now.first_episode + counted.cpu())
        columns["step"].append(torch.full(counted.shape, now.step))

    result = play_episodes(setup._replace(watch=watch), episodes, seed, greedy)
    order = torch.cat(columns["episode"]).argsort(stable=True)
    arrays = {name: torch.cat(parts)[order].numpy() for name, parts in columns.items()}
    for name, values in result.episodes.items():
        if name.startswith("total:"):
            name = name.removeprefix("total:")
            values = values.where(result.episodes[f"given:{name}"] > 0, torch.nan)
        if not (name in ("episodes", "successes") or name.endswith("judged_episodes") or name.startswith("given:")):
            arrays[name.removeprefix("count/").replace("/", "_")] = values.numpy()
    if result.summary["success_rate"] is not None:
        arrays["success"] = result.episodes["successes"].bool().numpy()
    arrays["agents"] = np.array(team.agents)
    arrays["agent_classes"] = np.array([kind.name for kind in team.classes for _ in kind.agents])
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **arrays)
    write_whole(path, content.getvalue())
    return result
