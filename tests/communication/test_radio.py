"""Late and lost messages, against their settings and against a plain loop over packets."""

import csv
from itertools import product
from pathlib import Path

import pytest
import torch

import hetnet
from hetnet.__main__ import dispatch
from hetnet.layers.by_class import join
from hetnet_envs.support.records import concatenate
from processes import PLAIN, TINY
from toy_envs import Relay
from toy_networks import VARIANTS, make_actor, make_algorithm, make_team, observe

TEAM = make_team(2, 1)
OTHERS = ~torch.eye(3, dtype=torch.bool)
RADIOS = [
    {"comm_delay": "1:3", "comm_drop": 0.3, "comm_burst": 2},
    {"comm_delay": "0:1", "comm_range": 0.7, "lossy_comm": True},
    {"comm_drop": 0.4, "comm_burst": 3},
]


class Stamps(hetnet.Method):
    """Sends its observation's first number plus the round, unless the second is negative. It keeps its inboxes."""

    def __init__(self, team, settings):
        super().__init__(team, settings)
        self.inboxes = []

    def emit(self, features, context):
        return hetnet.Message(context.observation[..., :1] + context.round, send=context.observation[..., 1] >= 0)

    def absorb(self, features, inbox, context):
        self.inboxes.append(inbox)
        return features


def heard(actor):
    """The last step's messages, mask and ages, each `[rounds, envs, receivers, senders]`."""
    inboxes = actor.method.inboxes[-4:]
    fields = [(inbox.messages[..., 0].expand(inbox.mask.shape), inbox.mask, inbox.age) for inbox in inboxes]
    return [torch.stack([join(field[:2], 1), join(field[2:], 1)]) for field in zip(*fields, strict=True)]


def masks_over(steps, envs=300, **radio):
    """`[packets, links]`, with everyone talking, and the ages."""
    actor = make_algorithm(TEAM, Stamps, **radio).actor
    memory, observation, seen = actor.initial_memory(envs), observe(TEAM, envs), []
    observation = observation._replace(features=[flat.abs() for flat in observation.features])
    for _ in range(steps):
        memory = actor.act(observation, memory).memory
        seen.append([field[:, :, OTHERS].flatten(1) for field in heard(actor)[1:]])
    return concatenate(seen)


@pytest.mark.parametrize(("drop", "burst", "length"), [(0.3, None, 1 / 0.7), (0.3, 5, 5), (0.5, 1, 1), (0.8, 6, 6)])
def test_losses_have_the_rate_and_the_runs_that_are_set(drop, burst, length):
    lost = ~masks_over(60, comm_drop=drop, comm_burst=burst)[0]
    assert lost.float().mean() == pytest.approx(drop, abs=0.01)
    assert lost[0].float().mean() == pytest.approx(drop, abs=0.04)
    assert lost[:-1].sum() / (lost[:-1] & ~lost[1:]).sum() == pytest.approx(length, rel=0.03)


@pytest.mark.parametrize("drop", [0, 1])
def test_no_loss_and_total_loss(drop):
    assert (masks_over(3, comm_drop=drop, comm_burst=4)[0] != drop).all()


def test_delays_are_drawn_evenly_and_the_newest_message_is_read():
    mask, age = masks_over(3, comm_delay=2)
    assert not mask[:4].any() and mask[4:].all() and (age[4:] == 2).all()
    # Of those sent 1, 2 and 3 steps ago, a third, two thirds and all have arrived.
    mask, age = (field[8:] for field in masks_over(20, comm_delay="1:3"))
    assert mask.all() and torch.equal(age[::2], age[1::2])  # one packet carries both rounds
    assert (age.long().flatten().bincount() / age.numel()).tolist() == pytest.approx([0, 1 / 3, 4 / 9, 2 / 9], abs=0.01)
    assert masks_over(20, comm_delay=1, comm_drop=0.5)[0][8:].float().mean() == pytest.approx(1 - 0.5**3, abs=0.01)


def eventful(team, envs=4):
    """Agents come and go, and walls move."""
    agents = len(team.agents)
    active, hears = torch.rand(envs, agents) < 0.9, torch.rand(envs, agents, agents) < 0.7
    return observe(team, envs, active=active, hears=hears)._replace(new_life=torch.rand(envs, agents) < 0.1)


