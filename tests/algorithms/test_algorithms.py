"""The equations of the algorithms that learn action values, and of HAPPO, against plain loops."""

import math
import runpy
from itertools import product

import pytest
import torch
from gymnasium import spaces
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import hetnet
from hetnet.algorithms.returns import lambda_returns
from hetnet.algorithms.updates import total_loss
from hetnet.layers.scalars import Scalars
from hetnet.networks.off_policy_heads import QHead, SquashedGaussianHead
from hetnet_envs.support.records import map_tensors
from processes import ROOT, TINY
from sweep_files import read_trials
from toy_envs import AnySpaces, BoxRelay, Constant, Relay
from toy_networks import scramble

GAMES = runpy.run_path(str(ROOT / "benchmarks" / "small_games.py"))
GAMMA, LAMBDA = 0.9, 0.6
SMALL = TINY | {"num_envs": 3, "rollout_steps": 7, "gamma": GAMMA, "td_lambda": LAMBDA, "comm_passes": 1}
SIDES = {"red": ["runner_0", "runner_2"], "blue": ["runner_1"]}  # blue dies out early


def played(env, **settings):
    """An algorithm with random weights and a unit of 1, its second rollout, and that rollout's segment."""
    trainer = hetnet.Trainer(hetnet.Config(**SMALL | settings), env)
    algorithm = scramble(trainer.algorithm)
    algorithm.before_rollout()
    with torch.no_grad():
        *_, (rollout, _) = (trainer.collector.collect_rollout(trainer.config.rollout_steps) for _ in range(2))
        return algorithm, rollout, algorithm.prepare(rollout)


def at(record, *index):
    return map_tensors(lambda tensor: tensor[index], record)


def frames_by_loop(actor, rollout, env):
    """For each step of one env, (observation, the head's outputs) there and where it led, by acting step by step."""
    one, memory, frames = slice(env, env + 1), None, []
    for time, final in enumerate(rollout.finals):
        hidden = rollout.first_hidden[one] if memory is None else memory.hidden
        memory = final.memory._replace(hidden=hidden, last_actions=at(rollout.inputs.last_actions, time, one))
        observation = at(rollout.inputs.observation, time, one)
        decision = actor.act(observation, memory)
        frames.append((observation, decision.outputs.distributions[0][0, 0]))
        memory = decision.memory

    def stored(situation):
        observation, memory, _ = at(situation, one)
        return observation, actor.act(observation, memory).outputs.distributions[0][0, 0]

    return frames, [*frames[1:], stored(rollout.after)], [stored(final) for final in rollout.finals]


def returns_by_loop(rollout, env, agent, members, value_after, value_of_final):
    """{step: target}. `members` share a value; with None, the agent has its own."""
    steps, targets, truncations = len(rollout.reward), {}, []
    done = [
        int(rollout.after.elapsed[env] if t == steps - 1 else rollout.elapsed[t + 1, env]) == 0 for t in range(steps)
    ]
    for time in range(steps):
        truncated = rollout.truncated[time, env]
        truncations += [time] if truncated.any() and time < steps - 1 else []
    for time in reversed(range(steps)):
        reward, ended = rollout.reward[time, env, agent], rollout.terminated[time, env, agent]
        was_truncated = rollout.truncated[time, env, agent]
        if members:
            reward = (rollout.reward * rollout.active)[time, env, members].mean()
            was_truncated = done[time] and rollout.truncated[time, env, members].any()
            ended = done[time] and not was_truncated
        if ended:
            targets[time] = reward
        elif was_truncated and time not in truncations[1:]:
            targets[time] = reward + GAMMA * value_of_final(time)
        elif not was_truncated:
            later = targets.get(time + 1, value_after(time))
            targets[time] = reward + GAMMA * ((1 - LAMBDA) * value_after(time) + LAMBDA * later)
    return targets


def plain_mix(algo, mixer, q, observation, agent, members):
    present = [member for member in members or () if observation.active[0, member]]
    if algo != "qmix":
        return sum(q[member] for member in present) if members else q[agent]
    network = mixer.sides[0 if 0 in members else 1]
    state = mixer.view(map_tensors(lambda now: now[None], observation), torch.zeros(1, 1))[0, 0]
    *w1, w2 = network.weights(state).abs().view(4, -1)
    hidden = sum((w1[member] * q[member] for member in present), network.b1(state))
    return w2 @ torch.where(hidden > 0, hidden, hidden.exp() - 1) + network.b2(state)[0]


