import itertools

import numpy as np
import pytest
import torch
from pettingzoo.test import parallel_api_test, parallel_seed_test

import hetnet_envs
from hetnet_envs.support.records import tensors_of
from hetnet_envs.tasks import TASK_OPTIONS

UP, RIGHT, DOWN, LEFT, STAY, ACT = range(6)


def step(env, actions):
    return env.step(list(actions[..., None].split(env.team.counts, 1)))


def towards(cells, goal, dim=5):
    """Rows before columns; ACT on arrival."""
    rows, columns = goal // dim - cells // dim, goal % dim - cells % dim
    action = torch.full_like(cells, ACT)
    for wanted, move in ((columns > 0, RIGHT), (columns < 0, LEFT), (rows > 0, DOWN), (rows < 0, UP)):
        action[wanted] = move
    return action


def episode_lengths(env, choose):
    lengths, time = torch.zeros(env.num_envs), 0
    while not lengths.all():
        time += 1
        lengths[step(env, choose(env.world)).done & (lengths == 0)] = time
    return lengths


@pytest.mark.parametrize("task", TASK_OPTIONS)
def test_pettingzoo_accepts_the_task(task):
    parallel_api_test(hetnet_envs.parallel_env(task, max_steps=40), num_cycles=400)
    parallel_seed_test(lambda: hetnet_envs.parallel_env(task, max_steps=40))


@pytest.mark.parametrize("task", TASK_OPTIONS)
def test_observations_and_state_lie_in_their_spaces_and_the_task_draws_itself(task):
    env = hetnet_envs.parallel_env(task, render_mode="rgb_array")
    env.reset(seed=1)
    before = env.render()
    move = 0 if task == "traffic_junction" else 1
    for _ in range(4):
        observations, *_ = env.step(dict.fromkeys(env.agents, move))
    assert all(env.observation_space(agent).contains(own) for agent, own in observations.items())
    assert env.state_space.contains(env.state())
    assert before.dtype == np.uint8 and before.shape[2] == 3 and (env.render() != before).any()


@pytest.mark.parametrize("task", TASK_OPTIONS)
def test_parallel_environments_do_not_affect_each_other(task):
    envs = [hetnet_envs.make(task, 6, options={"max_steps": 15}) for _ in range(2)]
    for env in envs:
        env.reset(3)
    options = torch.tensor([kind.action_space.n for kind in envs[0].team.classes for _ in kind.agents])
    differed = False
    for _ in range(60):
        actions = (torch.rand(2, 6, len(options)) * options).long()
        actions[1, :2] = actions[0, :2]
        first, second = (
            tensors_of(step(env, own)._replace(final=None)) for env, own in zip(envs, actions, strict=True)
        )
        assert all(torch.equal(one[:2], other[:2]) for one, other in zip(first, second, strict=True))
        differed |= not all(map(torch.equal, first, second))
    assert differed


@pytest.mark.parametrize(("perceivers", "expected"), [(2, 5.0851), (3, 4.6768)])
def test_a_team_that_knows_the_prey_takes_the_known_mean_over_all_starts(perceivers, expected):
    starts = torch.tensor(list(itertools.permutations(range(25), 4)))
    # Perception agents are alike, so one order of their cells gives the same mean as all orders.
    starts = starts[(starts[:, :perceivers].diff() > 0).all(1)]
    options = {"nfriendly_P": perceivers, "nfriendly_A": 3 - perceivers, "vision": 0}
    env = hetnet_envs.make("predator_capture", len(starts), options=options)
    env.begin(env.place(starts[:, :3], starts[:, 3:]))
    limit = torch.tensor([STAY] * perceivers + [ACT] * (3 - perceivers))
    lengths = episode_lengths(env, lambda world: towards(world.cells, world.prey).minimum(limit))
    assert lengths.mean().item() == pytest.approx(expected, abs=1e-4)


def test_starts_are_distinct_and_uniform():
    env = hetnet_envs.make("predator_capture", 20_000)
    env.reset(0)
    cells = torch.cat([env.world.cells, env.world.prey], 1)
    assert (cells.sort().values.diff() > 0).all()
    assert all((own.bincount() - 800).abs().max() < 120 for own in cells.T)


def test_capture_by_hand():
    env = hetnet_envs.parallel_env("predator_capture", render_mode="ansi", dim=3)
    env.reset(options={"positions": [(0, 0), (0, 2), (1, 1), (0, 1)]})
    assert env.render() == "P  *  P\n.  A  .\n.  .  ."

    def play(*actions):
        _, rewards, terminated, _, infos = env.step(dict(zip(env.agents, actions, strict=True)))
        return (
            [round(own, 2) for own in rewards.values()],
            [own["position"] for own in infos.values()],
            terminated,
            infos,
        )

    assert play(RIGHT, UP, ACT)[:2] == ([0, -0.05, -0.05], [(0, 1), (0, 2), (1, 1)])
    assert play(DOWN, LEFT, UP)[:2] == ([0, 0, -0.05], [(0, 1)] * 3)
    assert play(DOWN, DOWN, DOWN)[:2] == ([0, 0, -0.05], [(0, 1)] * 3)
    rewards, _, terminated, infos = play(STAY, STAY, ACT)
    assert rewards == [0, 0, 0] and all(terminated.values()) and infos["action_0"]["success"] and not env.agents


