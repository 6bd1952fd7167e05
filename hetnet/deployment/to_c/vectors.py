"""The test vectors: what Python agents see, send, hear and do in a few made-up episodes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from hetnet.deployment.comparing import random_mask, random_observation
from hetnet.deployment.onboard.agent import BaseAgent
from hetnet.deployment.to_c.loops import Source, array
from hetnet.deployment.to_c.writing import braces
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.team import Team

EPISODES, EXTRA_STEPS, ARRIVING = 3, 4, 0.8


def write_vectors(team: Team, agents: Sequence[BaseAgent], max_age: int) -> str:
    """The text of `vectors.c`, for the first agent of each class. Some packets are lost, and some come late."""
    random, source = np.random.default_rng(0), Source("data", 0)
    kinds, rows, lists = [kind for kind in team.classes for _ in kind.agents], defaultdict[int, list[str]](list), []

    def floats(values: Any) -> str:
        return source.constant(np.asarray(values, np.float32))

    def as_bytes(packet: bytes) -> str:
        return braces([source.constant(np.frombuffer(packet, np.uint8)), len(packet)] if packet else ["NULL", 0])

    for _ in range(EPISODES):
        late: list[list[bytes]] = [[] for _ in agents]
        for agent in agents:
            agent.reset()
        for step in range(max_age + EXTRA_STEPS):
            seen = [random_observation(kind.observation_space, random) for kind in kinds]
            masks = [random_mask(kind.action_space, random) for kind in kinds]
            sent, heard = [[] for _ in agents], [[] for _ in agents]  # type: list[list[bytes]], list[list[list[bytes]]]
            for agent, observation, mask in zip(agents, seen, masks, strict=True):
                agent.observe(observation, {"action_mask": mask})
            for _ in range(agents[0].rounds):
                packets = [agent.send() for agent in agents]
                for slot, agent in enumerate(agents):
                    arrives = random.random(len(packets)) < ARRIVING
                    sent[slot].append(packets[slot])
                    heard[slot].append(
                        [
                            *late[slot],
                            *(packet for packet, flag in zip(packets, arrives, strict=True) if flag and packet),
                        ]
                    )
                    late[slot] = [packet for packet, flag in zip(packets, arrives, strict=True) if packet and not flag]
                    agent.receive(heard[slot][-1])
            actions = [agent.act(greedy=True) for agent in agents]
            for kind, members in zip(team.classes, team.slices, strict=True):
                slot, names = members.start, []
                for packets in heard[slot]:
                    names.append(f"heard{len(lists)}")
                    lists.append(f"static const hetnet_bytes {names[-1]}[] = {braces(map(as_bytes, [*packets, b'']))};")
                numbers = (
                    spaces.flatten(kind.observation_space, seen[slot]),
                    agents[slot].distribution,
                    ActionLayout(kind.action_space).to_columns(actions[slot]),
                )
                mask = "NULL" if (flags := masks[slot]) is None else source.constant(flags.astype(np.uint8))
                rows[slot].append(
                    braces(
                        [
                            slot,
                            step == 0,
                            *map(floats, numbers),
                            mask,
                            braces(map(as_bytes, sent[slot] or [b""])),
                            braces(names),
                        ]
                    )
                )
    table = ",\n  ".join(row for of_agent in rows.values() for row in of_agent)
    parts = ['#include "vectors.h"', *map(array, source.constants, source.constants.values()), *lists]
    parts.append(f"const hetnet_vector hetnet_vectors[] = {{\n  {table}}};")
    return "\n".join([*parts, "const int hetnet_vector_count = sizeof hetnet_vectors / sizeof *hetnet_vectors;\n"])
