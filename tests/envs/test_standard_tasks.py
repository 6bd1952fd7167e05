"""`lbf` and `rware` against the packages that define them."""

import gymnasium
import numpy as np
import pytest
import torch
from scipy.stats import chi2_contingency

import hetnet
import hetnet_envs
from hetnet_envs.tasks.warehouse.traffic import may_move
from processes import TINY
from real_packages import PAIRS, compare


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)
def test_each_step_equals_the_packages(pair):
    counts = compare(pair, episodes=8, most_steps=50)
    assert counts["rewarded"] and counts["ties"] < 0.03 * counts["steps"]


@pytest.mark.parametrize("pair", [PAIRS[0], PAIRS[3], PAIRS[4]], ids=lambda pair: pair.name)
def test_episodes_start_as_the_packages_do(pair):
    real, own = gymnasium.make(pair.name).unwrapped, hetnet_envs.make(pair.task, 4000, options=pair.options)
    theirs = np.array([real.reset(seed=seed)[0][-1] for seed in range(1000)])
    ours = own.reset(0).features[0][:, -1].numpy()
    for columns in zip(ours.T, theirs.T, strict=True):
        table = [[(column == value).sum() for value in np.union1d(*columns)] for column in columns]
        assert chi2_contingency(table).pvalue > 1e-4


@pytest.mark.parametrize(
    ("cells", "wanted", "after"),
    [
        ([0, 1], [1, 0], [0, 1]),  # no swap
        ([0, 1, 2], [1, 2, 3], [1, 2, 3]),  # a train
        ([0, 1, 2], [1, 2, 2], [0, 1, 2]),  # behind one that stays
        ([0, 2], [1, 1], [1, 2]),  # a tie goes to the first
        ([4, 0, 1], [2, 1, 2], [4, 1, 2]),  # the longer queue goes first
        ([9, 8, 7, 0, 1, 2, 3], [8, 7, 0, 1, 2, 3, 0], [9, 8, 7, 1, 2, 3, 0]),  # a ring turns, and nobody gets in
    ],
)
def test_who_moves_in_the_warehouse(cells, wanted, after):
    cells, wanted = torch.tensor([cells]), torch.tensor([wanted])
    assert torch.where(may_move(cells, wanted), wanted, cells).tolist() == [after]


def test_a_new_request_is_any_shelf_that_is_not_requested():
    own = hetnet_envs.make("rware", 2800, options={"nagents": 9, "difficulty": "hard"})
    own.reset(0)
    assert own.world.requested.sum(1).unique().tolist() == [4]
    counts = own.next_request((torch.arange(32) < 4).expand(2800, -1)).sum(0)
    assert counts.sum() == 2800 and not counts[:4].any() and counts[4:].min() > 60


@pytest.mark.parametrize("pair", [PAIRS[0], PAIRS[4]], ids=lambda pair: pair.name)
def test_a_policy_from_the_built_in_task_plays_on_the_package(pair):
    config = hetnet.Config(**TINY, env_name=pair.task, **pair.options, critic_state=True, comm_passes=1, total_steps=64)
    result = hetnet.evaluate_policy(hetnet.fit(config).policy, 1, env=pair.name)
    assert result["episode_steps"] == {"lbf": 50, "rware": 500}[pair.task]


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("rware", {"nagents": 1, "difficulty": "hard"}, "makes 0 requests"),
        ("rware", {"nagents": 16, "difficulty": "easy"}, "takes 1 to 31"),
        ("rware", {"difficulty": "medium"}, "normal"),
        ("lbf", {"dim": 4, "nagents": 4}, "4 cell"),
    ],
)
def test_a_task_that_cannot_be_played_is_refused(task, options, cause):
    with pytest.raises(hetnet.BadInputError, match=cause):
        hetnet_envs.make(task, options=options)
