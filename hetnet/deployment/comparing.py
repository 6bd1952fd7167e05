"""Checking that agents which exchange only packets act as the batched actor does, on the same inputs."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from hetnet.deployment.airwaves import Airwaves
from hetnet.deployment.manifest import SplitPolicy
from hetnet.deployment.onboard.agent import BaseAgent
from hetnet.system.errors import TrainingError
from hetnet.system.randomness import PrivateStreams
from hetnet_envs.adapters.packing import EnvObservation, Packer
from hetnet_envs.sets import BoundedSequence
from hetnet_envs.spaces import ActionLayout, Space
from hetnet_envs.team import Team

EPISODES, EXTRA_STEPS = 6, 4
MOST_CHECKED = 6  # of a class
MAY_DIFFER = 1  # episodes: a bit or a choice that is a tie within rounding changes all that follows


class SideBySide:
    """One episode of greedy play with no noise. `agents` are in the team's order, and any others of it are absent."""

    def __init__(self, policy: SplitPolicy, agents: Sequence[BaseAgent]) -> None:
        self.actor, self.agents, self.packer = policy.actor, agents, Packer(policy.team, torch.device("cpu"))
        self.memory, self.airwaves = self.actor.initial_memory(1), Airwaves(agents, policy.config.max_age)
        self.steps, self.has_oracle = 0, policy.config.oracle_links
        self.slots = torch.tensor([self.packer.slots[agent.name] for agent in agents])
        for agent in agents:
            agent.action_filter = None  # the networks are compared, on inputs that a filter need not accept
            agent.reset()

    @torch.no_grad()
    def step(self, observations: Mapping[str, Any], infos: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
        """The actions of the batched actor, and those of the agents. `self.decision` keeps the actor's full output."""
        names = [agent.name for agent in self.agents]
        present = {name: observations[name] for name in names if infos[name].get("active", True)}
        starting = {name for name in present if not self.steps or infos[name].get("new_life")}
        observation = self.packer.pack([EnvObservation(present, infos, starting, self.steps)])
        self.decision = decision = self.actor.act(observation, self.memory, greedy=True, noiseless=True)
        self.memory, self.steps = decision.memory, self.steps + 1
        links = self.actor.rules(decision.inputs.observation)
        in_range = self._among_agents(links.open[..., None], links.senders)[..., 0]
        for agent, near in zip(self.agents, in_range, strict=True):
            oracle = {"teammates_in_range": np.array(names)[near]} if self.has_oracle else {}
            agent.observe(observations[agent.name], {**infos[agent.name], **oracle})
            for gone in starting.union(names - present.keys()) if self.has_oracle else ():
                agent.forget(gone)
        arrivals, held = decision.inputs.arrivals, decision.inputs.held
        if held is not None:  # so that both read the same senders, where a silent one holds a place
            for agent, places in zip(self.agents, held[0, 0, self.slots].tolist(), strict=True):
                for name in {*names} - {self.packer.team.agents[slot] for slot in places}:
                    agent.forget(name)
        read = links.senders if held is None else held
        every_round = np.repeat(in_range[..., None], self.actor.method.rounds, -1)
        self.airwaves.trade(every_round if arrivals is None else self._among_agents(arrivals, read))
        batched = self.packer.unpack(decision.actions, [names])[0]
        return list(batched.values()), [agent.act(greedy=True) for agent in self.agents]

    def _among_agents(self, by_place: Tensor, senders: Tensor | None) -> Any:
        """From `[1, 1, receivers, places, more]` flags to `[agents, agents, more]`."""
        rows = by_place[0, 0, self.slots]
        if senders is None:
            return rows[:, self.slots].numpy()
        return ((senders[0, 0, self.slots, :, None] == self.slots)[..., None] & rows[:, :, None]).any(1).numpy()


def agents_to_check(policy: SplitPolicy) -> list[str]:
    """With `comm_neighbors`, a few of each class will do, since their networks do not depend on the team's size."""
    most = MOST_CHECKED if policy.config.sparse else None
    return [name for kind in policy.team.classes for name in kind.agents[:most]]


def require_agreement(policy: SplitPolicy, agents: Sequence[BaseAgent]) -> None:
    """Raises TrainingError if the agents differ from the batched actor on random observations, masks and links."""
    with PrivateStreams():
        torch.default_generator.manual_seed(0)
        faults = [fault for seed in range(EPISODES) if (fault := _first_difference(policy, agents, seed))]
    if len(faults) > MAY_DIFFER:
        raise TrainingError(
            f"the exported agents differ from the torch policy in {len(faults)} of {EPISODES} trial episodes, so "
            f"nothing was written; {faults[0]}"
        )


def _first_difference(policy: SplitPolicy, agents: Sequence[BaseAgent], seed: int) -> str | None:
    team, play = policy.team.only([agent.name for agent in agents]), SideBySide(policy, agents)
    random, walled = np.random.default_rng(seed), seed % 2 == 0  # walls block some of the links
    kinds = {name: kind for kind in team.classes for name in kind.agents}
    scale = float(policy.actor.rules.reach.nan_to_num(posinf=1).min()) / 2
    for step in range(policy.config.delays[1] + EXTRA_STEPS):
        observations = {name: random_observation(kind.observation_space, random) for name, kind in kinds.items()}
        infos = {name: _random_info(kind.action_space, team, walled, random) for name, kind in kinds.items()}
        for info in infos.values() if policy.config.sparse else ():
            info |= {"position": random.uniform(-1, 1, 2) * scale, "heard_by": None}
        actions = play.step(observations, infos)
        rows = [row for by_class in play.decision.outputs.distributions for row in by_class[0, 0].numpy()]
        outputs = [rows[slot] for slot in play.slots]
        for agent, kind, output, *pair in zip(agents, kinds.values(), outputs, *actions, strict=True):
            expected, found = (np.asarray(spaces.flatten(kind.action_space, action), float) for action in pair)
            same_action = np.allclose(found, expected, rtol=1e-3, atol=1e-3)
            if not (same_action and np.allclose(agent.distribution, output, rtol=1e-3, atol=1e-4)):
                return f"at step {step}, {agent.name} has the outputs {agent.distribution} where torch has {output}"
    return None


def random_observation(space: Space, random: np.random.Generator) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: random_observation(part, random) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(random_observation(part, random) for part in space)
    if isinstance(space, BoundedSequence):
        return space.from_items(
            [random_observation(space.feature_space, random) for _ in range(random.integers(space.limit + 1))]
        )
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":  # its bounds may be near the largest float
        return random.standard_normal(space.shape).clip(space.low, space.high).astype(space.dtype)
    space = deepcopy(space)
    space.seed(int(random.integers(2**31)))
    return space.sample()


def random_mask(action_space: Space, random: np.random.Generator) -> NDArray[np.bool_] | None:
    choices = ActionLayout(action_space).choices
    allowed = [(random.random(options) < 0.7) | (np.arange(options) == random.integers(options)) for options in choices]
    return np.concatenate(allowed) if allowed else None


def _random_info(action_space: Space, team: Team, walled: bool, random: np.random.Generator) -> dict[str, Any]:
    return {
        "action_mask": random_mask(action_space, random),
        "heard_by": [name for name in team.agents if not walled or random.random() < 0.7],
        "position": (0.0,),
    }
