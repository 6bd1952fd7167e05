"""A drone team with mixed sensors, from training to a policy that runs on each drone by itself.

A scout's camera sees a varying number of fires, but it carries no water. Two tankers have only their own position and
velocity, so the scout must talk them to the fires. The wind grows as they learn.

    python examples/drones.py [RUN_DIR] [STEPS]
"""

import sys
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import hetnet
import hetnet.export

STEPS, REACH, PIXELS = 30, 0.25, 160


def vector(bound):
    return spaces.Box(-bound, bound, (2,), np.float32)


class Drones(ParallelEnv):
    metadata = {"name": "drones", "render_modes": ["rgb_array"]}  # noqa: RUF012
    possible_agents = ("scout", "tanker_0", "tanker_1")

    def __init__(self, render_mode=None):
        self.render_mode, self.rng = render_mode, np.random.default_rng()

    def observation_space(self, agent):
        sensors = {"position": vector(1), "velocity": vector(np.inf)}
        return spaces.Dict(sensors | ({"fires": spaces.Sequence(vector(1))} if agent == "scout" else {}))

    def action_space(self, agent):
        return vector(1)  # thrust

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.wind = (options or {}).get("wind", 0.0) * self.rng.uniform(-1, 1, 2)
        self.position, self.velocity = self.rng.uniform(-1, 1, (3, 2)), np.zeros((3, 2))
        self.fires = self.rng.uniform(-0.8, 0.8, (self.rng.integers(1, 4), 2))
        return self.observe(), {agent: {} for agent in self.agents}

    def observe(self):
        states = zip(self.possible_agents, self.position.astype("f"), self.velocity.astype("f"), strict=True)
        observations = {agent: {"position": position, "velocity": velocity} for agent, position, velocity in states}
        observations["scout"]["fires"] = tuple(self.fires.astype("f"))
        return observations

    def step(self, actions):
        thrust = np.array([actions[agent] for agent in self.agents])
        self.velocity = 0.5 * self.velocity + 0.1 * (thrust + self.wind)
        self.position, self.time = np.clip(self.position + self.velocity, -1, 1), self.time + 1
        distance = np.linalg.norm(self.fires[:, None] - self.position[1:], axis=-1).min(1)  # to the nearest tanker
        burning = distance > REACH
        self.fires, reward = self.fires[burning], (~burning).sum() - 0.1 * distance[burning].sum()
        team, won, out_of_time = self.agents, not burning.any(), self.time == STEPS
        self.agents = [] if won or out_of_time else team
        infos = {
            agent: {"fuel": float(np.abs(push).sum()), "fires_left": len(self.fires), "success": won}
            for agent, push in zip(team, thrust, strict=True)
        }
        rewards = dict.fromkeys(team, reward)
        terminations, truncations = dict.fromkeys(team, won), dict.fromkeys(team, out_of_time and not won)
        return self.observe(), rewards, terminations, truncations, infos

    def render(self):
        picture = np.full((PIXELS, PIXELS, 3), 245, np.uint8)
        pixels = np.stack(np.meshgrid(*[np.linspace(-1.1, 1.1, PIXELS)] * 2), -1)
        kinds = (
            (self.fires, REACH, (235, 120, 60)),
            (self.position[1:], 0.06, (0, 110, 180)),
            (self.position[:1], 0.04, 0),
        )
        for places, radius, colour in kinds:
            picture[(np.linalg.norm(pixels[:, :, None] - places, axis=-1) < radius).any(-1)] = colour
        return picture


def fly(folder, episodes=50):
    """Each drone runs its own part and hears only bytes, as it would on board. Returns the share of successes."""
    sys.path.append(str(folder))
    from hetnet_agent import Agent

    env, wins = Drones(), 0
    drones = [Agent(folder, name) for name in env.possible_agents]
    for episode in range(episodes):
        observations, infos = env.reset(seed=episode, options={"wind": 0.5})
        for drone in drones:
            drone.reset()
        while env.agents:
            for drone in drones:
                drone.observe(observations[drone.name])
            for _ in range(drones[0].rounds):
                packets = [drone.send() for drone in drones]
                for drone in drones:
                    drone.receive(packets)
            observations, *_, infos = env.step({drone.name: drone.act() for drone in drones})
        wins += infos["scout"]["success"]
    return wins / episodes


def main(run_dir="runs/drones", total_steps=600_000, **settings):
    run = hetnet.fit(
        config="short_rollouts_outside",
        env=Drones,
        run_dir=run_dir,
        total_steps=total_steps,
        info_metrics={"fuel": "sum", "fires_left": "last"},
        curriculum={"wind": "0:0.5"},
        max_set_size=3,
        agent_index=True,  # so that the two tankers can split up
        critic="per_agent",  # a tanker's own sensors cannot tell how well things stand
        gamma=0.9,
        **settings,
    )
    team = Path(run.dir, "team")
    hetnet.export.main([str(run.dir), "--out", str(team), "--episodes", "0"])
    print(f"On board, the team puts out every fire in {fly(team):.0%} of its flights")


if __name__ == "__main__":
    main(*sys.argv[1:])
