"""The adapter's tensors, against Gymnasium's own `flatten` one agent at a time."""

import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces

from hetnet_envs.adapters.packing import EnvObservation, Packer
from hetnet_envs.support.errors import EnvironmentFault
from hetnet_envs.team import Team, find_classes

BOX = spaces.Box(-1, 1, (2, 3), seed=0)
SEEN = {"scout_0": BOX, "scout_1": BOX, "medic": spaces.Dict(a=BOX, b=spaces.Discrete(3), seed=0)}
TEAM = Team(find_classes({agent: (space, spaces.Discrete(2)) for agent, space in SEEN.items()}, None), BOX)


def random_observations(count):
    rng = np.random.default_rng(0)
    for step in range(count):
        present = [agent for agent in rng.permutation(list(SEEN)).tolist() if rng.random() < 0.7]
        infos = {agent: {"action_mask": rng.integers(2, size=2), "position": rng.random(2)} for agent in present}
        new_lives = {agent for agent in present if rng.random() < 0.5}
        state = BOX.sample() if step % 3 else None
        yield EnvObservation({agent: SEEN[agent].sample() for agent in present}, infos, new_lives, step, state)


def test_each_value_lands_in_its_own_environment_and_agent():
    observed_envs = list(random_observations(30))
    packed = Packer(TEAM, torch.device("cpu")).pack(observed_envs, wants_state=True)
    features, masks = (
        [row for own in part for row in own.unbind(1)] for part in (packed.features, packed.action_masks)
    )
    for env_index, (observations, infos, new_lives, _, state, _) in enumerate(observed_envs):
        assert packed.state[env_index].tolist() == ([0] * 6 if state is None else state.ravel().tolist())
        for index, agent in enumerate(TEAM.agents):
            assert packed.active[env_index, index] == (agent in observations)
            assert packed.new_life[env_index, index] == (agent in new_lives)
            if agent in observations:
                assert features[index][env_index].tolist() == spaces.flatten(SEEN[agent], observations[agent]).tolist()
                assert masks[index][env_index].tolist() == infos[agent]["action_mask"].tolist()
                assert packed.positions[env_index, index].tolist() == pytest.approx([*infos[agent]["position"], 0])
            else:
                assert not features[index][env_index].any() and packed.positions[env_index, index].isnan().all()


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        (np.full((2, 3), np.inf), "NaN or infinity"),
        (np.zeros((3, 2)), r"shape is \(3, 2\)"),
        (np.zeros(6), r"shape is \(6,\)"),
        (0.0, r"shape is \(\)"),
    ],
)
@pytest.mark.parametrize("first_wrong", [0, 3])
def test_the_first_wrong_value_among_the_environments_is_named(wrong, reason, first_wrong):
    packer = Packer(TEAM, torch.device("cpu"))
    values = [BOX.sample() if env_index < first_wrong else wrong for env_index in range(5)]
    with pytest.raises(EnvironmentFault, match=f"scout_1 at step {10 + first_wrong} .* {reason}"):
        packer.pack([EnvObservation({"scout_1": value}, {}, set(), step) for step, value in enumerate(values, 10)])
    with pytest.raises(EnvironmentFault, match=rf"state\(\).* at step {10 + first_wrong} .* {reason}"):
        packer.pack(
            [EnvObservation({}, {}, set(), step, value) for step, value in enumerate(values, 10)], wants_state=True
        )


def test_each_agents_mask_is_found_wherever_it_gives_it():
    team = Team(find_classes({f"a_{i}": (spaces.Dict(x=spaces.Discrete(2)), spaces.Discrete(2)) for i in range(3)}))
    seen = {"a_0": {"x": 0}, "a_1": {"x": 1, "action_mask": [1, 0]}, "a_2": {"x": 0}}
    packed = Packer(team, torch.device("cpu")).pack([EnvObservation(seen, {"a_2": {"action_mask": [0, 1]}}, set(), 0)])
    assert packed.action_masks[0].tolist() == [[[True, True], [True, False], [False, True]]]


def test_a_large_team_is_packed_with_no_call_for_each_agent_and_no_table_of_pairs():
    def calls(count):
        team = Team(find_classes({f"a_{i}": (spaces.Discrete(3), spaces.Box(0, 1, (2,))) for i in range(count)}))
        packer, made = Packer(team, torch.device("cpu")), []
        infos = {agent: {"position": (1, 2)} for agent in team.agents}
        observed = EnvObservation(dict.fromkeys(team.agents, 1), infos, set(), 0)
        packer.pack([observed])
        sys.setprofile(lambda frame, event, _: made.append(event))
        try:
            packed, actions = packer.pack([observed]), packer.unpack([torch.ones(1, count, 2)], [team.agents])
        finally:
            sys.setprofile(None)
        assert packed.hears is None and len(actions[0]) == count
        with pytest.raises(EnvironmentFault, match="must give it from its first reset"):
            packer.pack([observed._replace(infos={"a_0": {"heard_by": []}})])
        return made.count("call")

    assert calls(2000) < calls(100) + 100