@pytest.mark.parametrize(("delay", "max_age"), [(1, None), (2, 2), (3, 7), (0, 2)])
def test_inboxes_equal_a_plain_loop_over_packets(delay, max_age):
    actor = make_algorithm(TEAM, Stamps, comm_delay=delay, comm_max_age=max_age).actor
    memory, packets, found = actor.initial_memory(4), [], 0
    for time in range(40):
        now = eventful(TEAM)
        memory, numbers = actor.act(now, memory).memory, join([flat[..., :2] for flat in now.features], 1)
        goes_on = now.active & ~now.new_life
        packets = [(env, receiver, *rest) for env, receiver, *rest in packets if goes_on[env, receiver]]
        for env, j, k in product(range(4), range(3), range(3)):
            if j != k and now.active[env, [j, k]].all() and now.hears[env, j, k] and numbers[env, k, 1] >= 0:
                packets.append((env, j, k, time, numbers[env, k, 0]))
        oldest = max_age or delay + 2
        newest = {(env, j, k): (sent, number) for env, j, k, sent, number in packets if delay <= time - sent <= oldest}
        messages, mask, age = heard(actor)
        assert [sorted(map(tuple, links.nonzero().tolist())) for links in mask] == [sorted(newest)] * 2
        for (link, (sent, number)), round in product(newest.items(), range(2)):
            assert messages[round][link] == number + round and age[round][link] == time - sent
        found += len(newest)
    assert found > 50


@pytest.mark.parametrize("radio", RADIOS, ids=str)
@pytest.mark.parametrize("variant", VARIANTS)
def test_recomputing_from_the_middle_of_an_episode_gives_the_same_outputs_and_gradients(variant, radio):
    actor = make_actor(TEAM, **VARIANTS[variant], **radio)
    memory, decisions = actor.initial_memory(4), []
    for time in range(9):
        with torch.set_grad_enabled(time >= 3):
            hidden = memory.hidden if time <= 3 else hidden  # noqa: F821
            decisions.append(actor.act(eventful(TEAM), memory))
        memory = decisions[-1].memory
    inputs, acted = concatenate([(decision.inputs, decision.outputs.features) for decision in decisions[3:]])
    outcomes = [
        (features, torch.autograd.grad(join(features).square().mean(), [*actor.parameters()], materialize_grads=True))
        for features in (acted, actor.replay(inputs, hidden).features)
    ]
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-3)


def test_a_receivers_loss_reaches_the_step_in_which_the_message_was_made():
    actor = make_actor(TEAM, comm_delay=2, comm_max_age=2, comm_passes=1, memory="none", last_action=False)
    memory, steps = actor.initial_memory(5), [observe(TEAM) for _ in range(4)]
    for observation in steps:
        observation.features[0].requires_grad_()
        decision = actor.act(observation, memory)
        memory = decision.memory
    decision.outputs.features[1].sum().backward()
    assert [bool(step.features[0].grad.any()) for step in steps] == [False, True, False, False]
    assert actor.age_vectors[0].grad.any()


@pytest.mark.parametrize("radio", RADIOS, ids=str)
@pytest.mark.sampled(1)
def test_a_resume_is_exact_with_messages_in_flight(radio):
    settings = PLAIN | radio | {"lr_schedule": "constant", "rollout_steps": 2}
    whole = hetnet.fit(**settings, num_epochs=2)
    resumed = hetnet.fit(resume=hetnet.fit(**settings, num_epochs=1).dir, num_epochs=2)
    torch.testing.assert_close(resumed.policy.trained.weights, whole.policy.trained.weights, atol=0, rtol=0)
    assert len(hetnet.fit(resume=whole.dir, num_epochs=3, comm_delay=5, comm_burst=None).metrics) == 3


def test_lost_packets_still_count_as_sent_and_a_trained_team_takes_another_radio():
    run = hetnet.fit(**TINY, total_steps=32, use_binary=True)
    perfect, lossy = (hetnet.evaluate_policy(run.policy, 20, comm_drop=drop) for drop in (0, 1))
    assert perfect["bits_per_agent_step"] == lossy["bits_per_agent_step"] == 32
    assert hetnet.evaluate_policy(hetnet.load_policy(run.dir, comm_drop=1), 20) == lossy
    assert hetnet.evaluate_policy(hetnet.load_policy(run.dir, comm_delay="1:2"), 20)["bits_per_agent_step"] == 32
    with pytest.raises(hetnet.BadInputError, match="hid_size"):
        hetnet.load_policy(run.dir, hid_size=4)


