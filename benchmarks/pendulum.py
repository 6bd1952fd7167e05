"""Gymnasium's Pendulum-v1 on the batched interface, as a user would write it."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box

from hetnet_envs import AgentClass, Observation, Team, TeamEnv, Transition

GRAVITY, TIME_STEP, MAX_SPEED, MAX_TORQUE, MAX_STEPS = 10.0, 0.05, 8.0, 2.0, 200


class Pendulums(TeamEnv):
    def __init__(self, num_envs, device):
        self.num_envs, self.device = num_envs, device
        bounds = np.array([1, 1, MAX_SPEED], np.float32)
        self.team = Team([AgentClass("motor", ["motor"], Box(-bounds, bounds), Box(-MAX_TORQUE, MAX_TORQUE, (1,)))])
        self.no = torch.zeros(num_envs, 1, dtype=torch.bool, device=device)

    def reset(self, seed):
        self.generator = torch.Generator(self.device).manual_seed(seed)
        return self.restart()

    def restart(self):
        angle, self.speed = 2 * torch.rand(2, self.num_envs, 1, generator=self.generator, device=self.device) - 1
        self.angle, self.steps = math.pi * angle, 0
        return self.observe(new_life=~self.no)

    def observe(self, new_life):
        return Observation((torch.stack([self.angle.cos(), self.angle.sin(), self.speed], -1),), new_life)

    def step(self, actions):
        torque = actions[0][..., 0]
        off_top = (self.angle + math.pi) % (2 * math.pi) - math.pi
        reward = -(off_top.square() + 0.1 * self.speed.square() + 0.001 * torque.square())
        push = 1.5 * GRAVITY * self.angle.sin() + 3 * torque
        self.speed = (self.speed + TIME_STEP * push).clamp(-MAX_SPEED, MAX_SPEED)
        self.angle, self.steps = self.angle + TIME_STEP * self.speed, self.steps + 1
        observation = self.observe(new_life=self.no)
        if self.steps < MAX_STEPS:
            return Transition(observation, reward, self.no, self.no, self.no[:, 0])
        return Transition(self.restart(), reward, self.no, ~self.no, ~self.no[:, 0], final=observation)
