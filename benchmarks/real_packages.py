"""Steps `lbf` and `rware` beside the packages that define them, always from the package's own state.

python benchmarks/real_packages.py match    # 1,000 episodes of the standard tasks, and 20 of the others
python benchmarks/real_packages.py speed
"""

import sys
from collections import Counter
from functools import partial

import gymnasium
import numpy as np
import torch

import hetnet_envs
from measuring import alternate, per_second


class ForagingPair:
    def __init__(self, name, **options):
        self.name, self.task, self.options = f"lbforaging:Foraging-{name}-v3", "lbf", options

    def world(self, real):
        dim, cells = real.cols, np.flatnonzero(real.field)[::-1]  # backwards, since their order must not matter
        blanks = [0] * (real.max_num_food - len(cells))
        return (
            [player.position[0] * dim + player.position[1] for player in real.players],
            [player.level for player in real.players],
            [*blanks, *cells],
            [*blanks, *real.field.flat[cells]],
            [real._food_spawned],
        )

    def action(self, real, rng):
        """Mostly towards the first food, or else little would be loaded."""
        food, actions = np.argwhere(real.field)[0], []
        for player in real.players:
            down, right = food - player.position
            eager = 5 if abs(down) + abs(right) == 1 else 1 + (down > 0) if abs(down) > abs(right) else 3 + (right > 0)
            actions.append(int(eager if rng.random() < 0.5 else rng.integers(6)))
        return actions

    def stage(self, real, rng):
        pass

    def foresee(self, own, reals, before):
        pass

    def is_tie(self, real, before, actions):
        return False


class WarehousePair:
    def __init__(self, name, **options):
        self.name, self.task, self.options = f"rware:rware-{name}-v2", "rware", options

    def world(self, real):
        width = real.grid_size[1]
        return (
            [agent.y * width + agent.x for agent in real.agents],
            [agent.dir.value for agent in real.agents],
            [agent.carrying_shelf is not None for agent in real.agents],
            [shelf.y * width + shelf.x for shelf in real.shelfs],
            [shelf in real.request_queue for shelf in real.shelfs],
        )

    def action(self, real, rng):
        return rng.choice(5, len(real.agents), p=[0.05, 0.55, 0.125, 0.125, 0.15]).tolist()

    def stage(self, real, rng):
        """Half the episodes start in a crowd at the goals, some robots with requested shelves."""
        if rng.random() < 0.5:
            (x, y), count = real.goals[0], len(real.agents)
            spots = [(x + across, y - up) for up in range(10) for across in (0, 1)][: count + 2]
            for agent, spot in zip(real.agents, rng.permutation(spots).tolist(), strict=False):
                agent.x, agent.y = spot
            for agent, shelf in zip(real.agents[1:], real.request_queue, strict=False):
                agent.carrying_shelf, shelf.x, shelf.y = shelf, agent.x, agent.y
            real._recalc_grid()

    def foresee(self, own, reals, before):
        """Hand over the package's random choices of new requests, goal by goal."""
        draws = torch.zeros(2, *own.world.requested.shape, dtype=torch.bool)
        for copy, real in enumerate(reals):
            for goal, shelf in real.np_random.take(real):
                draws[goal, copy, shelf] = True
        remaining = iter(draws)
        own.next_request = lambda requested: next(remaining)

    def is_tie(self, real, before, actions):
        """Whether robots with equally long queues behind them wanted one cell."""
        (rows, width), (cells, headings) = real.grid_size, before[:2]
        wanted = []
        for cell, heading, action in zip(cells, headings, actions, strict=True):
            step = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)][heading]) * (action == 1)
            wanted.append(int(np.clip(divmod(cell, width) + step, 0, (rows - 1, width - 1)) @ (width, 1)))
        standing = set(before[3]) - {cell for cell, loaded in zip(cells, before[2], strict=True) if loaded}
        wanted = [
            at if loaded and to in standing else to for at, to, loaded in zip(cells, wanted, before[2], strict=True)
        ]

        def queue(robot, depth=0):
            behind = [other for other, cell in enumerate(wanted) if cell == cells[robot]]
            return 1 + max((queue(other, depth + 1) for other in behind if depth < len(cells)), default=0)

        rivals = [sorted(queue(robot) for robot, to in enumerate(wanted) if to == cell) for cell in set(wanted)]
        return any(len(queues) > 1 and queues[-1] == queues[-2] for queues in rivals)