def test_lambda_returns_by_hand():
    reward, next_value = torch.tensor([[1.0, 2, 3, 4], [10, 20, 30, 40]])
    terminated, goes_on = torch.tensor([[0, 0, 1, 0], [1, 1, 1, 0]]).bool()
    # The last has no later return, and the third ends the agent's episode.
    expected = [1 + 0.5 * (0.75 * 10 + 0.25 * 9.875), 2 + 0.5 * (0.75 * 20 + 0.25 * 3), 3, 4 + 0.5 * 40]
    assert lambda_returns(reward, next_value, terminated, goes_on, 0.5, 0.25).tolist() == expected


@pytest.mark.parametrize(
    ("algo", "replay_steps", "sides"),
    [*product(["iql", "vdn", "qmix"], [0, 100], [{}]), ("vdn", 0, SIDES), ("qmix", 100, SIDES)],
)
@torch.no_grad()
def test_q_learning_equals_a_plain_loop(algo, replay_steps, sides):
    """Agents die, join and are truncated, some twice in a rollout."""
    settings = {"algo": algo, "replay_steps": replay_steps, "sides": sides, "finite_horizon": False}
    algorithm, rollout, segment = played(Relay, rollout_steps=9, **settings)
    update, compared = algorithm.update(segment), 0
    slow_actor, slow_mixer = algorithm.actor, algorithm.mixer
    if replay_steps:
        slow_actor, slow_mixer = algorithm.target_actor.network, algorithm.target_mixer.network
    for env, agent in product(range(3), range(3)):
        members = None if algo == "iql" else [0, 1, 2] if not sides else [1] if agent == 1 else [0, 2]
        (frames, *ahead), (_, *slow) = (frames_by_loop(actor, rollout, env) for actor in (algorithm.actor, slow_actor))

        def value(kind, time, ahead=ahead, slow=slow, who=(agent, members)):
            (observation, values), (_, slow_values) = ahead[kind][time], slow[kind][time]
            if who[1] and not observation.active[0, who[1]].any():
                return 0
            return plain_mix(algo, slow_mixer, slow_values[range(3), values.argmax(-1)], observation, *who)

        targets = returns_by_loop(rollout, env, agent, members, lambda t: value(0, t), lambda t: value(1, t))
        for time, (observation, values) in enumerate(frames):
            assert update.active[time, env, agent] == (rollout.active[time, env, agent] and time in targets)
            if update.active[time, env, agent]:
                q = values[range(3), rollout.samples[0][time, env, :, 0]]
                error = float(plain_mix(algo, algorithm.mixer, q, observation, agent, members) - targets[time])
                assert update.losses["value_loss"][time, env, agent] == pytest.approx(error**2 / 2, rel=1e-3, abs=1e-4)
                compared += 1
    assert 30 < compared < rollout.active.sum()


def test_qmix_never_falls_as_an_agents_value_rises():
    algorithm, _, segment = played(Relay, algo="qmix")
    values = torch.randn_like(segment.reward, requires_grad=True)
    algorithm.mixer(values, segment.inputs.observation, segment.elapsed).sum().backward()
    assert torch.equal(values.grad > 0, segment.inputs.observation.active) and (values.grad >= 0).all()


def test_exploration_is_uniform_among_the_allowed_options_of_each_choice():
    head = scramble(QHead(spaces.MultiDiscrete([3, 2]), 4))
    Scalars({"epsilon": 0.0}).attach(head)
    values = head(torch.randn(4).expand(20_000, 4), torch.tensor([True, False, True, True, True]))
    best = [max([0, 2], key=lambda option: values[0, option]), int(values[0, 3:].argmax())]
    assert head.sample(values, greedy=False).unique(dim=0).tolist() == [best]
    assert head.value(values, torch.tensor([[2, 1]]).expand(20_000, 2))[0] == values[0, 2] + values[0, 4]
    head.scalars.update({"epsilon": 0.4})
    sample = head.sample(values, greedy=False)
    assert (sample == torch.tensor(best)).float().mean(0).tolist() == pytest.approx([0.8, 0.8], abs=0.015)
    assert not (sample[:, 0] == 1).any() and head.sample(values, greedy=True).unique(dim=0).tolist() == [best]


