"""Exported agents, in an environment with no torch and no hetnet, against the batched policy.

    python -m venv /tmp/bare && /tmp/bare/bin/pip install numpy onnxruntime
    python benchmarks/exported.py /tmp/bare/bin/python [RUN ...]

With no runs, it briefly trains one for each method, kind of message and radio. For an exported `pcp` team:

    /tmp/bare/bin/python benchmarks/exported_bare.py time FOLDER
    /tmp/bare/bin/python benchmarks/exported_bare.py mutate FOLDER
"""

import contextlib
import io
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

import hetnet
import hetnet_envs
from hetnet.deployment.comparing import SideBySide
from hetnet.deployment.exporting import export
from hetnet.deployment.manifest import SplitPolicy

EPISODES, HEADER_BYTES = 200, 16
BRIEF = {"total_steps": 100_000, "num_envs": 256, "max_steps": 20, "nprocesses": 1, "eval_every": 0}
LATE = {"comm_delay": "1:2", "comm_drop": 0.3}
CASES = [{"model": "independent"}] + [
    {"model": model} | channel
    for model in ("hetnet", "commnet", "ic3net", "tarmac", "magic")
    for channel in ({}, {"use_binary": True}, LATE, LATE | {"use_binary": True})
]


class Remote:
    def __init__(self, process: subprocess.Popen, slot: int, name: str) -> None:
        self.process, self.slot, self.name = process, slot, name
        self.rounds = self.call("rounds")

    def call(self, name: str, *arguments: object, **keywords: object) -> object:
        pickle.dump((self.slot, name, arguments, keywords), self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def __getattr__(self, name: str) -> partial:
        return partial(self.call, name)


def compare(python: str, policy: hetnet.Policy, folder: Path) -> str:
    split, config = SplitPolicy(policy, policy.team), policy.config
    export(split, folder)
    env, same, steps, logged, in_bodies = hetnet_envs.parallel_env(config.env_name, **config.env_args), 0, 0, 0, 0
    command = [python, "-I", Path(__file__).with_name("exported_bare.py"), "serve", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        agents = [Remote(process, slot, name) for slot, name in enumerate(policy.team.agents)]
        for episode in range(EPISODES):
            play, (observations, infos), agree = SideBySide(split, agents), env.reset(seed=episode), True
            while env.agents and agree:
                batched, apart = play.step(observations, infos)
                agree, steps = batched == apart, steps + 1
                logged += int(play.decision.record.traffic.bits.sum())
                in_bodies += sum(
                    8 * len(packet[HEADER_BYTES:]) for packets in play.airwaves.sent[0] for packet in packets
                )
                observations, *_, infos = env.step(dict(zip(policy.team.agents, apart, strict=True)))
            same += agree
    return f"{same} of {EPISODES} episodes alike ({steps} steps); {logged:,} bits logged, {in_bodies:,} in bodies"


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for case in sys.argv[2:] or CASES:
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
            run = case if isinstance(case, str) else hetnet.fit(**BRIEF, **case, run_dir=f"{scratch}/run").dir
            outcome = compare(sys.argv[1], hetnet.load_policy(run), Path(scratch, "team"))
        print(f"{case}: {outcome}", flush=True)
