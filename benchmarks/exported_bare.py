"""The part of exported.py that runs with nothing but NumPy and ONNX Runtime: `exported_bare.py MODE FOLDER`."""

import binascii
import json
import pickle
import random
import resource
import statistics
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

ODD_NUMBERS = [np.float32(value).tobytes() for value in (np.nan, np.inf, -np.inf, 3e38, 2e6, -2e6, 1e-45)]


def sealed(packet: bytes) -> bytes:
    """With the checksum that docs/packets.md asks for."""
    return packet[:14] + binascii.crc_hqx(packet[:14] + packet[16:], 0xFFFF).to_bytes(2, "little") + packet[16:]


def mutated(packet: bytes, rng: random.Random) -> bytes:
    """The packet with random damage. Half get a valid checksum, so that they reach the later checks and the network."""
    data, at = bytearray(packet), rng.randrange(16 if rng.random() < 0.3 else len(packet))
    match rng.randrange(6):
        case 0:
            data[at] ^= 1 << rng.randrange(8)
        case 1:
            del data[at:]
        case 2:
            data[at:at] = rng.randbytes(rng.randint(1, 8))
        case 3:
            data[at:] = rng.randbytes(len(data) - at)
        case 4:
            data[at // 4 * 4 : at // 4 * 4 + 4] = rng.choice(ODD_NUMBERS)
        case 5:
            data[16:] = rng.choice(ODD_NUMBERS) * (len(data[16:]) // 4)
    return sealed(bytes(data)) if rng.random() < 0.5 else bytes(data)


def fuzz(agents: list, sizes: list[int], options: list[int], mutations: int) -> int:
    """Agents with Box observations and Discrete actions, of which they may take two. Returns the forbidden actions."""
    rng, numbers, forbidden = random.Random(0), np.random.default_rng(0), 0
    while mutations > 0:
        masks = [numbers.permutation(count) < 2 for count in options]
        for agent, size, mask in zip(agents, sizes, masks, strict=True):
            agent.observe(numbers.random(size), {"action_mask": mask})
        for _ in range(agents[0].rounds):
            sent = [agent.send() for agent in agents]
            for slot, agent in enumerate(agents):
                packets = [packet for sender, packet in enumerate(sent) if packet and sender != slot]
                agent.receive([mutated(packet, rng) for packet in packets] + packets)
                mutations -= len(packets)
        for agent, mask in zip(agents, masks, strict=True):
            forbidden += agent.act() not in np.flatnonzero(mask) or not np.isfinite(agent.distribution).all()
    return forbidden


def microseconds(agents: list, sizes: list[int], fresh: object) -> float:
    """The median time of a step of `fresh`, a new first agent that runs alone on packets recorded from the team."""
    numbers, recorded, times = np.random.default_rng(0), [], []
    for _ in range(3000):
        observations, rounds = [numbers.random(size, np.float32) for size in sizes], []
        for agent, observation in zip(agents, observations, strict=True):
            agent.observe(observation)
        for _ in range(fresh.rounds):
            rounds.append([agent.send() for agent in agents])
            for agent in agents:
                agent.receive(rounds[-1])
        actions = [agent.act(greedy=True) for agent in agents]
        recorded.append((observations[0], rounds, actions[0]))
    for observation, rounds, action in recorded:
        began = time.perf_counter()
        fresh.observe(observation)
        for packets in rounds:
            fresh.send()
            fresh.receive(packets)
        chosen = fresh.act(greedy=True)
        times.append(time.perf_counter() - began)
        assert chosen == action
    return statistics.median(times) * 1e6


def serve(agents: list) -> None:
    """Pickled calls come in, and their results go out."""
    while sys.stdin.buffer.peek(1):
        slot, name, arguments, keywords = pickle.load(sys.stdin.buffer)
        found = getattr(agents[slot], name)
        pickle.dump(found(*arguments, **keywords) if callable(found) else found, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    assert not find_spec("torch") and not find_spec("hetnet"), "this needs an environment without them"
    mode, folder = sys.argv[1:]
    sys.path.append(folder)
    from hetnet_agent import Agent

    manifest = json.loads(Path(folder, "manifest.json").read_text())
    team = [Agent(folder, agent["name"], noisy=False) for agent in manifest["agents"]]
    kinds = [manifest["classes"][agent["class"]] for agent in manifest["agents"]]
    sizes = [kind["arrays"]["observation"][1][-1] for kind in kinds]
    if mode == "serve":
        serve(team)
    elif mode == "time":
        taken = microseconds(team, sizes, Agent(folder, team[0].name, noisy=False))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{taken:.0f} us a step; {peak:.0f} MB for the process, which also holds the whole team")
    else:
        forbidden = fuzz(team, sizes, [kind["action_space"]["n"] for kind in kinds], 100_000)
        print(f"{forbidden} forbidden actions; {dict(sum((agent.counts for agent in team[1:]), team[0].counts))}")
