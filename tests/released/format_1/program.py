"""A user's program, as written against format 1. Never edit this file. It runs in an empty folder."""

import json
import subprocess
import sys

import numpy as np
import torch
from gymnasium.spaces import Discrete
from own_methods import Echo, Loudest, Morse

import hetnet
import hetnet_envs

SMALL = {"num_envs": 8, "rollout_steps": 4, "hid_size": 8, "epoch_size": 2, "eval_episodes": 4, "total_steps": 128}
config = hetnet.Config(**SMALL, dim=3, max_steps=6, nprocesses=1)

# A method of one's own, with two workers, a hook, a resume, and a policy in one's own loop.
lines = []
run = hetnet.fit(config.replace(nprocesses=2), model=Loudest, on_epoch=lambda line: lines.append(line) or False)
assert isinstance(run, hetnet.Run) and lines == run.metrics and [line["env_steps"] for line in lines] == [64, 128]
assert lines[0]["bits_per_agent_step"] == 16 * 32 and len(lines[0]["cpu_peak_mb"]) == 2
assert all(isinstance(lines[0][name], float) for name in ("policy_loss", "value_loss", "entropy", "approx_kl"))
assert len(hetnet.fit(hetnet.Config(resume=run.dir, total_steps=192), None, Loudest).metrics) == 3
policy = hetnet.load_policy(run.dir, Loudest, best=True)
assert isinstance(policy, hetnet.Policy) and policy.config.hid_size == 8 and policy.team.counts == [2, 1]
assert hetnet.evaluate_policy(policy, 5, seed=1, greedy=True, comm_mask_zero=True)["link_share"] == 0
env = hetnet_envs.parallel_env("predator_capture", dim=3, max_steps=6)
observations, infos = env.reset(seed=0)
policy.reset()
while env.agents:
    observations, *_, infos = env.step(policy.act(observations, infos))

# The rest of the channel, over noisy links. With one update a batch, PPO's ratio must be 1.
for method in (Morse, Echo):
    for algo in ("ppo", "a2c"):
        noisy = config.replace(algo=algo, minibatches=1, comm_range=2, lossy_comm=True)
        last = hetnet.fit(noisy, model=method).metrics[-1]
        assert last["approx_kl"] < 1e-9 and last["bits_per_agent_step"] > 0 and 0 < last["link_share"] < 1


class Doors(hetnet_envs.TeamEnv):
    def __init__(self, num_envs, device):
        self.num_envs = num_envs
        guide = hetnet_envs.AgentClass("guide", ["guide"], Discrete(3), Discrete(1))
        self.team = hetnet_envs.Team([guide, hetnet_envs.AgentClass("walker", ["walker"], Discrete(1), Discrete(3))])
        self.everyone = torch.ones(num_envs, 2, dtype=torch.bool, device=device)

    def reset(self, seed):
        self.door = torch.randint(3, (self.num_envs, 1))
        return hetnet_envs.Observation((torch.eye(3)[self.door], torch.ones(self.num_envs, 1, 1)), self.everyone)

    def step(self, actions):
        right = actions[1][..., 0] == self.door
        ended = self.everyone, ~self.everyone, self.everyone[:, 0]
        return hetnet_envs.Transition(self.reset(0), right.float().expand(-1, 2), *ended, success=right[:, 0])


assert str(hetnet.check_env(Doors, steps=3)) == "1 x guide, 1 x walker"
assert hetnet.fit(hetnet.Config(**SMALL, nprocesses=1), env=Doors).metrics[0]["episodes"] == 64
assert hetnet_envs.make("traffic_junction", 3, "cpu", options={"nagents": 2}).reset(0).new_life.shape == (3, 2)

# The built-in trainer, by hand and under a strategy.
trainer = hetnet.Trainer(config, env=None, model=Loudest)
batch, stat = trainer.run_batch(0)
assert stat["num_steps"] == 32 and trainer.compute_grad(batch)["value_loss"] > 0
assert any(param.grad is not None for param in trainer.params)
trainer.optimizer.step()
with hetnet.MultiProcessTrainer(config.replace(nprocesses=2), lambda: hetnet.Trainer(config)) as strategy:
    stat, cpu_peaks, gpu_peaks = strategy.train_batch(0)
    assert stat["num_steps"] == 32 and stat["entropy"] > 0 and min(cpu_peaks) > 0 and gpu_peaks == [0, 0]
    strategy.load_state_dict(strategy.state_dict())


class Mean:
    def __init__(self):
        self.params = [torch.nn.Parameter(torch.zeros(()))]
        self.optimizer = torch.optim.SGD(self.params, lr=0.2)

    def run_batch(self, epoch):
        return 3.0, {"num_steps": 1, "ranks": [hetnet.worker_info().rank]}

    def compute_grad(self, target):
        loss = (self.params[0] - target).square()
        loss.backward()
        return {"loss": loss.item()}


for kind in (hetnet.MultiProcessTrainer, hetnet.HogwildTrainer, hetnet.DownpourTrainer, hetnet.WarehouseTrainer):
    strategy = kind(hetnet.Config(nprocesses=2), Mean)
    for epoch in range(20):
        strategy.train_batch(epoch)
    strategy.quit()
    assert abs(strategy.trainer.params[0].item() - 3) < 0.01

try:
    hetnet.Config(gamma=2)
except hetnet.BadInputError:
    assert issubclass(hetnet.TrainingError, RuntimeError) and issubclass(hetnet.RunStopped, SystemExit)
else:
    raise AssertionError
assert "lrate" in hetnet.Config(config="pcp").from_preset

# Sweeps and the commands.
[row] = hetnet.run_sweep({"base": SMALL | {"max_steps": 6}, "grid": {"model": ["ic3net"]}}, "sweep")
assert row["status"] == "done" and row["episode_steps"] <= 6


def command(*words):
    return subprocess.run([sys.executable, "-m", *words], check=True, capture_output=True, text=True).stdout


flags = [word for name, value in SMALL.items() for word in (f"--{name}", str(value))]
command("hetnet.train", *flags, "--nprocesses", "1", "--max_steps", "6", "--run_dir", "by_flags")
summary = json.loads(command("hetnet.evaluate", "by_flags", "--episodes", "2", "--json", "--dump", "steps.npz"))
assert summary["episodes"] == 2 and np.load("steps.npz")["messages"].shape[1:] == (2, 3, 2, 8)
print("all done")
