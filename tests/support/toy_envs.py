"""Small environments whose right answers are known."""

import os
import signal
from dataclasses import replace

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

from hetnet_envs import AgentClass, Observation, Team, TeamEnv, Transition


class Riddle(TeamEnv):
    """The seer is shown one of two signs, and the blind guesser must name it on the third step. Chance is 1/2."""

    def __init__(self, num_envs, device):
        self.num_envs, self.device = num_envs, device
        seer = AgentClass("seer", ["seer_0"], spaces.Discrete(2), spaces.Discrete(2))
        self.team = Team([seer, AgentClass("guesser", ["guesser_0"], spaces.Discrete(1), spaces.Discrete(2))])

    def _observe(self):
        sign = torch.eye(2, device=self.device)[self.sign][:, None]
        first = torch.full((self.num_envs, 2), self.time == 0, device=self.device)
        return Observation((sign, torch.ones_like(sign[..., :1])), first)

    def reset(self, seed):
        self.generator = torch.Generator().manual_seed(seed)
        return self._restart()

    def _restart(self):
        self.time, self.sign = 0, torch.randint(2, (self.num_envs,), generator=self.generator).to(self.device)
        return self._observe()

    def step(self, actions):
        self.time += 1
        done = torch.full((self.num_envs,), self.time == 3, device=self.device)
        right = done & (actions[1][:, 0, 0] == self.sign)
        ended = done[:, None].expand(-1, 2)
        observation = self._restart() if self.time == 3 else self._observe()
        return Transition(observation, right[:, None].float().expand(-1, 2), ended, ended & False, done, success=right)


class BoxRiddle(Riddle):
    """The guess is the sign of a number. It can be saved."""

    def __init__(self, num_envs, device):
        super().__init__(num_envs, device)
        self.team = Team([replace(kind, action_space=spaces.Box(-1, 1, (1,))) for kind in self.team.classes])

    def step(self, actions):
        return super().step([numbers > 0 for numbers in actions])

    def state_dict(self):
        return {"time": self.time, "sign": self.sign, "random": self.generator.get_state()}

    def load_state_dict(self, state):
        self.time, self.sign = state["time"], state["sign"]
        self.generator.set_state(state["random"])


class Constant(gymnasium.Env):
    """A reward of 1 on each of five steps."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, terminate=False, seed_log=None, fail=None):
        self.terminate, self.seed_log, self.fail, self.total = terminate, seed_log, fail, 0

    def reset(self, seed=None, options=None):
        if self.seed_log and seed:
            with open(self.seed_log, "a") as log:  # noqa: PTH123
                log.write(f"{seed}\n")
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time, self.total = self.time + 1, self.total + 1
        if self.total == 20 and self.fail == "raise":
            raise RuntimeError("the simulator broke")
        if self.total == 20 and self.fail == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        end = self.time == 5
        return np.zeros(1, np.float32), 1.0, end and self.terminate, end and not self.terminate, {}


class Patience(gymnasium.Env):
    """On the first step, action 0 ends the episode with a reward of 1. Action 1 brings 2 after twelve steps."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        reward = 1.0 if (self.time, action) == (1, 0) else 2.0 * (self.time == 12)
        return 1, reward, reward > 0, False, {}


class Unequal(Riddle):
    """One class's rewards are a hundred thousand times the other's."""

    def step(self, actions):
        return super().step(actions)._replace(reward=torch.randn(self.num_envs, 2) * torch.tensor([100, 0.001]))


class Relay(ParallelEnv):
    """`early` dies on step 2 with a reward of 7, and `late` joins on step 3. At the end `late` terminates while
    `steady` is truncated. Episodes last 4, 5 or 6 steps, and `log` gets each one's length and return."""

    metadata = {"name": "relay"}  # noqa: RUF012
    possible_agents = ("runner_0", "runner_1", "runner_2")
    steady, early, late = possible_agents

    def __init__(self, log=None, spoil=None, length=None):
        self.log, self.spoil, self.fixed_length = log, spoil, length

    def observation_space(self, agent):
        return spaces.Box(0, 10, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3, start=-1)

    def _observe(self, agents):
        observations = {agent: np.array([self.time, 1], np.float32) for agent in agents}
        if self.spoil and self.time == 3:
            observations[self.late] = {"nan": np.array([np.nan, 1]), "shape": np.zeros(3)}[self.spoil]
        return observations, {agent: {} for agent in agents}

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.time, self.total, self.length = 0, 0.0, self.fixed_length or int(self.rng.integers(4, 7))
        self.agents = [self.steady, self.early]
        return self._observe(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents) and all(action in (-1, 0, 1) for action in actions.values())
        self.time += 1
        end = self.time == self.length
        involved = self.agents + [self.late] * (self.time == 3)
        rewards = {agent: 7.0 if (agent, self.time) == (self.early, 2) else 1.0 for agent in self.agents}
        terminated = {agent: (agent, self.time) in ((self.early, 2), (self.late, self.length)) for agent in involved}
        truncated = {agent: end and agent == self.steady for agent in involved}
        self.agents = [agent for agent in involved if not (terminated[agent] or truncated[agent])]
        self.total += sum(rewards.values())
        if end and self.log is not None:
            self.log.append((self.time, self.total))
        observations, infos = self._observe(involved)
        return observations, rewards, terminated, truncated, infos


class BoxRelay(Relay):
    def action_space(self, agent):
        return spaces.Box(0, 5, (2,))

    def step(self, actions):
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        return super().step(dict.fromkeys(actions, 0))


class AnySpaces(gymnasium.Env):
    """Fails on an action outside its space, or outside the mask that it last gave."""

    def __init__(self, observation_space, action_space, mask=None):
        self.observation_space, self.action_space, self.mask = observation_space, action_space, mask
        self.actions = []

    def _observe(self):
        return self.observation_space.sample(), ({} if self.mask is None else {"action_mask": self.mask})

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time = 0
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.time += 1
        observation, info = self._observe()
        return observation, float(self.time), False, self.time == 3, info