def test_the_squashed_density_equals_torchs():
    head, outputs, noise = SquashedGaussianHead(spaces.Box(-3, 1, (2,)), 4), torch.randn(9, 4) / 2, torch.randn(9, 2)
    action, log_prob = head.rsample(outputs.double(), noise.double())
    means, log_deviation = head._gaussian(outputs.double())
    plain = TransformedDistribution(Normal(means, log_deviation.exp()), TanhTransform())
    torch.testing.assert_close(log_prob, plain.log_prob(action).sum(-1))
    torch.testing.assert_close(head.sample_with(outputs, noise), action.float())


@pytest.mark.parametrize("algo", ["masac", "isac", "maddpg", "iddpg"])
def test_twin_critics_equal_a_plain_loop(algo, monkeypatch):
    algorithm, rollout, segment = played(BoxRelay, algo=algo, memory="gru")
    monkeypatch.setattr(torch, "randn", lambda *shape, **_: torch.full(shape, 0.5))
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.full_like(like, 3))
    update, soft, head = algorithm.update(segment), algo.endswith("sac"), algorithm.actor.heads[0]
    members = [0, 1, 2] if algo.startswith("ma") else None

    def both_values(critic, observation, actions, agent):
        observation, time = map_tensors(lambda now: now[None], observation), torch.zeros(1, 1)
        if members:
            view, pair = critic.view(observation, time)[0, 0], critic.sides[0].pair
            seen = torch.cat([view, (actions * observation.active[0, 0, :, None]).flatten()])
        else:
            view, pair = critic.view(observation)[0][0, 0, agent], critic.classes[0].pair
            seen = torch.cat([view, actions[agent], torch.zeros(6)])
        return [float(layers(seen)) for layers in pair]

    def soft_value(critic, observation, outputs, agent):
        actions, log_prob = head.rsample(outputs, torch.tensor(0.5))
        counted = [member for member in members if observation.active[0, member]] if members else [agent]
        return (
            min(both_values(critic, observation, actions, agent))
            - algorithm.log_temperature.exp()[0] * log_prob[counted].sum()
        )

    def value(observation, outputs, agent):
        if soft:
            return soft_value(algorithm.target_critic.network, observation, outputs, agent)
        return min(
            both_values(algorithm.target_critic.network, observation, (outputs.tanh() + 0.2 * 2.5).clamp(-1, 1), agent)
        )

    with torch.no_grad():
        for env, agent in product(range(3), range(3)):
            frames, *ahead = frames_by_loop(algorithm.actor, rollout, env)
            after, final = ahead if soft else frames_by_loop(algorithm.target_actor.network, rollout, env)[1:]
            later = [lambda time, steps=steps, agent=agent: value(*steps[time], agent) for steps in (after, final)]
            for time, target in returns_by_loop(rollout, env, agent, members, *later).items():
                observation, outputs = frames[time]
                taken = both_values(algorithm.critic, observation, rollout.samples[0][time, env], agent)
                expected = {"value_loss": sum((q - target) ** 2 / 2 for q in taken)}
                if soft:
                    log_prob = head.rsample(outputs, torch.tensor(0.5))[1][agent]
                    expected["policy_loss"] = -soft_value(algorithm.critic, observation, outputs, agent)
                    expected["temperature_loss"] = -algorithm.log_temperature[0] * (log_prob - 2)
                else:
                    expected["actor_loss"] = -both_values(algorithm.critic, observation, outputs.tanh(), agent)[0]
                for name, loss in expected.items() if rollout.active[time, env, agent] else ():
                    assert update.losses[name][time, env, agent] == pytest.approx(float(loss), rel=1e-3, abs=1e-4)

    def reached(loss):
        algorithm.zero_grad()
        (update.losses[loss] * update.active).sum().backward(retain_graph=True)
        return {name.split(".")[0] for name, param in algorithm.named_parameters() if param.grad is not None}

    assert reached("value_loss") == {"critic"} and reached("policy_loss" if soft else "actor_loss") == {"actor"}


