import math

import pytest
import torch
from scipy import special

import hetnet
from hetnet.communication.links import loss_chance
from hetnet.communication.methods.magic import graph_attention
from hetnet.layers.attention import Attention
from hetnet_envs.support.records import map_tensors
from processes import TINY
from toy_envs import Riddle
from toy_networks import VARIANTS, make_actor, make_algorithm, make_team, observe, scramble, value_of

TEAM = make_team(2, 2)


def first_agents_logits(network, observations):
    torch.manual_seed(1)
    memory = network.initial_memory(5)
    for observation in observations:
        decision = network.act(observation, memory, greedy=True, noiseless=True)
        memory = decision.memory
    return decision.outputs.distributions[0][0, :, 0]


def hears_the_others(network, **fields):
    torch.manual_seed(0)
    observations = [observe(TEAM, **fields) for _ in range(4)]
    others_changed = map_tensors(torch.clone, observations)
    for observation in others_changed:
        observation.features[0][:, 1:].normal_(0, 3)
        observation.features[1].normal_(0, 3)
        observation.state.normal_(0, 3)
    return not torch.equal(*(first_agents_logits(network, own) for own in (observations, others_changed)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_nothing_leaks_past_the_links(variant):
    settings = VARIANTS[variant] | {"config": "short_rollouts", "critic_state": True}
    assert hears_the_others(make_actor(TEAM, **settings)) == (variant != "independent")
    assert not hears_the_others(make_actor(TEAM, **settings, comm_mask_zero=True))
    far_apart = torch.arange(4.0)[None, :, None].expand(5, -1, 2) * 10
    assert not hears_the_others(make_actor(TEAM, **settings, comm_range=3), positions=far_apart)
    alone = torch.tensor([True, False, False, False]).expand(5, -1)
    assert not hears_the_others(make_actor(TEAM, **settings), active=alone)


@pytest.mark.parametrize("binarizer", ["gumbel", "ste"])
def test_binary_hetnet_hears_only_the_bits(binarizer):
    network = make_actor(TEAM, use_binary=True, binarizer=binarizer)
    assert hears_the_others(network)
    for layer in network.method.layers:
        for to_bits in layer.to_bits:
            to_bits.register_forward_hook(lambda _, __, logits: logits.abs() + 0.1)  # the logits vary, the bits do not
    assert not hears_the_others(network)


@pytest.mark.parametrize("critic", ["per_agent", "per_class", "centralized", "separate"])
def test_the_critic_never_reaches_the_actions_and_groups_share_values(critic):
    algorithm, observations = make_algorithm(TEAM, critic=critic, critic_state=True), [observe(TEAM)]
    before = first_agents_logits(algorithm.actor, observations)
    scramble(algorithm.critic, 1.0)
    assert torch.equal(before, first_agents_logits(algorithm.actor, observations))
    values = value_of(algorithm.critic, algorithm.actor.act(observations[0], algorithm.actor.initial_memory(5)))[0]
    assert values.unique(dim=1).shape[1] == {"per_class": 2, "centralized": 1}.get(critic, 4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_agents_new_episode_starts_with_fresh_memory(variant):
    network, observation = make_actor(TEAM, **VARIANTS[variant]), observe(TEAM)
    reborn = observation._replace(new_life=~observation.new_life)
    after_a_past = first_agents_logits(network, [observe(TEAM), observe(TEAM), reborn])
    assert torch.equal(after_a_past, first_agents_logits(network, [observation]))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("task", ["predator_capture", "traffic_junction"])
def test_the_ratio_is_one_before_the_first_step(variant, task):
    noise = {"comm_range": 3, "lossy_comm": True, "min_comm_loss": 0.1}
    trainer = hetnet.Trainer(hetnet.Config(**TINY, **VARIANTS[variant], **noise, env_name=task, max_steps=6))
    scramble(trainer.algorithm)
    for _ in range(3):
        batch, _ = trainer.run_batch(0)
        torch.testing.assert_close(trainer.algorithm.score(batch), batch.scores, atol=1e-4, rtol=1e-4)
    if variant != "independent":  # reusing the noise matters: other noise gives other probabilities
        other = batch._replace(inputs=batch.inputs._replace(draws=[draw.flip(1) for draw in batch.inputs.draws]))
        assert not torch.allclose(trainer.algorithm.score(other).log_prob, batch.scores.log_prob, atol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("algo", ["a2c", "ppo"])
@pytest.mark.parametrize("task", ["predator_capture", "fire_commander", "traffic_junction", "simple_speaker_listener"])
def test_every_method_has_finite_gradients_on_every_task(variant, algo, task):
    trainer = hetnet.Trainer(hetnet.Config(**TINY, **VARIANTS[variant], algo=algo, env_name=task, max_steps=3))
    scramble(trainer.algorithm)
    trainer.compute_grad(trainer.run_batch(0)[0])
    assert all(param.grad.isfinite().all() for param in trainer.params if param.grad is not None)
    for name, param in trainer.algorithm.named_parameters():
        if any(part in name for part in ("scheduler", "gate", "_bits", "encoders")) and task == "predator_capture":
            assert param.grad.any(), name


@pytest.mark.parametrize(
    "variant", [pytest.param(name, marks=[pytest.mark.slow] if "_" in name else []) for name in VARIANTS]
)
@pytest.mark.sampled(3)
def test_only_a_team_that_talks_solves_the_riddle(variant):
    sizes = {
        "num_envs": 64,
        "rollout_steps": 3,
        "hid_size": 16,
        "total_steps": 15_000,
        "ppo_epochs": 2,
        "minibatches": 1,
    }
    settings = VARIANTS[variant] | sizes | {"config": "short_rollouts_outside"}
    config = hetnet.Config(**settings, lrate=0.01, nprocesses=1, eval_every=0)
    success = hetnet.evaluate_policy(hetnet.fit(config, env=Riddle).policy, 1000)["success_rate"]
    assert 0.44 < success < 0.56 if variant == "independent" else success > 0.95


def test_the_loss_chance_follows_its_formula():
    found = loss_chance(torch.tensor([0.0, 1.0, 3.0, 4.0]), torch.tensor(4.0), 0.01, 0.3)
    at_three = special.erfc(special.erfinv(1 - 2 * 0.3) * 4 / 3) / 2
    assert found.tolist() == pytest.approx([0.01, special.erfc(special.erfinv(0.4) * 4) / 2, at_three, 0.3])


@pytest.mark.parametrize("binary", [False, True])
def test_links_fail_as_often_as_they_should(binary):
    class Probe(hetnet.Method):
        def emit(self, features, context):
            return hetnet.Message(torch.ones_like(features), binary=binary)

        def absorb(self, features, inbox, context):
            return inbox.mean()

    team, noise = make_team(2), {"comm_range": 2, "lossy_comm": True, "max_comm_loss": 0.2}
    actor = make_actor(team, model=Probe, comm_passes=1, **noise)
    observation = observe(team, 4000, positions=torch.tensor([[0.0, 0], [0, 2]]).expand(4000, 2, 2))
    arrived = actor.act(observation, actor.initial_memory(4000)).outputs.features[0]
    assert arrived.mean().item() == pytest.approx(0.8, abs=0.015)
    assert (arrived.amin(-1) == arrived.amax(-1)).all() != binary  # bits flip one by one, and numbers are lost whole


def test_the_range_is_the_senders():
    team = make_team(1, 1)
    network = make_actor(team, comm_range={"c0": math.sqrt(2) + 0.01, "c1": 1})
    decision = network.act(observe(team, 1, positions=torch.tensor([[[0.0, 0], [1, 1]]])), network.initial_memory(1))
    assert decision.record.traffic.used[0].tolist() == [[False, False], [True, False]]


@pytest.mark.parametrize(
    ("settings", "bits", "share"),
    [
        # The two perception agents send to both classes, and the action agent has only the other to send to.
        ({}, 2 * 8 * 32 * 5 / 3, 1),
        ({"env_name": "predator_prey"}, 2 * 8 * 32, 1),
        ({"use_binary": True, "msg_dim": 5, "comm_passes": 3}, 15, 1),
        ({"model": "commnet"}, 2 * 8 * 32, 1),
        ({"model": "tarmac", "msg_dim": 2}, 2 * 10 * 32, 1),
        ({"model": "magic"}, (2 * 8 + 2) * 32, 1),  # the scheduler's 2 numbers travel with the first message
        *(({"model": model, "use_binary": True}, 2 * 16, 1) for model in ("commnet", "tarmac", "magic")),
        ({"model": "ic3net", "use_binary": True, "comm_action_one": True}, 2 * 16, 1),
        ({"model": "independent"}, 0, 0),
        ({"comm_mask_zero": True}, 0, 0),
        ({"comm_range": {"action": 0.5}, "max_steps": 1}, 2 * 8 * 32 * 4 / 3, 4 / 6),
    ],
)
@pytest.mark.sampled(8)
def test_bits_and_links_are_counted(settings, bits, share):
    run = hetnet.fit(hetnet.Config(**TINY, **{"max_steps": 5} | settings, total_steps=32))
    for metrics in (run.metrics[0], hetnet.evaluate_policy(run.policy, 3)):
        assert (metrics["bits_per_agent_step"], metrics["link_share"]) == pytest.approx((bits, share))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("settings", [{}, {"comm_range": 1, "lossy_comm": True, "activation": "tanh"}])
def test_no_tensor_is_left_behind_on_the_cpu(variant, settings):
    """The meta device refuses such tensors much as a GPU does, and needs none."""
    team = make_team(3, 2)
    algorithm = make_algorithm(team, **VARIANTS[variant], **settings, gamma=1).to("meta")
    actor = algorithm.actor
    decision = actor.act(map_tensors(lambda tensor: tensor.to("meta"), observe(team)), actor.initial_memory(5))
    (actor.score(decision.outputs, decision.samples)[0] + value_of(algorithm.critic, decision)).sum().backward()
    assert all(param.grad.is_meta for param in actor.encoders.parameters())


def test_a_pair_of_classes_that_never_met_adds_nothing_in_a_larger_team():
    run = hetnet.fit(hetnet.Config(**TINY, total_steps=320))
    larger = run.policy.actor_for(hetnet.Trainer(run.config.replace(nfriendly_P=3, nfriendly_A=3)).env.team, run.config)
    for layer in larger.method.layers:
        from_perception, from_action = list(layer.relations)[1]
        assert from_perception.message.weight.any() and not from_action.message.weight.any()
        assert not list(next(iter(layer.relations)))[1].attention.sender.any()  # it had one sender, so it is a mean


def test_magics_scheduler_learns_what_a_closed_link_would_bring():
    own, messages = torch.randn(1, 1, 3), torch.randn(1, 1, 2, 3)
    gates = [torch.tensor([1.0, 0.0], requires_grad=True) for _ in range(2)]
    kept, weights = graph_attention(Attention(1, 3), own, messages, gates[0].view(1, 1, 2))
    heard = (kept * own + weights @ messages[0]).flatten()
    expected = (own.flatten() + gates[1] @ messages[0, 0]) / (1 + gates[1].sum())  # attention starts as a plain mean
    (heard.sum() + expected.sum()).backward()
    torch.testing.assert_close(heard, expected)
    torch.testing.assert_close(gates[0].grad, gates[1].grad)
    assert gates[0].grad.all()


@pytest.mark.parametrize(("divisor", "reach", "weight"), [("living", -1, 0.25), ("talkers", -1, 0.5), ("living", 5, 1)])
def test_ic3net_divides_by_the_teammates_that_it_might_hear(divisor, reach, weight):
    """Of the first agent's four teammates, one talks, one keeps silent, one is dead and one is far away."""
    team = make_team(5)
    actor = make_actor(team, model="ic3net", comm_divisor=divisor, comm_range=reach)
    memory = actor.initial_memory(1)
    memory = memory._replace(hidden=memory.hidden._replace(switched=torch.tensor([0.0, 0, 1, 0, 0]).view(1, 5, 1)))
    active, positions = torch.tensor([[True, True, True, False, True]]), torch.tensor([0.0, 0, 0, 0, 9]).view(1, 5, 1)
    record = actor.act(observe(team, 1, active=active, positions=positions), memory, tracing=True).record
    assert record.trace[0].attention[0, 0].flatten().tolist() == [0, weight, 0, 0, weight * (reach < 0)]
    assert record.traffic.bits[0].tolist() == [512, 512, 0, 0, 512 * (reach < 0)]