def test_the_time_limit_truncates():
    env = hetnet_envs.parallel_env("predator_prey", max_steps=1)
    env.reset(seed=0)
    _, _, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, STAY))
    assert all(truncated.values()) and not any(terminated.values()) and infos["perception_2"]["success"] is False


@pytest.mark.parametrize("a_vision", [-1, 0, 2])
def test_views_equal_a_plain_loop(a_vision):
    env = hetnet_envs.parallel_env("predator_capture", vision=1, A_vision=a_vision, nfriendly_A=2)
    places, prey = [(0, 0), (1, 1), (1, 1), (4, 3)], (1, 0)
    observations, _ = env.reset(options={"positions": [*places, prey]})
    for (row, column), radius, seen in zip(places, [1, 1, a_vision, a_vision], observations.values(), strict=True):
        window = [(row + i, column + j) for i in range(-radius, radius + 1) for j in range(-radius, radius + 1)]
        expected = [cell == 5 * row + column for cell in range(25)]
        expected += [places[:2].count(cell) for cell in window] + [places[2:].count(cell) for cell in window]
        expected += [cell == prey for cell in window] + [not (min(cell) >= 0 and max(cell) < 5) for cell in window]
        assert seen.tolist() == expected


def test_fire_spreads_at_the_measured_rate():
    env = hetnet_envs.make("fire_commander", 20_000, options={"vision": 0})
    env.reset(0)
    reference = {1: (1.79, 0.01), 3: (2.79, 0.02), 10: (4.77, 0.05), 30: (7.23, 0.08)}
    for time in range(1, 31):
        step(env, torch.full((env.num_envs, 3), STAY))
        if time in reference:
            mean, error = reference[time]
            assert env.world.burning.sum(1).float().mean().item() == pytest.approx(mean, abs=2 * error)


def test_an_all_seeing_firefighter_takes_the_measured_time():
    env = hetnet_envs.make("fire_commander", 5000, options={"vision": 0})
    env.reset(0)

    def choose(world):
        own = world.cells[:, 2]
        distance = (env.grid.coordinates[None] - env.grid.coordinates[own][:, None]).abs().sum(-1)
        action = towards(own, distance.masked_fill(~world.burning, 99).argmin(1))
        return torch.stack([torch.full_like(own, STAY), torch.full_like(own, STAY), action], 1)

    assert episode_lengths(env, choose).mean().item() == pytest.approx(11.7, abs=0.4)


@pytest.mark.parametrize(
    ("reward_type", "on_front", "on_plain_fire", "on_nothing"),
    [
        (0, [-0.2, -0.2, -0.2], [-0.1, -0.1, -0.1], [-0.1, -0.1, -0.1]),
        (1, [10, 10, 10], [0, 0, 0], [-0.1, -0.1, -0.1]),
        (2, [-0.2, -0.2, -0.3], [-0.1, -0.1, -0.1], [-0.1, -0.2, -0.1]),
        (3, [-0.2, 10, -0.3], [-0.1, 0, -0.1], [-0.1, -0.2, -0.1]),
        (4, [9.9, 9.9, 9.8], [9.9, 9.9, 9.9], [-0.1, -0.2, -0.1]),
    ],
)
def test_fire_rewards_by_hand(reward_type, on_front, on_plain_fire, on_nothing):
    options = {"nfriendly_P": 1, "nfriendly_A": 2, "nfires": 2, "fire_spread_off": True, "reward_type": reward_type}
    env = hetnet_envs.make("fire_commander", 1, options=options)
    world = env.start_at([(4, 4), (0, 0), (0, 0), (0, 0), (3, 3)])
    world.burning[0, 1] = True  # a cell that burns with no front in it
    env.begin(world)

    def rewards(*actions):
        return step(env, torch.tensor([[STAY, *actions]])).reward[0].tolist()

    assert rewards(ACT, ACT) == pytest.approx(on_front)  # the second drop finds the fire out
    rewards(RIGHT, STAY)
    assert rewards(ACT, STAY) == pytest.approx(on_plain_fire)
    assert rewards(ACT, STAY) == pytest.approx(on_nothing)


def test_a_front_on_a_doused_cell_stays_and_lights_it_again():
    env = hetnet_envs.make("fire_commander", 50, options={"reward_type": 4})
    world = env.start_at([(0, 0), (0, 1), (0, 2), (2, 2)])
    env.begin(world._replace(doused=world.burning, burning=~world.burning))
    reward = step(env, torch.full((50, 3), STAY)).reward
    assert env.world.burning.all() and (env.world.fronts == 2).all() and reward.allclose(torch.tensor(-0.2))
