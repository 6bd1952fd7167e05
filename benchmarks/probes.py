"""Small tasks with one difficulty each, and a known best return. Train one with `--env_name probes:NAME`."""

from typing import NamedTuple

import torch
from gymnasium.spaces import Box, Discrete

from hetnet_envs import AgentClass, Observation, Outcome, Task, Team


class World(NamedTuple):
    time: torch.Tensor  # [envs]
    held: torch.Tensor  # [envs, ...]: whatever else the probe keeps


class Probe(Task):
    random: float  # an agent's expected return under random play
    best: float

    def __init__(self, num_envs, device, max_steps, sight, actions, agents=1):
        super().__init__(max_steps, num_envs, device)
        names = [f"agent_{number}" for number in range(agents)]
        self.team = Team([AgentClass("agent", names, Box(-1000, 1000, (sight,)), actions)])

    def begun(self, held):
        return World(torch.zeros(self.num_envs, device=self.device), held)

    def seen_alone(self, first_step, *columns):
        return Observation((torch.stack(columns, -1)[:, None],), first_step)


class Investing(Probe):
    """At each step, take 1 now, or plant a tree that is sold at the last step. Early trees grow to be worth 2."""

    def __init__(self, num_envs, device, steps=120):
        super().__init__(num_envs, device, steps, 2, Discrete(2))
        worth = [2 * (1 - time / steps) for time in range(steps)]
        self.random, self.best = (steps + sum(worth)) / 2, sum(max(1, tree) for tree in worth)

    def start(self):
        return self.begun(0 * self.uniform())

    def advance(self, world, actions):
        plants = actions[0][:, 0, 0].float()
        forest = world.held + plants * 2 * (1 - world.time / self.max_steps)
        reward = 1 - plants + forest * (world.time == self.max_steps - 1)
        return World(world.time + 1, forest), Outcome(reward[:, None])

    def observe(self, world, first_step):
        return self.seen_alone(first_step, world.time, world.held)


class Recall(Probe):
    """A sign is shown at the first step. Naming it `delay` steps later, when asked, pays 1."""

    random, best = 0.5, 1.0

    def __init__(self, num_envs, device, delay=40):
        super().__init__(num_envs, device, delay + 1, 2, Discrete(2))

    def start(self):
        return self.begun((self.uniform() < 0.5).float())

    def advance(self, world, actions):
        is_right = (actions[0][:, 0, 0] == world.held) & (world.time == self.max_steps - 1)
        return World(world.time + 1, world.held), Outcome(is_right.float()[:, None])

    def observe(self, world, first_step):
        is_asked = (world.time == self.max_steps - 1).float()
        return self.seen_alone(first_step, (2 * world.held - 1) * (world.time == 0), is_asked)


class Lock(Probe):
    """Each of `digits` steps needs the right one of four keys, or the lock jams until the episode ends. Opening pays 1.

    Random play opens the lock of 6 digits once in 4,096 episodes.
    """

    best = 1.0

    def __init__(self, num_envs, device, digits=6, steps=50):
        super().__init__(num_envs, device, steps, digits + 2, Discrete(4))
        self.digits, self.random = digits, 4.0**-digits
        self.code = torch.randint(4, (digits + 2,), generator=torch.Generator().manual_seed(0)).to(device)

    def start(self):
        return self.begun(0 * self.uniform())

    def advance(self, world, actions):
        is_right = (actions[0][:, 0, 0] == self.code[world.held.long()]) & (world.held < self.digits)
        place = torch.where(is_right, world.held + 1, self.digits + 1)
        is_open = place == self.digits
        return World(world.time + 1, place), Outcome(is_open.float()[:, None], is_open)

    def observe(self, world, first_step):
        places = torch.arange(self.digits + 2, device=self.device)
        return Observation(((world.held[:, None] == places).float()[:, None],), first_step)


class Asking(Probe):
    """Each agent sees its own name and colour, and a teammate's name. Giving that teammate's colour pays 1."""

    random, best = 0.25, 1.0

    def __init__(self, num_envs, device, agents=8):
        super().__init__(num_envs, device, 1, 2 * agents + 4, Discrete(4), agents)
        self.agents = agents

    def start(self):
        own = torch.arange(self.agents, device=self.device)
        asked = (own + 1 + (self.uniform(self.agents) * (self.agents - 1)).long()) % self.agents
        return self.begun(torch.stack([own.expand_as(asked), asked, (4 * self.uniform(self.agents)).long()], -1))

    def advance(self, world, actions):
        _, asked, colour = world.held.unbind(-1)
        return world, Outcome((actions[0][..., 0] == colour.gather(1, asked)).float())

    def observe(self, world, first_step):
        by_column = zip(world.held.split(1, -1), (self.agents, self.agents, 4), strict=True)
        codes = [column == torch.arange(size, device=self.device) for column, size in by_column]
        return Observation((torch.cat(codes, -1).float(),), first_step)
