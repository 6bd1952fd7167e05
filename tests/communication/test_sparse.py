"""The sparse transport against the dense one, and against plain loops."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import hetnet
from hetnet.communication.neighbors import nearest_senders
from hetnet.deployment.comparing import SideBySide, agents_to_check, require_agreement
from hetnet.deployment.in_torch import TorchAgent
from hetnet.deployment.manifest import SplitPolicy
from hetnet.layers.by_class import join
from hetnet.networks.critics.local import LocalCritic
from hetnet.rollouts.reward_terms import split_rewards
from hetnet.storage.saved_actors import TrainedActor
from hetnet_envs.support.records import concatenate, tensors_of
from processes import TINY
from toy_networks import VARIANTS, make_actor, make_algorithm, make_policy, make_team, observe

TEAM = make_team(3, 2, 1)
RANGES = {"c0": 2, "c1": 3, "c2": -1}


def wandering(team, steps, envs=3, side=4):
    """Agents jump about a small grid, so that ties are common, and come and go."""
    for _ in range(steps):
        shape = envs, len(team.agents)
        fields = {"active": torch.rand(shape) < 0.85, "positions": torch.randint(side, (*shape, 2)).float()}
        yield observe(team, envs, **fields)._replace(new_life=torch.rand(shape) < 0.1)


def act(actor, steps, greedy=True):
    decisions, memory = [], actor.initial_memory(len(steps[0].new_life))
    for observation in steps:
        decisions.append(actor.act(observation, memory, greedy, noiseless=greedy))
        memory = decisions[-1].memory
    return decisions


@pytest.mark.parametrize("seed", range(30))
def test_the_nearest_equal_a_plain_loop(seed):
    torch.manual_seed(seed)
    envs, agents, count = 3, int(torch.randint(2, 40, ())), int(torch.randint(1, 9, ()))
    positions = [torch.randint(4, (envs, agents, 2)).float(), 1e3 + 4 * torch.rand(envs, agents, 3)][seed % 2]
    positions = positions * (seed != 0)
    present, sides = torch.rand(envs, agents) < 0.8 * (seed != 1), torch.randint(1 + seed % 3, (agents,))
    reach = torch.tensor([0, 1, 2.5, math.inf])[torch.randint(seed % 4, 4, (agents,))]
    hears = torch.rand(envs, agents, agents) < 0.6 if seed % 5 == 2 else None
    positions[~present] = math.nan
    found = nearest_senders(positions, present, sides, reach, count, hears)
    for env, j in product(range(envs), range(agents)):
        ranked = sorted(
            (float((positions[env, k].double() - positions[env, j]).square().sum()), k)
            for k in range(agents)
            if k != j and present[env, [j, k]].all() and sides[k] == sides[j] and (hears is None or hears[env, j, k])
        )
        nearest = [k for squared, k in ranked if squared <= reach[k] ** 2][:count]
        assert found[env, j].tolist() == nearest + [j] * (count - len(nearest))


@pytest.mark.parametrize("radio", [{}, {"comm_range": RANGES}, {"comm_range": RANGES, "comm_delay": 1}], ids=str)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.sampled(19)
def test_with_room_for_everyone_it_equals_the_dense_transport(variant, radio):
    settings, steps, results = VARIANTS[variant] | radio, list(wandering(TEAM, 5)), []
    dense = make_actor(TEAM, **settings)
    for actor in (dense, make_actor(TEAM, comm_neighbors=50, **settings)):
        actor.load_state_dict(dense.state_dict())
        decisions = act(actor, steps)
        active = torch.stack([observation.active for observation in steps])
        features = torch.cat([join(decision.outputs.features) for decision in decisions]) * active[..., None]
        gradients = torch.autograd.grad(features.square().sum(), list(actor.parameters()), materialize_grads=True)
        traffic = [decision.record.traffic for decision in decisions]
        results.append([features, gradients, [(sent.bits.expand(3, -1), sent.table(1).to_dense()) for sent in traffic]])
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-3)


class Telling(hetnet.Method):
    """It sends its first two numbers, and keeps what it is handed. Those with a negative third keep silent."""

    def __init__(self, team, settings):
        super().__init__(team, settings)
        self.inboxes = []

    def emit(self, features, context):
        return hetnet.Message(context.observation[..., :2], send=context.observation[..., 2] > -1)

    def absorb(self, features, inbox, context):
        self.inboxes.append(inbox)
        return features


@pytest.mark.parametrize("delay", [0, 1])
def test_a_short_list_equals_a_plain_loop(delay):
    team, places = make_team(4, 3), 2
    settings = {"comm_neighbors": places, "comm_range": 2, "comm_offsets": True, "comm_delay": delay, "comm_passes": 1}
    actor, steps, compared = make_actor(team, model=Telling, **settings), list(wandering(team, 8)), 0
    actor.method.inboxes.clear()
    act(actor, steps)

    def nearest(time, env, j):
        there, active = steps[time].positions[env], steps[time].active[env]
        ranked = sorted((math.dist(there[j], there[k]), k) for k in range(7) if k != j and active[k] and active[j])
        return [k for distance, k in ranked if distance <= 2][:places]

    def lasts(env, agent, since, until):
        return all(step.active[env, agent] and not step.new_life[env, agent] for step in steps[since + 1 : until + 1])

    for time, env, j in product(range(8), range(3), range(7)):
        sent = [then for then in range(time - delay, time - (4 if delay else 1), -1) if then >= 0]  # the newest first
        arrived = [(then, k) for then in sent for k in nearest(then, env, j) if lasts(env, j, then, time)]
        expected = []
        for k in list(dict.fromkeys(k for _, k in arrived))[:places]:
            for then in [then for then, sender in arrived if sender == k]:
                seen = steps[then].features[k >= 4][env, k % 4]
                if seen[2] > -1:
                    offset = steps[then].positions[env, k] - steps[time].positions[env, j]
                    expected.append([*seen[:2].tolist(), *offset.tolist(), 0, k >= 4, time - then])
                    break
        inbox, at = actor.method.inboxes[2 * time + (j >= 4)], (env, j % 4)
        rows = torch.cat([inbox.messages[at], inbox.offsets[at], inbox.classes[at][:, None], inbox.age[at][:, None]], 1)
        assert rows[inbox.mask[at]].tolist() == expected
        compared += len(expected)
    assert compared > 100


@pytest.mark.parametrize("variant", ["binary", "ic3net", "magic"])
def test_recomputing_reuses_the_noise_and_the_neighbour_lists(variant):
    radio = {"comm_delay": "0:2", "comm_drop": 0.3, "comm_burst": 2, "lossy_comm": True, "comm_range": 3}
    actor = make_actor(TEAM, comm_neighbors=2, comm_offsets=True, **radio, **VARIANTS[variant])
    decisions = act(actor, list(wandering(TEAM, 6)), greedy=False)
    inputs, outputs = concatenate([(decision.inputs, decision.outputs) for decision in decisions])
    again = actor.replay(inputs, actor.initial_memory(3).hidden)
    torch.testing.assert_close(again.features, outputs.features, atol=1e-4, rtol=1e-4)


def test_bursts_follow_a_link_as_its_sender_changes_places():
    actor = make_actor(make_team(4), comm_neighbors=3, comm_drop=0.3, comm_burst=4, comm_passes=1)
    lost = []
    for decision in act(actor, [observe(actor.team, 200) for _ in range(40)]):
        order = decision.inputs.observation.neighbors[0].argsort(-1)
        lost.append(~decision.inputs.arrivals[0, ..., 0].gather(-1, order))
    lost = torch.stack(lost)
    assert lost.float().mean() == pytest.approx(0.3, abs=0.02)
    assert lost[1:][lost[:-1]].float().mean() == pytest.approx(1 - 1 / 4, abs=0.02)


def test_the_local_critic_reads_a_neighbourhood_and_fits_any_team():
    settings = {"critic": "local", "comm_neighbors": 2, "comm_range": 2}
    small, large = (make_algorithm(make_team(count), **settings) for count in (4, 40))
    large.load_state_dict(small.state_dict())
    features = torch.randn(1, 1, 40, 8)
    line = torch.tensor([0.0, 1, 2, 9, *range(100, 136)])[None, :, None]

    def values(algorithm, features, count):
        seen = algorithm.actor.rules.with_neighbors(observe(algorithm.actor.team, 1, positions=line[:, :count]))
        steps = seen._replace(positions=seen.positions[None], neighbors=seen.neighbors[None])
        return algorithm.critic([features[:, :, :count]], steps, torch.zeros(1, 1))[0, 0, :4]

    torch.testing.assert_close(values(small, features, 4), values(large, features, 40))
    changed = features + 3 * (torch.arange(40) == 1)[:, None]
    assert (values(large, features, 40) != values(large, changed, 40)).tolist() == [True, True, True, False]


class Largest(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **keywords or {})
        made = tensors_of(result) if isinstance(result, torch.Tensor | list | tuple) else []
        self.size = max([self.size, *(tensor.numel() for tensor in made)])
        return result

    @classmethod
    def _should_skip_dynamo(cls):
        return False


@pytest.mark.parametrize(
    "settings",
    [{"comm_delay": 1, "comm_drop": 0.2, "comm_burst": 2}, {"model": "independent", "comm_neighbors": None}],
    ids=["radio", "independent"],
)
def test_nothing_is_as_large_as_a_table_of_all_pairs(settings):
    class Unrecorded(hetnet.Trainer):
        pass

    sizes = {"dim": 100, "nscouts": 600, "nmedics": 600, "vision": 1, "num_envs": 1, "rollout_steps": 2, "max_steps": 2}
    plain = (
        {"comm_offsets": False, "critic": "separate", "split_rewards": False}
        if "model" in settings
        else {"comm_neighbors": 2}
    )
    config = hetnet.Config(config="swarm", **TINY | sizes | plain | settings)
    with Largest() as largest:
        trainer = Unrecorded(config)
        trainer.compute_grad(trainer.run_batch(0)[0])
        trained = TrainedActor(config, trainer.actor.team, trainer.algorithm.state_dict(), trainer.actor.parts, {})
        hetnet.evaluate_policy(hetnet.Policy(trained), 1)
    assert 1200 * 8 <= largest.size < 1200**2 / 10


@pytest.mark.parametrize("radio", [{}, {"comm_drop": 0.3}, {"comm_delay": "1:2", "comm_drop": 0.2}], ids=str)
@pytest.mark.parametrize("variant", ["hetnet", "ic3net_binary", "magic"])
def test_agents_apart_give_the_batched_outputs(variant, radio):
    team = make_team(3, 2)
    settings = VARIANTS[variant] | radio | {"comm_neighbors": 2, "comm_offsets": True, "comm_range": 2}
    policy = SplitPolicy(make_policy(team, **settings), team)
    agents = [TorchAgent(policy, name, noisy=False) for name in team.agents]
    play, before = SideBySide(policy, agents), [False] * 5
    if not (radio or "ic3net" in variant):  # all in range are heard, so each agent has to pick the nearest by itself
        play.airwaves._deliver = lambda packets, _: [
            agent.receive(packet for packet, k in zip(packets, there, strict=True) if math.dist(j, k) <= 2)
            for agent, j in zip(agents, there, strict=True)
        ]
    for observation in wandering(team, 8, envs=1):
        there = observation.positions[0].tolist()
        rows = [row for features in observation.features for row in features[0].numpy()]
        present = observation.active[0].tolist()
        infos = {
            name: {"position": there[i], "active": present[i], "new_life": not before[i]}
            for i, name in enumerate(team.agents)
        }
        before = present
        play.step(dict(zip(team.agents, rows, strict=True)), infos)
        outputs = [row for logits in play.decision.outputs.distributions for row in logits[0, 0].numpy()]
        for agent, output, active in zip(agents, outputs, present, strict=True):
            assert not active or np.allclose(agent.distribution, output, atol=1e-3)
    with pytest.raises(ValueError, match=r'needs info\["position"\]'):
        agents[0].observe(rows[0])


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("toy_envs:Relay", {"comm_neighbors": 1}, "comm_neighbors needs each agent's .*position.*runner_0"),
        ("swarm_rescue", {"critic": "local"}, "give their number with --comm_neighbors"),
    ],
)
def test_what_is_missing_is_named(env, settings, message):
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.check_env(env, 1, **settings)


def test_neighbours_of_one_class_split_simultaneous_rewards():
    reward = torch.tensor([[[6.0, 3, -2, 0, 4, 5]]])
    neighbors = torch.tensor([[[[1, 4], [0, 1], [0, 1], [0, 1], [0, 1], [4, 5]]]])
    assert split_rewards(reward, neighbors, make_team(4, 2)).tolist() == [[[3, 1.5, -2, 0, 4, 2.5]]]


def test_one_far_away_leaves_the_others_lists_alone():
    positions, everyone = 20 * torch.rand(1, 400, 2), torch.ones(1, 400, dtype=torch.bool)
    positions[0, 0] = 1e6
    found = nearest_senders(positions, everyone, torch.zeros(400).long(), torch.full((400,), math.inf), 3, None)
    distance = (positions[0, 1:, None].double() - positions[0]).norm(dim=-1)
    assert torch.equal(found[0, 1:], distance.argsort()[:, 1:4])


class OwnLocal(LocalCritic):
    pass


def test_a_wide_network_a_critic_of_ones_own_and_an_export_with_gates_pass_their_checks():
    own = {"critic": "test_sparse:OwnLocal", "hid_size": 384, "num_envs": 2, "nprocesses": 1}
    assert len(hetnet.check_env("swarm_rescue", 1, comm_offsets=True, **own).agents) == 8
    team = make_team(9)
    policy = SplitPolicy(make_policy(team, model="ic3net", comm_neighbors=7, comm_range=6), team)
    require_agreement(policy, [TorchAgent(policy, name, noisy=False) for name in agents_to_check(policy)])