def test_a_team_that_is_tuned_to_a_delay_learns_to_read_ages():
    tuned = hetnet.fit(**TINY, total_steps=64, load=hetnet.fit(**TINY, total_steps=32).dir, comm_delay=1)
    assert tuned.policy.trained.weights["actor.age_vectors.0"].any()


def test_robustness_takes_values_as_people_type_them():
    run = str(hetnet.fit(**TINY, total_steps=32, max_steps=3).dir)
    for name, *words, expected in [
        ("comm_range", "comm_range", "perception=1,action=0", "-1", ["perception=1,action=0", "-1"]),
        ("comm_delay", "comm-delay=0,1:2", "[1,3]", ["0", "1:2", "[1,3]"]),
    ]:
        assert dispatch(["robustness", run, "--episodes", "2", "--metric", "success_rate", "--vary", *words]) == 0
        rows = list(csv.DictReader(Path(f"robustness/{name}.csv").read_text().splitlines()))
        assert [row[name] for row in rows] == expected
    for words, reason in [("lrate 1", "setting to vary"), ("comm_drop", "values"), ("comm_drop 0 2", "comm_drop is 2")]:
        with pytest.raises(hetnet.BadInputError, match=reason):
            dispatch(["robustness", run, "--out", "unmade", "--vary", *words.split()])
    assert not Path("unmade").exists()


class Walled(Relay):
    """From each episode's second step on, the first agent is heard by those given."""

    def __init__(self, listeners):
        super().__init__()
        self.listeners = listeners

    def step(self, actions):
        *results, infos = super().step(actions)
        first = self.possible_agents[0]
        return *results, infos | {first: infos.get(first, {}) | {"heard_by": self.listeners}}


def test_the_environment_says_who_hears_whom():
    def links(listeners):
        trainer = hetnet.Trainer(hetnet.Config(**TINY | {"num_envs": 1}), lambda: Walled(listeners))
        rollout, _ = trainer.collector.collect_rollout(2)
        return trainer.env.team.agents, trainer.actor.rules(rollout.inputs.observation).open[:, 0]

    agents, unwalled = links(None)
    first = agents.index(Relay().possible_agents[0])
    expected = unwalled.clone()
    expected[1, :, first] = False
    assert not torch.equal(expected, unwalled) and torch.equal(links([])[1], expected)
    assert torch.equal(links(set(agents))[1], unwalled)
    for wrong, reason in [(["nobody"], "names nobody"), (agents[0], "must be a list"), (3, "must be a list")]:
        with pytest.raises(hetnet.BadInputError, match=f"heard_by of .* at step 1 .*{reason}"):
            hetnet.check_env(lambda wrong=wrong: Walled(wrong))


@pytest.mark.parametrize(("typed", "meant"), [("1:2", "1:2"), ([1, 2], "1:2"), (" 2 : 2", 2), ("03", 3), (2.0, 2)])
def test_a_delay_as_people_type_it(typed, meant):
    assert hetnet.Config(comm_delay=typed).comm_delay == meant


@pytest.mark.parametrize(
    "wrong",
    [{"comm_delay": delay} for delay in (-1, 1.5, "2:1", "1:2:3", "1-2", 101, True, None)]
    + [
        {"comm_drop": 30},
        {"comm_burst": 0.5},
        {"comm_burst": 2, "comm_drop": 0.9},
        {"comm_max_age": 1, "comm_delay": 2},
    ],
    ids=str,
)
def test_a_radio_that_cannot_be_is_refused(wrong):
    with pytest.raises(hetnet.BadInputError, match=f"^{next(iter(wrong))} is"):
        hetnet.Config(**wrong)


def test_act_warns_once_when_it_is_given_one_agent_of_a_team_that_talks(caplog):
    talking, mute = (hetnet.fit(**TINY, total_steps=32, model=model).policy for model in ("hetnet", "independent"))
    team = {agent: kind.observation_space.sample() for kind in talking.team.classes for agent in kind.agents}
    alone = {"action_0": team["action_0"]}
    mute.act(alone), talking.act(team), talking.act(alone)
    assert not caplog.text
    for _ in range(2):
        talking.reset()
        talking.act(alone)
    assert caplog.text.count("load_agent") == 1
