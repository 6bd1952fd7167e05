import pytest
import torch

import hetnet_envs
from hetnet_envs.tasks.traffic_junction.roads import routes_by_entry


def corners(route):
    steps = [(b[0] - a[0], b[1] - a[1]) for a, b in zip(route, route[1:], strict=False)]  # noqa: RUF007
    assert all(abs(down) + abs(right) == 1 for down, right in steps)
    return (*(route[i] for i in range(1, len(steps)) if steps[i] != steps[i - 1]), route[-1])


@pytest.mark.parametrize(
    ("difficulty", "dim", "entries", "routes"), [("easy", 6, 2, 2), ("medium", 14, 4, 12), ("hard", 18, 8, 56)]
)
def test_route_counts(difficulty, dim, entries, routes):
    found = routes_by_entry(difficulty, dim)
    assert len(found) == entries and len({tuple(route) for entry in found for route in entry}) == routes


def test_hard_routes_by_their_corners():
    found = {entry[0][0]: {corners(route) for route in entry} for entry in routes_by_entry("hard", 18)}
    assert found[0, 4] == {
        ((17, 4),), ((4, 4), (4, 0)), ((12, 4), (12, 0)), ((5, 4), (5, 17)), ((13, 4), (13, 17)),
        ((5, 4), (5, 12), (17, 12)), ((5, 4), (5, 13), (0, 13)),
    }  # fmt: skip
    assert found[0, 12] == {
        ((17, 12),), ((4, 12), (4, 0)), ((12, 12), (12, 0)), ((5, 12), (5, 17)), ((13, 12), (13, 17)),
        ((4, 12), (4, 4), (17, 4)), ((4, 12), (4, 5), (0, 5)),
    }  # fmt: skip


@pytest.mark.parametrize(
    ("difficulty", "success", "success_error", "team_return", "return_error"),
    [("easy", 0.29, 0.01, -23.3, 0.4), ("medium", 0.038, 0.008, -202, 6), ("hard", 0.087, 0.011, -247, 8)],
)
def test_always_gas_gives_the_measured_success_and_return(
    difficulty, success, success_error, team_return, return_error
):
    env = hetnet_envs.make("traffic_junction", 3000, options={"difficulty": difficulty, "vision": 0})
    env.reset(0)
    gas = torch.zeros(3000, len(env.team.agents), dtype=torch.long)
    outcomes = [
        env.play([gas[..., None]])[0] for _ in range(env.max_steps - 1)
    ]  # unlike step, it builds no observations
    transition = env.step([gas[..., None]])
    total = sum((step.reward + step.arrival_reward).sum(1).mean().item() for step in (*outcomes, transition))
    assert transition.done.all()
    assert transition.success.float().mean().item() == pytest.approx(success, abs=2 * success_error)
    assert total == pytest.approx(team_return, abs=2 * return_error)


def test_a_slot_can_empty_and_fill_in_one_step():
    env = hetnet_envs.make("traffic_junction", 1, options={"nagents": 1, "add_rate_max": 1.0})
    assert not env.reset(0).active.any()
    steps = [env.step([torch.zeros(1, 1, 1, dtype=torch.long)]) for _ in range(9)]
    assert [bool(own.observation.new_life) for own in steps] == [True, *[False] * 6, True, False]
    assert [int(own.counts) for own in steps] == [int(own.terminated) for own in steps] == [0] * 7 + [1, 0]
    assert [round(float(own.reward), 2) for own in steps] == [0, -0.01, -0.02, -0.03, -0.04, -0.05, -0.06, 0, -0.01]


def test_the_pettingzoo_form_tells_which_slots_hold_new_cars():
    env = hetnet_envs.parallel_env("traffic_junction", nagents=3, add_rate_max=1.0)
    env.reset(seed=0)
    env.step({})
    _, rewards, _, _, infos = env.step(dict.fromkeys(env.agents, 1))
    assert [(own["active"], own["new_life"]) for own in infos.values()] == [(True, False), (True, False), (True, True)]
    assert list(rewards.values()) == pytest.approx([-10.01, -0.01, -10])


def test_the_curriculum_rises_in_a_straight_line_and_only_in_training():
    env = hetnet_envs.make("traffic_junction", options={"curr_start": 10, "curr_end": 30})
    rates = [float(env.add_rate)]
    for epoch in (0, 10, 15, 30, 99):
        env.set_options(env.options.at_epoch(epoch))
        rates.append(float(env.add_rate))
    assert rates == pytest.approx([0.3, 0.1, 0.1, 0.15, 0.3, 0.3])
