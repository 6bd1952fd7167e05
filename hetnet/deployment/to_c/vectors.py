"""The test vectors: what Python agents see, send, hear and do in a few made-up episodes."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from hetnet.deployment.comparing import random_mask, random_observation
from hetnet.deployment.onboard.agent import BaseAgent
from hetnet.deployment.to_c.loops import Source, array
from hetnet.deployment.to_c.writing import braces
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.team import Team

EPISODES, EXTRA_STEPS, ARRIVING = 3, 4, 0.8


class Step(NamedTuple):
    """One agent's."""

    slot: int
    is_first: bool
    numbers: tuple[Any, Any, Any]  # the flat observation, the distribution and the action
    mask: Any
    sent: list[bytes]  # for each round
    heard: list[list[bytes]]


def _play(team: Team, agents: Sequence[BaseAgent], steps: int, random: np.random.Generator) -> Iterator[Step]:
    """One episode, in which some packets are lost and some come late."""
    kinds, late = [kind for kind in team.classes for _ in kind.agents], [list[bytes]() for _ in agents]
    for agent in agents:
        agent.reset()
    for step in range(steps):
        seen = [random_observation(kind.observation_space, random) for kind in kinds]
        masks = [random_mask(kind.action_space, random) for kind in kinds]
        sent, heard = [list[bytes]() for _ in agents], [list[list[bytes]]() for _ in agents]
        for agent, observation, mask in zip(agents, seen, masks, strict=True):
            agent.observe(observation, {"action_mask": mask})
        for _ in range(agents[0].rounds):
            packets = [agent.send() for agent in agents]
            for slot, agent in enumerate(agents):
                arrives = random.random(len(packets)) < ARRIVING
                sent[slot].append(packets[slot])
                heard[slot].append([*late[slot], *filter(None, compress(packets, arrives))])
                late[slot] = list(filter(None, compress(packets, ~arrives)))
                agent.receive(heard[slot][-1])
        for slot, (agent, kind) in enumerate(zip(agents, kinds, strict=True)):
            action = ActionLayout(kind.action_space).to_columns(agent.act(greedy=True))
            numbers = spaces.flatten(kind.observation_space, seen[slot]), agent.distribution.copy(), action
            yield Step(slot, step == 0, numbers, masks[slot], sent[slot], heard[slot])


def write_vectors(team: Team, agents: Sequence[BaseAgent], max_age: int) -> str:
    """The text of `vectors.c`, for the first agent of each class."""
    random, source, lists = np.random.default_rng(0), Source("data", 0), list[str]()

    def as_bytes(packet: bytes) -> str:
        return braces([source.constant(np.frombuffer(packet, np.uint8)), len(packet)] if packet else ["NULL", 0])

    def as_list(packets: list[bytes]) -> str:
        name = f"heard{len(lists)}"
        lists.append(f"static const hetnet_bytes {name}[] = {braces(map(as_bytes, [*packets, b'']))};")
        return name

    def as_row(step: Step) -> str:
        numbers = [source.constant(np.asarray(values, np.float32)) for values in step.numbers]
        mask = "NULL" if step.mask is None else source.constant(step.mask.astype(np.uint8))
        sent, heard = braces(map(as_bytes, step.sent or [b""])), braces(map(as_list, step.heard))
        return braces([step.slot, step.is_first, *numbers, mask, sent, heard])

    steps = [step for _ in range(EPISODES) for step in _play(team, agents, max_age + EXTRA_STEPS, random)]
    table = ",\n  ".join(as_row(step) for members in team.slices for step in steps if step.slot == members.start)
    parts = ['#include "vectors.h"', *map(array, source.constants, source.constants.values()), *lists]
    parts.append(f"const hetnet_vector hetnet_vectors[] = {{\n  {table}}};")
    return "\n".join([*parts, "const int hetnet_vector_count = sizeof hetnet_vectors / sizeof *hetnet_vectors;\n"])
