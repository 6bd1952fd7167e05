"""Agents that pass only bytes, on torch. `test_export.py` has the same agents on ONNX Runtime."""

import copy
import math
import struct

import numpy as np
import pytest
import torch
from gymnasium import spaces

import hetnet
import hetnet_envs
from exported_bare import fuzz, sealed
from hetnet.deployment.comparing import SideBySide, require_agreement
from hetnet.deployment.in_torch import TorchAgent
from hetnet.deployment.manifest import SplitPolicy
from hetnet.deployment.onboard import spaces as onboard
from hetnet_envs.spaces import ActionLayout, space_to_data
from processes import TESTS, TINY
from toy_networks import EVERY_SPACE, VARIANTS, make_policy, make_team

TEAM = make_team(2, 1)
RADIOS = [{}, {"comm_drop": 0.3, "comm_range": 0.7}, {"comm_delay": "1:3", "comm_drop": 0.3}, {"comm_delay": "0:1"}]


def team_of(team=TEAM, **settings):
    split = SplitPolicy(make_policy(team, **settings), team)
    return split, [TorchAgent(split, name, noisy=False) for name in team.agents]


def seen_by(agent, step):
    return np.random.default_rng([step, agent._slot]).normal(size=3 + agent._class)


def play(agents, step, radio=lambda receiver, packets: packets):
    """One step. Returns all that was sent, and each one's logits."""
    sent = []
    for agent in agents:
        agent.observe(seen_by(agent, step))
    for _ in range(agents[0].rounds):
        sent += (packets := [agent.send() for agent in agents])
        for agent in agents:
            agent.receive(radio(agent, packets))
    for agent in agents:
        agent.act(greedy=True)
    return sent, [agent.distribution.tolist() for agent in agents]


@pytest.mark.parametrize("radio", RADIOS, ids=str)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.sampled(13)
def test_agents_that_come_and_go_give_the_batched_outputs(variant, radio):
    split, agents = team_of(**VARIANTS[variant], **radio)
    rng = np.random.default_rng(0)
    for _ in range(2):
        side_by_side, before = SideBySide(split, agents), [False] * 3
        for step in range(7):
            active = (rng.random(3) < 0.85).tolist()
            infos = {
                name: {"active": now, "new_life": not then or rng.random() < 0.1, "position": rng.random(2)}
                for name, now, then in zip(TEAM.agents, active, before, strict=True)
            }
            actions, before = side_by_side.step({agent.name: seen_by(agent, step) for agent in agents}, infos), active
            logits = [row for by_class in side_by_side.decision.outputs.distributions for row in by_class[0, 0]]
            for slot in np.flatnonzero(active):
                assert agents[slot].distribution == pytest.approx(logits[slot].numpy(), abs=1e-3)
                assert actions[0][slot] == actions[1][slot]


@pytest.mark.parametrize("delay", [0, 1, 3])
@pytest.mark.parametrize("variant", ["hetnet", "binary", "commnet", "ic3net", "magic_binary"])
def test_the_plain_loop_acts_as_the_policy_does_and_sends_the_bits_that_are_logged(variant, delay):
    policy = make_policy(TEAM, **VARIANTS[variant], comm_delay=delay)
    split, agents = team_of(**VARIANTS[variant], comm_delay=delay)
    assert agents[0].rounds == (1 if delay else 2)
    memory = split.actor.initial_memory(1)
    for step in range(8):
        sent, logits = play(agents, step, lambda _, packets: [*reversed(packets), b"junk", *packets])
        rows = [torch.tensor(seen_by(agent, step), dtype=torch.float32) for agent in agents]
        now = hetnet_envs.Observation((torch.stack(rows[:2])[None], rows[2][None, None]), torch.zeros(1, 3) > 0)
        decision = split.actor.act(now, memory, greedy=True, noiseless=True)
        memory, expected = (
            decision.memory,
            [row for by_class in decision.outputs.distributions for row in by_class[0, 0].tolist()],
        )
        torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)
        assert sum(8 * len(packet[16:]) for packet in sent) == decision.record.traffic.bits.sum()
        chosen = policy.act({agent.name: seen_by(agent, step) for agent in agents}, greedy=True)
        assert variant not in ("hetnet", "commnet") or list(chosen.values()) == list(map(np.argmax, logits))


class SecondMayKeepSilent(hetnet.Method):
    def emit(self, features, context):
        return hetnet.Message(features, send=features[..., 0] > 9 if context.class_index else None)

    def absorb(self, features, inbox, context):
        return features + inbox.mean() + inbox.in_range.sum(-1, keepdim=True)


