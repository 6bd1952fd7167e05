"""A transcript: every message of some episodes, beside all that it might be about."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from hetnet.communication.interventions import Messages
from hetnet.evaluation.episodes import EvalResult, EvalSetup, EvalStep, play_episodes
from hetnet.networks.critics.critic import has_small_state
from hetnet.system.errors import BadInputError, warn
from hetnet_envs import Task
from hetnet_envs.adapters.gymnasium_team import RESERVED_KEYS
from hetnet_envs.adapters.pettingzoo_batch import PettingZooBatch
from hetnet_envs.interface import TeamEnv, Transition
from hetnet_envs.support.errors import EnvironmentFault
from hetnet_envs.support.records import concatenate, map_tensors
from hetnet_envs.wrappers.wrapper import layers

MOST_NUMBERS = 2**26  # that are kept; of long episodes, only every few steps are
MOST_LABELS, TRIAL_STEPS = 12, 50
Infos = Mapping[str, Tensor | None]


class Transcript(NamedTuple):
    """Tensors are `[rows, ...]`, with a row for each kept step of each episode."""

    episode: Tensor
    step: Tensor
    present: Tensor
    observations: list[Tensor]  # for each class
    actions: list[Tensor]
    state: Tensor | None
    labels: dict[str, Tensor]  # [rows, agents], with NaN where the infos had none
    contents: list[Tensor]  # for each round, as in `Messages`
    sent: list[Tensor]


def _observed_infos(env: TeamEnv, last: Infos) -> Infos:
    """Those that describe what the agents now see. A `Task` gives its own only as it steps."""
    innermost = layers(env)[-1]
    if isinstance(innermost, PettingZooBatch):
        return innermost.observed_infos()
    return {} if isinstance(innermost, Task) else last


def find_labels(setup: EvalSetup) -> list[str]:
    """The names of the numbers in the environment's infos."""

    def names_given(wanted: str) -> list[str]:
        env, names = setup.env, dict[str, None]()
        env.wants_infos = (wanted,)  # an adapter lists the names only once it is asked for one
        observation, memory = env.reset(0), setup.actor.initial_memory(env.num_envs)
        names |= dict.fromkeys(_observed_infos(env, {}))
        for _ in range(TRIAL_STEPS):
            actions, memory = setup.actor.act(observation, memory)[:2]
            transition = env.step(actions)
            observation, names = transition.observation, names | dict.fromkeys(transition.infos or ())
            if transition.done.any() or wanted in names:
                break
        return list(names)

    found = []
    for name in sorted({*names_given("")} - {*RESERVED_KEYS, "turn"}):
        with suppress(EnvironmentFault):  # it is not one number
            found += [name] if name in names_given(name) else []
    if left_out := found[MOST_LABELS:]:
        warn(f"leaving out the infos {', '.join(left_out)}; name those that you want in --labels")
    return found[:MOST_LABELS]


def transcribe(
    setup: EvalSetup, labels: Sequence[str], episodes: int, seed: int
) -> tuple[Transcript, list[bool], EvalResult]:
    """Also gives whether each round is binary, and the episodes' results."""
    env, steps, rounds, stride = setup.env, list[Transcript](), dict[int, Messages](), 1
    infos: Infos = {}

    def listen(messages: Messages) -> None:
        rounds[messages.round] = messages

    def look(now: EvalStep) -> None:
        nonlocal infos
        infos = _observed_infos(env, infos if now.step else {})

    def keep(now: EvalStep, result: Transition) -> None:
        nonlocal steps, stride, infos
        before, infos = infos, result.infos or {}
        if now.step % stride:
            return
        seen, numbers = now.observation, now.first_episode + torch.arange(env.num_envs, device=now.counted.device)
        nothing = torch.full_like(result.reward, torch.nan)

        def by_agent(values: Tensor | None) -> Tensor:
            return nothing if values is None else values.view(env.num_envs, -1).to(nothing).expand_as(nothing)

        given = {name: torch.stack([by_agent(before.get(name)), by_agent(infos.get(name))], -1) for name in labels}
        contents, sent = [said.content for said in rounds.values()], [said.sent for said in rounds.values()]
        step, features = torch.full_like(numbers, now.step), list(seen.features)
        whole = Transcript(numbers, step, seen.present(), features, now.actions, seen.state, given, contents, sent)
        steps.append(map_tensors(lambda rows: rows[now.counted].cpu(), whole))
        width = sum(part[0].numel() for part in (*seen.features, *contents))
        if len(steps) % 64 == 0 and width * sum(len(kept.step) for kept in steps) > MOST_NUMBERS:
            stride *= 2
            steps = [kept for kept in steps if int(kept.step[0]) % stride == 0]

    env.wants_state = has_small_state(env.team)
    reading = setup.config.replace(info_metrics=dict.fromkeys(labels, "last") | setup.config.reductions)
    watched = setup._replace(config=reading, intervention=listen, watch=look, watch_result=keep)
    result = play_episodes(watched, episodes, seed, False)
    transcript = concatenate(steps)
    for name, both in transcript.labels.items():
        before, after = both.unbind(-1)  # an info that comes with no observation is about the step that gave it
        transcript.labels[name] = values = after if before.isnan().all() else before
        if values.isnan().all():
            seen = ", ".join(sorted(result.info_names)) or "none"
            raise BadInputError(f"labels names {name}, which has not appeared in the infos; the names seen are {seen}")
    by_step = map_tensors(itemgetter(transcript.step.argsort(stable=True)), transcript)
    return by_step, [said.binary for said in rounds.values()], result
