"""Tasks for `--imitate` and `--constraints`. Train one with `--env_name limits:NAME`."""

from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from hetnet_envs import AgentClass, Observation, Outcome, Task, Team


class Prices(NamedTuple):
    price: torch.Tensor  # [envs, agents]


class Selling(Task):
    """Each agent sees a price of its own, from `least` to 1, and may sell at it. `sold` is 1 when it does.

    Under `--constraints sold=mean:B`, the best policy sells at the highest share B of prices.
    """

    def __init__(self, num_envs, device, agents=2, steps=20, least=0.0):
        super().__init__(steps, num_envs, device)
        self.least = least
        self.team = Team([AgentClass("seller", [f"seller_{n}" for n in range(agents)], Box(0, 1, (1,)), Discrete(2))])

    def best_return(self, bound):
        return self.max_steps * bound * (1 - bound * (1 - self.least) / 2)

    def start(self):
        return Prices(self.least + (1 - self.least) * self.uniform(len(self.team.agents)))

    def advance(self, world, actions):
        sold = actions[0][..., 0].float()
        return self.start(), Outcome(sold * world.price, infos={"sold": sold})

    def observe(self, world, first_step):
        return Observation((world.price[..., None],), first_step)


class Town(NamedTuple):
    places: torch.Tensor  # [envs, vehicles, 2]: where each is, or is going
    busy: torch.Tensor  # [envs, vehicles]: steps until it is free
    jobs: torch.Tensor  # [envs, jobs, 6]: where from, where to, the pay, and 1 if it is heavy
    offered: torch.Tensor  # [envs, jobs] bool


class Fleet(Task):
    """Two vans and two quicker bikes take deliveries from a board. Only vans can take the rare heavy ones.

    Deliveries start near the middle of town, go anywhere, and pay by their length, or fourfold if they are heavy. If
    two vehicles pick one, the quicker gets it. Offers come and go at random. The team shares the pay.
    """

    JOBS, ARRIVES, LEAVES = 6, 0.4, 0.5

    def __init__(self, num_envs, device):
        super().__init__(60, num_envs, device)
        spaces = Box(0, 20, (3 + 5 * self.JOBS,)), Discrete(self.JOBS + 1)  # the last action waits
        self.team = Team([AgentClass(kind, [f"{kind}_0", f"{kind}_1"], *spaces) for kind in ("van", "bike")])
        self.slowness = torch.tensor([2.5, 2.5, 1.5, 1.5], device=device)[:, None]
        self.is_van = torch.tensor([True, True, False, False], device=device)[:, None]

    def new_jobs(self):
        draws = self.uniform(self.JOBS, 6)
        source, goal, heavy = 0.6 * draws[..., :2] - 0.3, 2 * draws[..., 2:4] - 1, (draws[..., 5:] < 0.15).float()
        length = (goal - source).abs().sum(-1, keepdim=True)
        return torch.cat([source, goal, (0.2 + length) * (0.75 + draws[..., 4:5] / 2) * (1 + 3 * heavy), heavy], -1)

    def start(self):
        return Town(self.uniform(4, 2) - 0.5, 0 * self.uniform(4), self.new_jobs(), self.uniform(self.JOBS) < 0.5)

    def durations(self, world):
        source, goal = world.jobs[:, None, :, :2], world.jobs[:, None, :, 2:4]
        return 1 + ((world.places[:, :, None] - source).abs() + (goal - source).abs()).sum(-1) * self.slowness

    def allowed(self, world):
        return world.offered[:, None] & (world.busy <= 0)[..., None] & (self.is_van | (world.jobs[:, None, :, 5] == 0))

    def advance(self, world, actions):
        picks = (torch.cat(list(actions), 1) == torch.arange(self.JOBS, device=self.device)) & self.allowed(world)
        durations = self.durations(world)
        bids = durations.masked_fill(~picks, torch.inf)
        wins = (picks & (bids == bids.amin(1, keepdim=True))).float()
        places = torch.where(wins.sum(2, keepdim=True) > 0, wins @ world.jobs[..., 2:4], world.places)
        busy = (world.busy + (wins * durations).sum(2) - 1).clamp(min=0)
        pay = (wins.sum(1) * world.jobs[..., 4]).sum(1, keepdim=True)
        stays = world.offered & (wins.sum(1) == 0) & (self.uniform(self.JOBS) > self.LEAVES)
        arrives = ~stays & (self.uniform(self.JOBS) < self.ARRIVES)
        jobs = torch.where(arrives[..., None], self.new_jobs(), world.jobs)
        return Town(places, busy, jobs, stays | arrives), Outcome((pay / 4).expand(-1, 4))

    def observe(self, world, first_step):
        pay, heavy, remoteness = world.jobs[..., 4], world.jobs[..., 5], world.jobs[..., 2:4].abs().sum(-1)
        of_jobs = [column[:, None].expand(-1, 4, -1) for column in (torch.ones_like(pay), pay, heavy, remoteness)]
        by_job = torch.stack([*of_jobs, self.durations(world)], -1) * world.offered[:, None, :, None]
        seen = torch.cat([world.places, world.busy[..., None], by_job.flatten(2)], -1)
        masks = torch.nn.functional.pad(self.allowed(world), (0, 1), value=True)
        return Observation(seen.split(2, 1), first_step, action_masks=masks.split(2, 1))


def greedy(agent, observation, info):
    """For `Fleet`: the allowed job that pays most for each step that it takes."""
    _, pay, _, _, duration = observation[3:].reshape(-1, 5).T
    rates = np.where(info["action_mask"][:-1], pay / np.maximum(duration, 1), 0)
    return int(rates.argmax()) if rates.any() else Fleet.JOBS