@pytest.mark.parametrize(
    "settings",
    [{"comm_mask_zero": True, "model": "commnet"}, {"model": "test_deployment:SecondMayKeepSilent"}],
    ids=str,
)
def test_silence_means_the_same_apart_as_in_training(settings):
    (split, agents), reference = team_of(**settings), team_of(**settings)[1]
    side_by_side = SideBySide(split, reference)
    for step in range(3):
        side_by_side.step({agent.name: seen_by(agent, step) for agent in agents}, {name: {} for name in TEAM.agents})
        expected = [row for by_class in side_by_side.decision.outputs.distributions for row in by_class[0, 0].tolist()]
        torch.testing.assert_close(play(agents, step)[1], expected, atol=1e-3, rtol=0)


class Shouting(SecondMayKeepSilent):
    def emit(self, features, context):
        return features + 1e7


class Remembering(hetnet.Method):
    def remember(self, encoded, memory, keep):
        return encoded, memory


def test_a_method_that_would_not_be_the_same_apart_says_so():
    with pytest.warns(UserWarning, match="nobody will read it"):
        play(team_of(model="test_deployment:Shouting")[1], 0)
    with pytest.raises(hetnet.BadInputError, match="overrides remember"):
        team_of(model="test_deployment:Remembering")


def test_a_packet_is_laid_out_as_the_manual_says():
    split, agents = team_of(use_binary=True, msg_dim=64)
    play(agents, 0)
    for agent in agents:
        agent.reset()
    play(agents, 0)
    packet = play(agents, 1)[0][-1]
    assert len(packet) == 16 + 8 and sealed(packet) == packet
    assert struct.unpack_from("<IHHHI", packet) == (split.manifest()["policy"], 2, 0b10, 1, 1)
    assert f"{int.from_bytes(packet[16:]):064b}" == "".join(
        str(int(bit)) for bit in agents[2]._arrays["message_1"].flat
    )


@pytest.mark.parametrize("delay", [0, 1])
def test_bad_packets_are_counted_and_change_nothing(delay):
    (_, clean), (_, pestered), (_, strangers) = (team_of(comm_delay=delay, seed=seed) for seed in (0, 0, 1))
    earlier_episode, foreign = play(pestered, 9)[0][1], play(strangers, 0)[0][1]
    for agent in pestered:
        agent.reset()
    first = play(pestered, 0)[0][1]
    play(clean, 0)
    for step in range(1, 5):
        play(clean, step), play(pestered, step)

    def radio(_, packets):
        real = packets[1]
        spoiled = [real[:-1], real[:9], sealed(real[:-4]), sealed(real + b"0"), real[:-1] + bytes([real[-1] ^ 1])]
        numbers = [sealed(real[:-4] + struct.pack("<f", number)) for number in (np.nan, 1e30)]
        return [*spoiled, *numbers, foreign, first, earlier_episode, b"", *packets, real]

    pestered[0].counts.clear()
    assert play(pestered, 5, radio)[1] == play(clean, 5)[1]
    once = {"damaged": 5, "not_finite": 2, "foreign": 1, "stale": 2, "own": 1, "accepted": 2, "repeated": 1}
    assert pestered[0].counts == {reason: count * pestered[0].rounds for reason, count in once.items()}


@pytest.mark.parametrize("delay", [0, 1])
@pytest.mark.parametrize("mishap", ["misses frames", "restarts", "resets", "joins late"])
def test_after_a_mishap_the_team_is_soon_as_if_there_had_been_none(mishap, delay):
    forgetful = {"memory": "none", "last_action": False, "comm_delay": delay}
    (split, agents), (_, untroubled) = team_of(**forgetful), team_of(**forgetful)
    for step in range(20):
        if step == 10 and mishap == "restarts":
            agents[1] = TorchAgent(split, agents[1].name)
        if step == 10 and mishap == "resets":
            agents[1].reset()
        away = {"misses frames": step in (5, 6, 7, 8, 9), "joins late": step < 10}.get(mishap)
        logits, expected = play(agents[::2] if away else agents, step)[1], play(untroubled, step)[1]
        if step == 9 and away:
            assert logits[0] != expected[0]
        if step >= 11 + 2 * delay:
            assert logits == expected


