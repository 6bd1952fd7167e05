"""Steps `lbf` and `rware` beside the packages that define them, always from the package's own state.

python benchmarks/real_packages.py match    # 1,000 episodes of the standard tasks, and 10 of the others
python benchmarks/real_packages.py speed
"""

import argparse
from collections import Counter
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
import torch

import hetnet_envs
from measuring import alternate, per_second, task_speed


class Step(NamedTuple):
    seen: np.ndarray
    reward: list
    ended: bool
    world: tuple | None = None  # given where some of it is out of every agent's sight
    requests: tuple = ()

    def agrees(self, expected):
        same = np.array_equal(self.seen, expected.seen) and np.allclose(self.reward, expected.reward, atol=1e-6)
        return same and self.ended == expected.ended and expected.world in (None, self.world)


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
            if abs(down) + abs(right) == 1:
                eager = 5  # load
            elif abs(down) > abs(right):
                eager = 2 if down > 0 else 1
            else:
                eager = 4 if right > 0 else 3
            actions.append(int(eager if rng.random() < 0.5 else rng.integers(6)))
        return actions

    def stage(self, real, rng):
        pass

    def limits(self, real):
        return {"max_steps": real._max_episode_steps, "coop": real.force_coop}

    def step_real(self, real, actions):
        observation, reward, ended, _, _ = real.step(actions)
        return Step(np.array(observation), reward, ended)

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
        real.np_random = NotedChoices(real)

    def limits(self, real):
        return {"max_steps": real.max_steps, "requests": real.request_queue_size}

    def step_real(self, real, actions):
        real.np_random.notes = []
        observation, reward, ended, _, _ = real.step(actions)
        return Step(np.array(observation), reward, ended, self.world(real), real.np_random.notes)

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


def step_own(pair, worlds, actions, expected, elapsed):
    """One step from each of these worlds, with the package's random choices of new requests."""
    own = hetnet_envs.make(pair.task, len(worlds), options=pair.options)
    own.reset(0)
    columns = zip(own.world, zip(*worlds, strict=True), strict=True)
    own.world = own.world._make(torch.tensor(np.array(column)).to(like) for like, column in columns)
    own.steps += elapsed
    if pair.task == "rware":
        draws = torch.zeros(2, *own.world.requested.shape, dtype=torch.bool)
        for env_index, step in enumerate(expected):
            for goal, shelf in step.requests:
                draws[goal, env_index, shelf] = True
        by_goal = iter(draws)
        own.next_request = lambda requested: next(by_goal)
    outcome, solved, out_of_time = own.play([torch.tensor(actions)[..., None]])
    worlds = zip(*(part.tolist() for part in own.world), strict=True)
    results = own.observation().features[0].numpy(), outcome.reward.tolist(), (solved | out_of_time).tolist(), worlds
    return [Step(*result) for result in zip(*results, strict=True)]


def agrees_in_another_order(pair, world, actions, expected, elapsed, rng):
    """Ties go by the robots' order, so some order must give the package's result."""
    orders = [rng.permutation(len(actions)) for _ in range(256)]

    def reordered(world, order):
        return *([part[robot] for robot in order] for part in world[:3]), *world[3:]

    worlds, chosen = (
        [reordered(world, order) for order in orders],
        [np.take(actions, order).tolist() for order in orders],
    )
    found = step_own(pair, worlds, chosen, [expected] * len(orders), elapsed)
    return any(
        step.agrees(
            Step(
                expected.seen[order], np.take(expected.reward, order), expected.ended, reordered(expected.world, order)
            )
        )
        for step, order in zip(found, orders, strict=True)
    )


def compare(pair, episodes, most_steps=1000):
    """Asserts that every step agrees, and counts what happened."""
    rng, counts = np.random.default_rng(0), Counter()
    reals = [gymnasium.make(pair.name, disable_env_checker=True).unwrapped for _ in range(episodes)]
    for seed, real in enumerate(reals):
        real.reset(seed=seed)
        pair.stage(real, rng)
    own, real = hetnet_envs.make(pair.task, options=pair.options), reals[0]
    [kind] = own.team.classes
    assert (kind.observation_space, kind.action_space) == (real.observation_space[0], real.action_space[0])
    assert {name: getattr(own.options, name) for name in pair.limits(real)} == pair.limits(real)
    for elapsed in range(most_steps):
        worlds, actions = [pair.world(real) for real in reals], [pair.action(real, rng) for real in reals]
        expected = [pair.step_real(real, chosen) for real, chosen in zip(reals, actions, strict=True)]
        found = step_own(pair, worlds, actions, expected, elapsed)
        for real, world, chosen, theirs, ours in zip(reals, worlds, actions, expected, found, strict=True):
            if differs := not ours.agrees(theirs):
                assert pair.is_tie(real, world, chosen), (world, chosen)
                assert agrees_in_another_order(pair, world, chosen, theirs, elapsed, rng), (world, chosen)
            counts.update(steps=1, rewarded=int(any(theirs.reward)), ties=int(differs), episodes=int(theirs.ended))
        if not (reals := [real for real, step in zip(reals, expected, strict=True) if not step.ended]):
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["match", "speed"])
    if parser.parse_args().what == "match":
        for pair in PAIRS:
            print(pair.name, dict(compare(pair, 1000 if pair in STANDARD else 10)), flush=True)
    else:
        for pair in STANDARD:
            measures = {
                num_envs: partial(task_speed, pair.task, num_envs, pair.options) for num_envs in (256, 1024, 4096)
            }
            speeds = alternate(measures | {"real": partial(real_speed, pair)})
            real = speeds.pop("real")
            ratios = ", ".join(
                f"{num_envs} environments {speed / real:.0f} times" for num_envs, speed in speeds.items()
            )
            print(f"{pair.name}: {real:,.0f} steps/s; {ratios}")
