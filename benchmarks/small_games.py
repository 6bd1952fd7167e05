"""Two games with known answers, on the algorithms' own defaults. Give the seeds: `small_games.py two_step 0 1 2`."""

import contextlib
import io
import sys
import tempfile

import torch
from gymnasium import spaces

import hetnet
from hetnet_envs import AgentClass, Observation, Team, TeamEnv, Transition


class Game(TeamEnv):
    """Two agents, and episodes of two steps."""

    def reset(self, seed):
        self.generator, self.time = torch.Generator().manual_seed(seed), 0
        return self.observe(torch.ones(self.num_envs, 2, dtype=torch.bool))

    def step(self, actions):
        reward = self.play(*(chosen[:, 0, 0] for chosen in torch.cat(list(actions), 1).split(1, 1)))
        self.time = 1 - self.time
        over = torch.full((self.num_envs, 2), self.time == 0)
        return Transition(self.observe(over), reward.float()[:, None].expand(-1, 2), over, over & False, over[:, 0])


class TwoStep(Game):
    """From Rashid et al. (2018). The first agent picks a payoff of 7, or the matrix [[0, 1], [1, 8]]."""

    def __init__(self, num_envs, device=None):
        self.num_envs, self.place = num_envs, torch.zeros(num_envs, dtype=torch.long)
        places = spaces.Discrete(3)
        self.team = Team([AgentClass(name, [name], places, spaces.Discrete(2)) for name in ("first", "second")], places)

    def observe(self, new_life):
        state = torch.eye(3)[self.place * self.time]
        return Observation((state[:, None], state[:, None]), new_life, state=state)

    def play(self, first, second):
        if self.time == 0:
            self.place = 1 + first
            return 0 * first
        return torch.where(self.place == 1, 7, torch.tensor([[0, 1], [1, 8]])[first, second])


class Cue(Game):
    """The seer is shown a new sign at each step, and the blind guesser earns 1/2 for a match. Chance is 1/2 in all."""

    def __init__(self, num_envs, device=None, box=False):
        self.num_envs, self.box, acts = num_envs, box, spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)
        sights = {"seer": spaces.Discrete(2), "guesser": spaces.Discrete(1)}
        self.team = Team([AgentClass(name, [name], sight, acts) for name, sight in sights.items()])

    def observe(self, new_life):
        self.sign = torch.randint(2, (self.num_envs,), generator=self.generator)
        return Observation((torch.eye(2)[self.sign][:, None], torch.ones(self.num_envs, 1, 1)), new_life)

    def play(self, _, guess):
        return ((guess > 0) == self.sign) / 2


def score(game, **settings):
    """The trained team's return for each agent, over 2,000 episodes."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        run = hetnet.fit(env=game, run_dir=folder, nprocesses=1, eval_every=0, **settings)
    return round(hetnet.evaluate_policy(run.policy, 2000)["agent_return"], 3)


if __name__ == "__main__":
    game, *seeds = sys.argv[1:]
    if game == "two_step":
        for algo in ("vdn", "qmix"):
            for replay_steps in (0, 100_000):
                # As in the paper. A lambda-return would value the random play that follows, and not the best.
                settings = {"epsilon_final": 1, "td_lambda": 0, "gamma": 0.99}
                settings |= {"model": "independent", "total_steps": 100_000}
                scores = [
                    score(TwoStep, algo=algo, replay_steps=replay_steps, seed=int(seed), **settings) for seed in seeds
                ]
                print(algo, "from a replay buffer" if replay_steps else "on fresh rollouts", scores, flush=True)
    else:
        for algo in ("iql", "vdn", "qmix", "masac", "maddpg"):
            box = algo.startswith("ma")
            for model in ("hetnet", "independent"):
                settings = {"env_args": {"box": box}, "total_steps": 5000 if box else 30_000}
                print(
                    algo,
                    model,
                    [score(Cue, algo=algo, model=model, seed=int(seed), **settings) for seed in seeds],
                    flush=True,
                )
