import numpy as np
import pytest
import torch
from gymnasium import spaces

import hetnet
import hetnet_envs
from games import Roles
from hetnet.deployment.onboard import spaces as onboard
from hetnet.networks.encoders import DefaultEncoder
from hetnet_envs import BoundedSequence
from hetnet_envs.adapters.packing import flatten
from hetnet_envs.spaces import ActionLayout, space_from_data, space_to_data
from nearest import Nearest
from processes import TINY
from toy_envs import AnySpaces

ITEM = spaces.Dict({"kind": spaces.Discrete(2, start=1), "where": spaces.Box(-9, 9, (2,))})


def test_a_set_lies_in_padded_rows():
    space = spaces.Dict({"a": spaces.Discrete(2), "b": BoundedSequence(ITEM, 2)})
    value = {"a": 1, "b": [{"kind": 2, "where": [3, 4]}]}
    assert flatten(space, [value]).tolist() == [[0, 1, *[1, 0, 1, 3, 4], *[0] * 5]]


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize(
    "item", [ITEM, spaces.Box(-1, 1, (2, 2)), spaces.Tuple([spaces.MultiBinary(2), ITEM])], ids=str
)
def test_training_robots_and_scripts_read_a_set_alike(item, stack):
    space = space_from_data(data := space_to_data(BoundedSequence(item, 3, stack)))
    space.seed(0)
    values = [space.sample() for _ in range(12)]
    assert {len(space.items(value)) for value in values} == {0, 1, 2, 3} and all(map(space.contains, values))
    for value, row in zip(values, flatten(space, values), strict=True):
        again = spaces.flatten(space, spaces.unflatten(space, row))
        assert row.tolist() == onboard.flatten(data, value).tolist() == again.tolist()


def test_the_encoder_ignores_order_and_padding_but_not_the_items():
    def encoded(items, limit):
        torch.manual_seed(0)
        space = spaces.Tuple([spaces.Box(-1, 1, (1,)), BoundedSequence(ITEM, limit)])
        return DefaultEncoder(space, hetnet.Config())(torch.tensor(flatten(space, [([0.5], items)])))

    ITEM.seed(0)
    items = [ITEM.sample() for _ in range(4)]
    torch.testing.assert_close(encoded(items, 4), encoded(items[::-1], 9))
    assert not torch.allclose(encoded(items, 4), encoded([items[0], *items[:3]], 4)) and encoded([], 4).isfinite().all()


@pytest.mark.slow
def test_the_nearest_is_learned_and_a_larger_set_is_explained():
    settings = {"env_args": {"least": 2, "most": 3}, "max_set_size": 3, "hid_size": 32, "lrate": 0.01, "gamma": 0}
    run = hetnet.fit(env=Nearest, **TINY | settings | {"num_envs": 64, "total_steps": 24_000, "memory": "none"})
    assert hetnet.evaluate_policy(run.policy, 200)["success_rate"] > 0.8  # any one object's colour gives 0.56
    with pytest.raises(hetnet_envs.EnvironmentFault, match=r"agent_0 at step 0.*5 items, but max_set_size is 3"):
        hetnet.evaluate_policy(run.policy, 1, env_args={"least": 5, "most": 5})
    assert hetnet.evaluate_policy(run.policy, 1, env_args={"least": 5, "most": 5}, max_set_size=5)["episodes"] == 1


@pytest.mark.parametrize(
    ("observed", "acted"), [(ITEM, spaces.Sequence(ITEM)), (spaces.Sequence(spaces.Sequence(ITEM)), ITEM)]
)
def test_a_set_of_actions_or_of_sets_is_refused(observed, acted):
    with pytest.raises(hetnet.BadInputError, match="holds a Sequence space"):
        hetnet.check_env(lambda: AnySpaces(observed, acted))


def test_actions_go_to_columns_and_back():
    space = spaces.Tuple([ITEM, spaces.MultiDiscrete([2, 3], start=[5, 0]), spaces.MultiBinary(2)], seed=0)
    layout = ActionLayout(space)
    for action in [space.sample() for _ in range(5)]:
        np.testing.assert_equal(layout.to_action(layout.to_columns(action)), action)


@pytest.mark.parametrize("setting", [None, "agent_index", "own_weights"])
def test_identical_agents_take_different_roles_only_with_an_index_or_their_own_weights(setting):
    sizes = {"num_envs": 32, "rollout_steps": 2, "total_steps": 2000 if setting else 640, "lrate": 0.02, "gamma": 0}
    run = hetnet.fit(env=Roles, model="independent", **TINY | sizes | ({setting: True} if setting else {}))
    assert hetnet.evaluate_policy(run.policy, 4, greedy=True)["success_rate"] == bool(setting)
    agents = [hetnet.load_agent(run.dir, name) for name in Roles.possible_agents]
    for agent in agents:
        agent.observe(0)
    assert {agent.name: agent.act(greedy=True) for agent in agents} == run.policy.act(
        dict.fromkeys(Roles.possible_agents, 0), greedy=True
    )


def test_on_a_built_in_task_and_with_another_team_size():
    settings = TINY | {"total_steps": 64, "max_steps": 5, "comm_range": {"perception": 0, "action": 0}}
    own, indexed = (hetnet.fit(**settings, **{name: True}) for name in ("own_weights", "agent_index"))
    assert list(own.metrics[-1]["class_return"]) == own.policy.team.agents and own.metrics[-1]["link_share"] < 0.2
    smaller = hetnet.fit(**settings, load=indexed.dir, nfriendly_P=1, lrate=1e-9)
    before, after = (
        run.policy.trained.weights["actor.encoders.[perception].index_vectors"] for run in (indexed, smaller)
    )
    torch.testing.assert_close(after, before[:1])
    with pytest.raises(hetnet.BadInputError, match="3 agents, but agent_index was trained on 2"):
        hetnet.evaluate_policy(indexed.policy, 1, env_args={"nfriendly_P": 3})