def test_a_teammate_that_is_half_a_step_ahead_is_heard_when_its_step_comes():
    quick, slow = team_of(make_team(2))[1]
    quick.observe(seen_by(quick, 0))
    slow.receive([quick.send()])
    for step in range(3):
        slow.observe(seen_by(slow, step))
        quick.receive([slow.send()])
        slow.receive([quick.send()])
        quick.receive([slow.send()])
        quick.act(), quick.observe(seen_by(quick, step + 1))
        slow.receive([quick.send()])
        slow.act(greedy=True)
        assert slow.counts.keys() == {"accepted"}
    assert slow._mailbox.step == 2


@pytest.mark.filterwarnings("ignore:a message holds")
@pytest.mark.parametrize("settings", [{}, {"use_binary": True, "comm_delay": "1:2"}, {"model": "tarmac"}], ids=str)
def test_mutated_packets_give_no_error_and_no_forbidden_action(settings):
    _, agents = team_of(make_team(2, 1, 1, 1), **settings)
    assert fuzz(agents, [3, 3, 4, 5, 6], [2, 2, 3, 4, 5], 1500) == 0
    assert agents[0].counts.keys() >= {"accepted", "damaged", "foreign", "repeated"}


@pytest.mark.parametrize("algo", ["ppo", "iql"])
@pytest.mark.parametrize("logit", [-1e13, -math.inf])
def test_the_mask_holds_however_low_the_allowed_logits(algo, logit):
    """Gated layers multiply messages, so a packet that is within bounds can bring such logits."""
    split, agents = team_of(make_team(2, 1, 1, 1), algo=algo)
    split.actor.heads[-1].linear.bias.data.fill_(logit)
    for greedy in (True, False):
        agents[-1].observe(seen_by(agents[-1], 0), {"action_mask": [0, 0, 0, 1, 0]})
        assert agents[-1].act(greedy) == 3


def test_sampled_actions_and_messages_follow_the_policy():
    split, _ = team_of(use_binary=True, memory="none", last_action=False, comm_passes=1)
    agent, actions, packets = TorchAgent(split, "c1_0", noisy=True, seed=0), [], set()
    for _ in range(600):
        agent.observe(np.zeros(4))
        packets.add(agent.send()[16:])
        actions.append(agent.act())
    expected = torch.tensor(agent.distribution).softmax(0).tolist()
    assert (np.bincount(actions) / 600).tolist() == pytest.approx(expected, abs=0.06) and len(packets) > 100


def test_spaces_on_board_agree_with_gymnasium():
    space, data = copy.deepcopy(EVERY_SPACE), space_to_data(EVERY_SPACE)
    layout, rng = ActionLayout(space), np.random.default_rng(0)
    space.seed(0)
    for _ in range(20):
        value = space.sample()
        assert onboard.flatten(data, value).tolist() == spaces.flatten(space, value).tolist()
        columns = [*map(rng.integers, layout.choices), *rng.normal(0, 9, len(layout.low))]
        action = onboard.build_action(data, iter(columns), iter(columns[len(layout.choices) :]))
        assert space.contains(action) and str(action) == str(layout.to_action(columns))
    mask = {"switches": np.array([0, 1, 2]), "pair": (np.array([1, 0, 1]), None), "dials": ([1, 0], [0, 1, 1])}
    assert onboard.allowed_options(data, mask) == layout.flatten_mask(mask).tolist() != [True] * sum(layout.choices)


def test_mistakes_are_named():
    agent = team_of()[1][0]
    for call in (agent.send, agent.act):
        with pytest.raises(RuntimeError, match="takes observe"):
            call()
    wrong = [([0] * 4, {}, r"shape is \(4,\)"), ([0] * 3, {"action_mask": [1]}, "1 entries")]
    for observation, info, reason in wrong:
        with pytest.raises(ValueError, match=reason):
            agent.observe(observation, info)


def test_load_agent_takes_another_radio_and_a_larger_team():
    run = hetnet.fit(**TINY, total_steps=32).dir
    assert [hetnet.load_agent(run, "action_0", comm_delay=delay).rounds for delay in (0, 2)] == [2, 1]
    with pytest.raises(hetnet.BadInputError, match="perception_2"):
        hetnet.load_agent(run, "perception_2")
    assert hetnet.load_agent(run, "perception_2", env_args={"nfriendly_P": 3}).name == "perception_2"


@pytest.mark.parametrize("run", sorted((TESTS / "released/format_1/runs").iterdir()), ids=lambda run: run.name)
def test_released_runs_run_apart(run, monkeypatch):
    monkeypatch.syspath_prepend(TESTS / "support/upgraded")
    policy = hetnet.load_policy(run, trust_code=True)
    split = SplitPolicy(policy, policy.team)
    require_agreement(split, [TorchAgent(split, name, noisy=False) for name in policy.team.agents])