def test_a_side_does_not_steer_the_other_sides_actions():
    algorithm, _, segment = played(BoxRelay, algo="maddpg", sides=SIDES)
    actions = segment.samples[0].clone().requires_grad_()
    algorithm.action_values(segment, [actions])[..., 1].sum().backward()
    assert actions.grad[:, :, 1].any() and not actions.grad[:, :, ::2].any()


def test_targets_follow_each_step_and_the_actor_learns_in_every_other():
    config = hetnet.Config(**TINY, algo="maddpg", replay_updates=4, target_rate=0.25, replay_batch=8)
    with hetnet.MultiProcessTrainer(config, lambda: hetnet.Trainer(config, BoxRelay)) as strategy:
        algorithm, optimizer = strategy.trainer.algorithm, strategy.trainer.optimizer
        pairs = [(algorithm.critic, algorithm.target_critic), (algorithm.actor, algorithm.target_actor)]
        expected = [[param.detach().clone() for param in source.parameters()] for source, _ in pairs]
        step = optimizer.step

        def follow():
            step()
            for (source, _), targets in zip(pairs, expected, strict=True):
                targets[:] = [
                    0.75 * old + 0.25 * new.detach() for old, new in zip(targets, source.parameters(), strict=True)
                ]

        optimizer.step = follow
        strategy.train_batch(0), strategy.train_batch(0)
    torch.testing.assert_close([list(target.parameters()) for _, target in pairs], expected)
    assert [optimizer.state[list(source.parameters())[-1]]["step"] for source, _ in pairs] == [8, 4]


def test_happo_weighs_each_class_by_the_ratios_of_those_before_and_moves_no_other():
    algorithm, rollout, batch = played(Relay, algo="happo", ppo_epochs=1, minibatches=1)
    actor, weight, order = algorithm.actor, batch.advantage, algorithm.order()
    for agent, update in zip(order, algorithm.updates(batch), strict=True):
        assert torch.equal(update.active, rollout.active * (torch.arange(3) == agent))
        torch.testing.assert_close(update.losses["policy_loss"] * update.active, -weight * update.active)
        algorithm.zero_grad()
        total_loss(update)[0].backward()
        moved = {name.split("[")[1][:8] for name, param in actor.named_parameters() if param.grad is not None}
        assert moved == {f"runner_{agent}"}
        with torch.no_grad():
            scramble(actor.heads[agent])
            new = actor.score(actor.replay(rollout.inputs, rollout.first_hidden), rollout.samples)[0]
            ratio = torch.where(rollout.active > 0, (new - batch.scores.log_prob).exp(), 1)
            weight = weight * ratio[..., agent, None]
    orders = set()
    for progress in torch.linspace(0, 1, 60).tolist():
        actor.scalars.update({"progress": progress})
        orders.add(tuple(algorithm.order()))
    assert len(orders) == math.factorial(3)


@pytest.mark.parametrize("terminate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_truncation_bootstraps_and_q_values_are_logged_in_rewards(terminate):
    settings = {"algo": "iql", "gamma": 0.5, "memory": "none", "last_action": False, "td_lambda": 0, "lrate": 0.02}
    settings |= {"total_steps": 3200, "replay_updates": 4, "replay_batch": 64, "target_rate": 0.2}
    line = hetnet.fit(env=Constant, env_args={"terminate": terminate}, **TINY | settings).metrics[-1]
    # With no sense of time, Q = 1 + gamma Q, or if one step in five is the last, 1 + 0.8 gamma Q.
    assert line["figures"]["q_value"] == pytest.approx(1 / 0.6 if terminate else 2, abs=0.08)
    assert line["figures"]["epsilon"] == pytest.approx(0.05) and line["figures"]["replay_fill"] < 0.04


@pytest.mark.parametrize(("algo", "payoff"), [("vdn", 7), ("qmix", 8)])
def test_the_two_step_game(algo, payoff):
    settings = {"model": "independent", "epsilon_final": 1, "td_lambda": 0, "gamma": 0.99, "memory": "none"}
    sizes = {"replay_steps": 0, "total_steps": 20_000, "num_envs": 64, "rollout_steps": 2, "hid_size": 16}
    assert GAMES["score"](GAMES["TwoStep"], algo=algo, lrate=0.01, **settings, **sizes) == payoff


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "qmix", "replay_batch": 64},
        {"algo": "vdn", "replay_steps": 0, "model": "ic3net"},
        {"algo": "maddpg", "env_args": {"box": True}, "replay_batch": 64, "replay_updates": 4},
        {"algo": "masac", "env_args": {"box": True}, "replay_batch": 64, "replay_updates": 4},
    ],
    ids=lambda settings: settings["algo"],
)
@pytest.mark.sampled(2)
def test_a_cue_gets_across_by_messages(settings):
    sizes = {"total_steps": 6000, "num_envs": 32, "rollout_steps": 2, "hid_size": 16, "lrate": 0.01}
    assert GAMES["score"](GAMES["Cue"], **sizes | settings) > 0.95


