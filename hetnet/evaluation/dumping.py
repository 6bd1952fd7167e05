"""`--dump`: every step of an evaluation, saved as arrays."""

import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hetnet.communication.links import NoLinks
from hetnet.evaluation.episodes import EvalResult, EvalSetup, EvalStep, play_episodes
from hetnet.networks.actor import Actor, Decision
from hetnet.networks.critics.critic import has_small_state
from hetnet.storage.files import write_whole
from hetnet_envs.interface import Observation, Transition
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team
from hetnet_envs.wrappers.wrapper import Wrapper


def _by_class(prefix: str, tensors: Sequence[Tensor], team: Team) -> dict[str, Tensor | None]:
    pairs = zip(team.classes, tensors, strict=False)
    return {f"{prefix}_{kind.name}": values for kind, values in pairs if values.shape[-1]}


def _of_observation(observation: Observation, team: Team) -> dict[str, Tensor | None]:
    return {
        **{name: getattr(observation, name) for name in ("positions", "new_life", "state", "hears", "turn")},
        "active": observation.present(),
        **_by_class("observations", observation.exact(), team),
        **_by_class("masks", observation.action_masks or (), team),
    }


def _of_decision(decision: Decision, actor: Actor) -> dict[str, Tensor | None]:
    (inputs, outputs), record = map_tensors(lambda now: now[0], (decision.inputs, decision.outputs)), decision.record
    observation, extras = inputs.observation, outputs.extras
    shape = observation.new_life.shape
    arrays = {
        "links": record.traffic.used.expand(*shape, shape[-1] if isinstance(actor.rules, NoLinks) else -1),
        "neighbors": observation.neighbors,
        "held": inputs.held,
        **_by_class("outputs", outputs.distributions, actor.team),
        **{f"figure_{name}": total / extras.metric_counts[name] for name, total in extras.figures.items()},
    }
    if record.trace:
        messages, arrays["attention"] = map(_stack_rounds, zip(*record.trace, strict=True))
        if observation.opposed is not None:  # what the policy would say in an opponent's place was never sent
            messages = messages.masked_fill(observation.opposed.view(shape[0], 1, -1, *[1] * (messages.dim() - 3)), 0)
        arrays["messages"] = messages
    return arrays


def _stack_rounds(rounds: Sequence[Tensor]) -> Tensor:
    """`[envs, rounds, ...]`. Narrower rounds are padded with zeros."""
    width = max(values.shape[-1] for values in rounds)
    return torch.stack([pad(values, (0, width - values.shape[-1])) for values in rounds], 1)


def dump_episodes(setup: EvalSetup, episodes: int, seed: int, greedy: bool, path: Path) -> EvalResult:
    """Evaluate, and save every step of every episode in one `.npz` file."""
    env, team = setup.env, setup.env.team
    columns: dict[str, list[Tensor]] = defaultdict(list)

    def keep(now: EvalStep, arrays: dict[str, Tensor | None]) -> None:
        for name, values in arrays.items():
            if values is not None:
                columns[name].append(values[now.counted].cpu())

    def watch(now: EvalStep) -> None:
        numbers = now.first_episode + torch.arange(env.num_envs, device=now.counted.device)
        taken = env.joint_actions(now.actions) if isinstance(env, Wrapper) else now.actions
        keep(now, {"episode": numbers, "step": torch.full_like(numbers, now.step)})
        keep(now, _of_observation(now.observation, team) | _by_class("actions", taken, team))
        if now.decision:
            keep(now, _of_decision(now.decision, setup.actor))

    def watch_result(now: EvalStep, result: Transition) -> None:
        keep(now, {"rewards": result.reward, "terminated": result.terminated, "truncated": result.truncated})

    env.wants_state = has_small_state(team)
    result = play_episodes(setup._replace(watch=watch, watch_result=watch_result), episodes, seed, greedy)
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
