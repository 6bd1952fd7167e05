"""The pendulum of `pendulum.py` on `hetnet_envs.Task`, whose steps are compiled along with the networks."""

import math
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box

from hetnet_envs import AgentClass, Observation, Outcome, Task, Team
from pendulum import GRAVITY, MAX_SPEED, MAX_STEPS, MAX_TORQUE, TIME_STEP


class Swing(NamedTuple):
    angle: torch.Tensor  # [envs, 1]
    speed: torch.Tensor


class Pendulums(Task):
    def __init__(self, num_envs, device):
        super().__init__(MAX_STEPS, num_envs, device)
        bounds = np.array([1, 1, MAX_SPEED], np.float32)
        self.team = Team([AgentClass("motor", ["motor"], Box(-bounds, bounds), Box(-MAX_TORQUE, MAX_TORQUE, (1,)))])

    def start(self):
        angle, speed = (2 * self.uniform(2) - 1).split(1, 1)
        return Swing(math.pi * angle, speed)

    def advance(self, world, actions):
        torque = actions[0][..., 0]
        off_top = (world.angle + math.pi) % (2 * math.pi) - math.pi
        reward = -(off_top.square() + 0.1 * world.speed.square() + 0.001 * torque.square())
        push = 1.5 * GRAVITY * world.angle.sin() + 3 * torque
        speed = (world.speed + TIME_STEP * push).clamp(-MAX_SPEED, MAX_SPEED)
        return Swing(world.angle + TIME_STEP * speed, speed), Outcome(reward)

    def observe(self, world, first_step):
        return Observation((torch.stack([world.angle.cos(), world.angle.sin(), world.speed], -1),), first_step)
