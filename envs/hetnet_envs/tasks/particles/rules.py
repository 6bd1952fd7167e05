"""Two multi-particle tasks (Lowe et al., 2017), with the spaces and dynamics of their discrete mpe2 versions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn.functional import softplus

from hetnet_envs.interface import Observation
from hetnet_envs.tasks.drawing import Marker, Scene
from hetnet_envs.tasks.particles.options import ParticleOptions, SpreadOptions
from hetnet_envs.tasks.task import Outcome, Task, choices, vector_space
from hetnet_envs.team import AgentClass, Team

TIME_STEP = 0.1
DAMPING = 0.25
THRUSTS = ((0.0, 0.0), (-5.0, 0.0), (5.0, 0.0), (0.0, -5.0), (0.0, 5.0))
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 1e-3
CONTACT_DISTANCE = 0.3  # two spreading agents' radii
DRAWN_CELLS = 10  # across the square from -1.5 to 1.5


class Particles(NamedTuple):
    positions: Tensor  # [envs, agents, 2]
    velocities: Tensor  # [envs, agents, 2]
    landmarks: Tensor  # [envs, landmarks, 2]
    goal: Tensor  # [envs] the landmark that the speaker knows
    said: Tensor  # [envs, landmarks] the speaker's last word, one-hot


class ParticleTask(Task[Particles]):
    def __init__(self, max_steps: int, landmarks: int, classes: list[AgentClass], num_envs: int, device: torch.device):
        super().__init__(max_steps, num_envs, device)
        self.num_landmarks = landmarks
        self.thrusts = torch.tensor(THRUSTS, device=device)
        observed = sum(len(kind.agents) * spaces.flatdim(kind.observation_space) for kind in classes)
        self.team = Team(classes, vector_space(observed, -np.inf))

    def start(self) -> Particles:
        positions = 2 * self.uniform(len(self.team.agents), 2) - 1
        landmarks = 2 * self.uniform(self.num_landmarks, 2) - 1
        goal = (self.uniform() * self.num_landmarks).long()
        return Particles(positions, torch.zeros_like(positions), landmarks, goal, torch.zeros_like(landmarks[..., 0]))

    def integrate(self, world: Particles, forces: Tensor) -> Particles:
        return world._replace(
            positions=world.positions + TIME_STEP * world.velocities,
            velocities=(1 - DAMPING) * world.velocities + TIME_STEP * forces,
        )

    def global_state(self, world: Particles) -> Tensor:
        return torch.cat([seen.flatten(1) for seen in self.observe(world, self.steps).features], 1)

    def markers(self, points: Tensor, kinds: list[str]) -> list[Marker]:
        places = ((points[0] + 1.5) / 3 * DRAWN_CELLS - 0.5).clamp(0, DRAWN_CELLS - 1).tolist()
        return [Marker(DRAWN_CELLS - 1 - y, x, kind) for (x, y), kind in zip(places, kinds, strict=True)]


def _lengths(offsets: Tensor) -> Tensor:
    return torch.hypot(offsets[..., 0], offsets[..., 1])


class Spread(ParticleTask):
    """Cover every landmark without colliding."""

    def __init__(self, options: SpreadOptions, num_envs: int, device: torch.device) -> None:
        count = options.nagents
        agents = [f"agent_{index}" for index in range(count)]
        kind = AgentClass("agent", agents, vector_space(6 * count, -np.inf), spaces.Discrete(len(THRUSTS)))
        super().__init__(options.max_steps, count, [kind], num_envs, device)
        self.local_ratio = options.local_ratio
        self.others = (~torch.eye(count, dtype=torch.bool, device=device)).nonzero()[:, 1]

    def _to_others(self, positions: Tensor) -> Tensor:
        """`[envs, agents, agents - 1, 2]`: the offset from each agent to each other one."""
        envs, count, _ = positions.shape
        return positions.index_select(1, self.others).view(envs, count, count - 1, 2) - positions[:, :, None]

    def advance(self, world: Particles, by_class: Sequence[Tensor]) -> tuple[Particles, Outcome]:
        actions = choices(by_class)
        offsets = self._to_others(world.positions)
        distances = _lengths(offsets)
        overlap = softplus(CONTACT_DISTANCE - distances, beta=1 / CONTACT_MARGIN)
        push = (offsets * (CONTACT_FORCE * overlap / distances.clamp(min=1e-9))[..., None]).sum(2)
        world = self.integrate(world, self.thrusts[actions] - push)
        collisions = (_lengths(self._to_others(world.positions)) < CONTACT_DISTANCE).sum(2)
        uncovered = _lengths(world.landmarks[:, None] - world.positions[:, :, None]).amin(1).sum(1, keepdim=True)
        return world, Outcome(-(1 - self.local_ratio) * uncovered - self.local_ratio * collisions)

    def observe(self, world: Particles, first_step: Tensor) -> Observation:
        landmarks = (world.landmarks[:, None] - world.positions[:, :, None]).flatten(2)
        others = self._to_others(world.positions).flatten(2)
        silence = torch.zeros_like(others)  # mpe2 keeps room for words, which these agents never say
        features = torch.cat([world.velocities, world.positions, landmarks, others, silence], -1)
        return Observation((features,), first_step, positions=world.positions)

    def scene(self) -> Scene:
        agents = self.markers(self.world.positions, ["agent"] * self.num_landmarks)
        return Scene(DRAWN_CELLS, agents, self.markers(self.world.landmarks, ["landmark"] * len(agents)), ruled=False)


class SpeakerListener(ParticleTask):
    """The speaker knows the goal and cannot move; the listener moves and does not know it."""

    def __init__(self, options: ParticleOptions, num_envs: int, device: torch.device) -> None:
        classes = [
            AgentClass("speaker", ["speaker_0"], vector_space(3, -np.inf), spaces.Discrete(3)),
            AgentClass("listener", ["listener_0"], vector_space(11, -np.inf), spaces.Discrete(len(THRUSTS))),
        ]
        super().__init__(options.max_steps, 3, classes, num_envs, device)
        self.words = torch.eye(3, device=device)
        self.colours = 0.15 + 0.5 * self.words

    def advance(self, world: Particles, by_class: Sequence[Tensor]) -> tuple[Particles, Outcome]:
        actions = choices(by_class)
        forces = self.thrusts[actions]
        forces[:, 0] = 0
        world = self.integrate(world, forces)._replace(said=self.words[actions[:, 0]])
        goal = world.landmarks.gather(1, world.goal[:, None, None].expand(-1, 1, 2))
        return world, Outcome(-(world.positions[:, 1:] - goal).square().sum(-1).expand(-1, 2))

    def observe(self, world: Particles, first_step: Tensor) -> Observation:
        landmarks = (world.landmarks - world.positions[:, 1:]).flatten(1)
        listener = torch.cat([world.velocities[:, 1], landmarks, world.said], -1)
        features = (self.colours[world.goal][:, None], listener[:, None])
        return Observation(features, first_step, positions=world.positions)

    def scene(self) -> Scene:
        kinds = ["goal" if index == self.world.goal[0] else "landmark" for index in range(3)]
        agents = self.markers(self.world.positions, ["speaker", "listener"])
        return Scene(DRAWN_CELLS, agents, self.markers(self.world.landmarks, kinds), ruled=False)
