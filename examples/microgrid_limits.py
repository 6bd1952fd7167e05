"""From a hand-written controller to a learned team that keeps its limits, their comparison, and an export.

A village shares one grid connection, with solar roofs, two batteries and a water tank that a heater keeps warm.

    python examples/microgrid_limits.py
"""

import numpy as np
from gymnasium.spaces import Box
from microgrid_rules import BATTERY_KW, HEATER_KW, controller, never_scald
from pettingzoo import ParallelEnv

import hetnet
import hetnet.export

HOURS, STEPS = 0.5, 48  # a step's length, and the steps of a day
CONNECTION_KW, BATTERY_KWH, EFFICIENCY = 12.0, 10.0, 0.95
KWH_PER_DEGREE, COLDEST = 0.6, 45.0  # of the tank, and the water's temperature below which people complain


def around(hour, peak, width):
    return np.exp(-(((hour - peak) / width) ** 2))


class Village(ParallelEnv):
    """An agent sees its own charge or temperature, the hour, the price, and what the homes draw, net of the sun."""

    metadata = {"name": "village"}  # noqa: RUF012
    possible_agents = ("battery_0", "battery_1", "heater")

    def observation_space(self, agent):
        return Box(-np.inf, np.inf, (4,), np.float32)

    def action_space(self, agent):
        return Box(0, HEATER_KW, (1,)) if agent == "heater" else Box(-BATTERY_KW, BATTERY_KW, (1,))

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "random"):
            self.random = np.random.default_rng(seed)
        hour = np.arange(STEPS + 1) * HOURS
        sun = self.random.uniform(0, 9) * around(hour, 13, 3)
        self.homes = (
            3 + 3 * around(hour, 7.5, 1.5) + 7 * around(hour, 19, 2) - sun + self.random.normal(0, 0.4, STEPS + 1)
        )
        self.price = 0.15 + 0.1 * around(hour, 8, 2) + self.random.uniform(0.2, 0.4) * around(hour, 19, 2)
        self.showers = 0.3 + 4 * around(hour, 7, 1) + 3 * around(hour, 21, 1)  # kW of heat
        self.charge, self.temperature = self.random.uniform(0, 2, 2), self.random.uniform(48, 52)
        self.agents, self.time = list(self.possible_agents), 0
        return self.observe(), {agent: {} for agent in self.agents}

    def observe(self):
        shared = [self.time * HOURS, self.price[self.time], self.homes[self.time]]
        own = zip(self.possible_agents, [*self.charge, self.temperature], strict=True)
        return {agent: np.array([level, *shared], np.float32) for agent, level in own}

    def step(self, actions):
        *asked, heater = (float(actions[agent][0]) for agent in self.possible_agents)
        power = np.clip(asked, -self.charge * EFFICIENCY / HOURS, (BATTERY_KWH - self.charge) / EFFICIENCY / HOURS)
        self.charge = self.charge + HOURS * np.where(power > 0, power * EFFICIENCY, power / EFFICIENCY)
        self.temperature += HOURS * (heater - self.showers[self.time]) / KWH_PER_DEGREE
        drawn = self.homes[self.time] + power.sum() + heater
        bill = HOURS * (self.price[self.time] * drawn if drawn > 0 else 0.04 * drawn)
        cost = bill + 0.2 * max(0, COLDEST - self.temperature)
        self.time += 1
        is_over, info = self.time == STEPS, {"overload": float(drawn > CONNECTION_KW)}
        self.agents = [] if is_over else self.agents
        return self.observe(), *(
            dict.fromkeys(self.possible_agents, part) for part in (-cost / 3, False, is_over, info)
        )


def main(run_dir="runs/village", total_steps=5e5, **settings):
    hetnet.fit(
        env=Village,
        imitate=controller,  # which also makes it the baseline
        constraints={"overload": "mean:0.01"},
        action_filter=never_scald,
        run_dir=run_dir,
        total_steps=total_steps,
        **settings,
    )
    names = ["--env_name", "microgrid_limits:Village", "--action_filter", "microgrid_rules:never_scald"]
    hetnet.export.main([run_dir, "--best", "--out", f"{run_dir}/team", "--episodes", "100", *names])


if __name__ == "__main__":
    main()