def test_gates_learn_silence_when_it_pays():
    settings = {"algo": "iql", "model": "ic3net", "comm_cost": 0.003, "lrate": 0.01, "total_steps": 8000}
    lines = hetnet.fit(**TINY | settings | {"num_envs": 32, "comm_passes": 1, "gamma": 0.5}).metrics
    assert lines[-1]["link_share"] < 0.1 < 0.3 < lines[0]["link_share"]


@pytest.mark.parametrize("algo", ["iql", "qmix"])
def test_every_discrete_space_is_played_within_its_mask(algo):
    space = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Discrete(3, start=-1)])
    made = []

    def make():
        made.append(AnySpaces(spaces.Box(0, 1, (2,)), space, mask=[1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 0, 1]))
        return made[-1]

    line = hetnet.fit(env=make, algo=algo, total_steps=256, replay_batch=16, **TINY).metrics[-1]
    actions = [action for env in made for action in env.actions]
    assert {action[0][1] for action in actions} == {1, 2} and {action[2] for action in actions} == {-1, 1}
    assert abs(line["figures"]["q_value"]) < 100


def unbounded():
    return AnySpaces(spaces.Discrete(2), spaces.Box(-math.inf, math.inf, (1,)))


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (BoxRelay, {"algo": "qmix"}, "qmix picks among discrete actions, but class runner .* use --algo masac"),
        (Relay, {"algo": "masac"}, "masac needs Box actions, but class runner .* use --algo qmix"),
        (unbounded, {"algo": "iddpg"}, "give the Box bounds"),
        (BoxRelay, {"algo": "maddpg", "replay_steps": 0}, "needs replay"),
        (Relay, {"replay_steps": 100}, "ppo learns from fresh rollouts"),
        (Relay, {"algo": "happo", "model": "hetnet"}, "use --model independent"),
        (Relay, {"algo": "happo", "strategy": "hogwild"}, "use --strategy sync"),
        (Relay, {"algo": "qmix", "algo_args": {"mixer_size": 0}}, "mixer_size=0, but it must be a whole number from 1"),
        (
            Relay,
            {"algo": "qmix", "replay_steps": 10**10, "total_steps": 10**10},
            "for the replay buffer, so lower replay_steps",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(env, settings, message):
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.check_env(env, 1, **settings)


def test_an_algorithms_defaults_yield_to_the_user_but_not_to_a_preset():
    [swept] = read_trials({"base": {"config": "pcp"}, "grid": {"algo": ["ippo"]}})
    for ippo in (
        swept.config,
        hetnet.Config(config="pcp", algo="ippo"),
        hetnet.Config(config="pcp").replace(algo="ippo"),
    ):
        assert (ippo.model, ippo.critic, ippo.critic_state) == ("independent", "separate", False)
        assert ippo.optimizer == "soap"
    assert hetnet.Config(algo="mappo", model="hetnet").model == "hetnet" and hetnet.Config(algo="mappo").critic_state
    fast, costly = (hetnet.Config(algo="qmix", env_name=name) for name in ("predator_capture", "CartPole-v1"))
    assert fast.replay_steps == 0 < costly.replay_steps
    assert fast.replace(replay_steps=50).num_envs == costly.num_envs != costly.replace(replay_steps=0).num_envs
