"""The C export, beside the Python agents, under the sanitizers, and on an emulated Cortex-M4.

python benchmarks/c_agents.py match [EPISODES]   # every method, briefly trained
python benchmarks/c_agents.py fuzz FOLDER [PACKETS]
python benchmarks/c_agents.py emulate FOLDER     # needs gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm
"""

import contextlib
import io
import re
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import torch

import hetnet
import hetnet_envs
from hetnet.deployment.in_torch import TorchAgent
from hetnet.deployment.manifest import SplitPolicy
from hetnet.deployment.to_c.compiled import SOURCES, CompiledAgent
from hetnet.deployment.to_c.exporting import export_c
from hetnet.settings.plugins import KINDS

HERE = Path(__file__).parent
BAD_RADIO = {"comm_delay": "1:2", "comm_drop": 0.3}
CORTEX_M4 = ["-std=c99", "-Os", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
EMULATOR = ["qemu-system-arm", "-M", "mps2-an386", "-nographic", "-nic", "none", "-semihosting", "-icount", "shift=0"]
TIE = 1e-4


def play_beside(policy, library, episodes, max_steps=20):
    """Each agent has a twin of the other kind. Both hear the same packets, which come from either kind by turns.

    Counts the steps, the episodes that a tie within rounding has ended, and the differences.
    """
    config, names, counts = policy.config, policy.team.agents, Counter()
    env, random = hetnet_envs.parallel_env(config.env_name, **config.env_args), np.random.default_rng(0)
    twins = [(CompiledAgent(library, name, noisy=False), TorchAgent(policy, name, noisy=False)) for name in names]
    everyone = [agent for pair in twins for agent in pair]
    for episode in range(episodes):
        (observations, _), in_flight = env.reset(seed=episode), []
        for agent in everyone:
            agent.reset()
        for step in range(max_steps):
            for agent in everyone:
                agent.observe(observations[agent.name], {})
            for round in range(-1, everyone[0].rounds):
                for slot, pair in enumerate(twins) if round >= 0 else ():
                    packet = [agent.send() for agent in pair][(slot + episode) % 2]
                    hearing = [pair for pair in twins if random.random() >= config.comm_drop]
                    in_flight += [
                        (step + random.integers(config.delays[0], config.delays[1] + 1), pair, packet)
                        for pair in hearing
                    ]
                for _, pair, packet in (entry for entry in in_flight if entry[0] <= step):
                    for agent in pair:
                        agent.receive([packet])
                in_flight = [entry for entry in in_flight if entry[0] > step]
            actions = [[agent.act(greedy=True) for agent in pair] for pair in twins]
            counts["steps"] += 1
            if any(first != second for first, second in actions):
                differing = [pair[1] for pair, (first, second) in zip(twins, actions, strict=True) if first != second]
                is_tie = all(np.ptp(np.sort(agent.distribution)[-2:]) < TIE for agent in differing)
                counts["ties" if is_tie else "differences"] += 1
                break
            counts["other outputs"] += any(
                not np.allclose(c.distribution, own.distribution, atol=1e-3) for c, own in twins
            )
            observations, *_ = env.step({name: action for name, (action, _) in zip(names, actions, strict=True)})
            if not env.agents:
                break
    counts["other counts"] += sum(c.counts != own.counts for c, own in twins)
    return +counts


def match(episodes=200):
    small = {"total_steps": 8000, "hid_size": 16, "nprocesses": 1, "eval_every": 0, "max_steps": 10}
    for model, binary, radio in product(KINDS["model"].built_in, (False, True), ({}, BAD_RADIO)):
        if model == "independent" and (binary or radio):
            continue
        with tempfile.TemporaryDirectory() as folder:
            with contextlib.redirect_stdout(io.StringIO()):
                trained = hetnet.fit(**small, **radio, model=model, use_binary=binary, run_dir=folder).policy
            policy = SplitPolicy(trained, trained.team)
            counts = play_beside(policy, export_c(policy, Path(folder, "c"), False)[0], int(episodes))
        print(
            model, "binary" if binary else "real", "bad radio" if radio else "perfect radio", dict(counts), flush=True
        )


def run(*words):
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True).stdout


def sources(folder):
    return ["-I", folder, *(Path(folder, name) for name in (*SOURCES, "vectors.c"))]


def fuzz(folder, packets=1_000_000):
    flags = ["-std=c99", "-O1", "-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    with tempfile.TemporaryDirectory() as scratch:
        run("cc", *flags, HERE / "fuzz_packets.c", *sources(folder), "-lm", "-o", program := Path(scratch, "fuzz"))
        return run(program, packets)


def emulate(folder):
    lines = []
    for kind in range(int(re.search(r"HETNET_CLASSES (\d+)", Path(folder, "hetnet_agent.h").read_text())[1])):
        gcc = ["arm-none-eabi-gcc", *CORTEX_M4, f"-DHETNET_CLASS={kind}"]
        with tempfile.TemporaryDirectory() as scratch:
            check, program, alone = (Path(scratch, name) for name in ("check.o", "check.elf", "agent.elf"))
            run(*gcc, "-Dmain=check", "-c", Path(folder, "check.c"), "-o", check)
            board = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", HERE / "cortex_m4.c"]
            run(*gcc, *board, check, *sources(folder), "-lm", "-o", program)
            printed = run(*EMULATOR, "-kernel", program)
            steps, instructions = map(int, re.findall(r"\d+", printed))
            # With no start-up code and no test vectors: the agent, and what it takes from the C library.
            bare = ["--specs=nano.specs", "-nostartfiles", "-Wl,-e,hetnet_act"]
            run(*gcc, *bare, *sources(folder)[:-1], "-lm", "-o", alone)
            text, data, *_ = map(int, run("arm-none-eabi-size", alone).splitlines()[1].split()[:3])
        lines.append(
            f"Class {kind}: {steps} test vectors passed, {instructions // steps:,} instructions a step, "
            f"{text + data:,} bytes of flash"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print({"match": match, "fuzz": fuzz, "emulate": emulate}[sys.argv[1]](*sys.argv[2:]) or "")