class NotedChoices:
    """Stands for the warehouse's generator, and notes each new request with the goal that caused it."""

    def __init__(self, real):
        self.real, self.rng, self.notes = real, real.np_random, []

    def choice(self, shelves):
        x, y = self.real.goals[0]
        first_is_due = any((shelf.x, shelf.y) == (x, y) for shelf in self.real.request_queue) and not self.notes
        shelf = self.rng.choice(shelves)
        self.notes.append((0 if first_is_due else 1, shelf.id - 1))
        return shelf

    def take(self, real):
        notes, self.notes = self.notes, []
        return notes


def compare(pair, episodes, most_steps=None):
    """Asserts that every step agrees, and counts what happened. An episode that has ended is left out from then on."""
    rng, counts = np.random.default_rng(0), Counter()
    reals = [gymnasium.make(pair.name, disable_env_checker=True).unwrapped for _ in range(episodes)]
    for seed, real in enumerate(reals):
        real.reset(seed=seed)
        pair.stage(real, rng)
        if pair.task == "rware":
            real.np_random = NotedChoices(real)
    for step in range(1, (most_steps or 10**6) + 1):
        own = hetnet_envs.make(pair.task, len(reals), options=pair.options)
        [kind] = own.team.classes
        assert (kind.observation_space, kind.action_space) == (reals[0].observation_space[0], reals[0].action_space[0])
        own.reset(0)
        before, actions = [pair.world(real) for real in reals], [pair.action(real, rng) for real in reals]
        columns = zip(own.world, zip(*before, strict=True), strict=True)
        own.world = own.world._make(torch.tensor(np.array(column)).to(like) for like, column in columns)
        own.steps += step - 1
        expected = [real.step(action) for real, action in zip(reals, actions, strict=True)]
        pair.foresee(own, reals, before)
        outcome, solved, out_of_time = own.play(torch.tensor(actions))
        seen, rewards, done = own.observation().features[0].numpy(), outcome.reward.numpy(), solved | out_of_time
        for copy, (real, (observation, reward, ended, _, _)) in enumerate(zip(reals, expected, strict=True)):
            same = np.array_equal(seen[copy], observation) and np.allclose(rewards[copy], reward, atol=1e-6)
            if same and pair.task == "rware":  # where shelves are out of sight, too
                same = [part[copy].tolist() for part in own.world] == list(pair.world(real))
            assert same or pair.is_tie(real, before[copy], actions[copy]), (
                pair.name,
                step,
                before[copy],
                actions[copy],
            )
            assert done[copy] == ended
            counts.update(steps=1, rewarded=int(any(reward)), ties=int(not same), episodes=int(ended))
        if not (reals := [real for real, result in zip(reals, expected, strict=True) if not result[2]]):
            break
    return counts


PAIRS = [
    ForagingPair("8x8-2p-2f-coop", coop=True),
    ForagingPair("2s-8x8-2p-2f-coop", coop=True, vision=2),
    ForagingPair("15x15-4p-3f", dim=15, nagents=4, nfoods=3),
    ForagingPair("2s-7x7-6p-4f", dim=7, nagents=6, nfoods=4, vision=2),
    WarehousePair("tiny-4ag"),
    WarehousePair("small-12ag-easy", size="small", nagents=12, difficulty="easy"),
    WarehousePair("medium-6ag-hard", size="medium", nagents=6, difficulty="hard"),
    WarehousePair("large-5ag", size="large", nagents=5),
]
STANDARD = PAIRS[0], PAIRS[2], PAIRS[4]


def own_speed(pair, copies):
    """In plain torch, with restarts. Training replays the same operations as kernels."""
    own = hetnet_envs.make(pair.task, copies, options=pair.options)
    own.reset(0)
    shape = copies, len(own.team.agents), 1
    return per_second(lambda: len(own.step([torch.randint(own.team.classes[0].action_space.n, shape)]).done), 1)


def real_speed(pair):
    real, rng = gymnasium.make(pair.name).unwrapped, np.random.default_rng(0)
    real.reset(seed=0)

    def step():
        if real.step(rng.integers(real.action_space[0].n, size=real.n_agents).tolist())[2]:
            real.reset()
        return 1

    return per_second(step, 1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1:] == ["match"]:
        for pair in PAIRS:
            print(pair.name, dict(compare(pair, 1000 if pair in STANDARD else 20)))
    else:
        for pair in STANDARD:
            measures = {copies: partial(own_speed, pair, copies) for copies in (256, 1024, 4096)}
            speeds = alternate(measures | {"real": partial(real_speed, pair)})
            real = speeds.pop("real")
            ratios = ", ".join(f"{copies} copies {speed / real:.0f} times" for copies, speed in speeds.items())
            print(f"{pair.name}: {real:,.0f} steps/s; {ratios}")
