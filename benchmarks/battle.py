"""MAgent2's `battle_v4` (`pip install magent2`): red learns against random play. `python benchmarks/battle.py RUN_DIR`.

It trains 12 a side, and plays the standard 81. Only the infos are added: each agent's position, and at the
end whether its side has more agents left.
"""

import sys

from magent2.environments import battle_v4
from pettingzoo.utils import BaseParallelWrapper

import hetnet


class Battle(BaseParallelWrapper):
    def __init__(self, **options):
        super().__init__(battle_v4.parallel_env(**options))

    def reset(self, seed=None, options=None):
        return self.env.reset(seed)[0], self._positions()

    def step(self, actions):
        *outcome, _ = self.env.step(actions)
        infos = self._positions()
        if not self.env.agents:
            red, blue = map(self.env.env.get_num, self.env.handles)
            won = {"red": red > blue, "blue": blue > red}
            for agent in actions:
                infos.setdefault(agent, {}).update(success=won[agent.split("_")[0]], lead=red - blue)
        return *outcome, infos

    def _positions(self):
        world = self.env.env
        return {
            self.env.possible_agents[number]: {"position": position}
            for side in self.env.handles
            for number, position in zip(world.get_agent_id(side), world.get_pos(side).copy(), strict=True)
        }


SETTINGS = {
    "sides": {"red": "red_*", "blue": "blue_*"},
    "opponents": {"blue": "random"},
    "info_metrics": {"lead": "last"},
    "env_args": {"map_size": 20, "max_cycles": 100},
    "comm_neighbors": 4,
    "comm_offsets": True,
    "comm_range": 6,
    "comm_passes": 1,
    # A miss costs 0.1, so PPO soon stops attacking and never finds the reward of a hit. Random exploration does.
    "algo": "iql",
    "replay_steps": 0,
    "epsilon_share": 0.5,
    "epsilon_final": 0.1,
    "td_lambda": 0.3,
    "lrate": 1e-3,
    "gamma": 0.9,
    "finite_horizon": False,
    "num_envs": 16,
    "total_steps": 80_000,
    "epoch_size": 50,
    "eval_every": 0,
    "nprocesses": 1,
}

if __name__ == "__main__":
    policy = hetnet.fit(env=Battle, run_dir=sys.argv[1], **SETTINGS).policy
    result = hetnet.evaluate_policy(policy, 20, env_args={"map_size": 45, "max_cycles": 1000})  # the game's defaults
    print(f"Red wins {result['success_rate']:.0%} in {result['episode_steps']:.0f} steps: {result['sides']}")
