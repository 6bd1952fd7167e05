"""An exported agent with its defaults, a loaded policy and `evaluate` are one policy."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

import hetnet
from hetnet.__main__ import dispatch
from hetnet.deployment.in_torch import TorchAgent
from hetnet.deployment.manifest import SplitPolicy
from hetnet.deployment.scoring import TeamOnBoard
from hetnet.evaluation.episodes import open_evaluation, play_episodes
from processes import TINY
from test_deployment import play, seen_by, team_of
from toy_networks import make_policy, make_team


class Coin(hetnet.Method):
    """An agent's action follows a coin of the method's own, which comes up 1 three times in ten."""

    def begin(self, features, context):
        return torch.zeros_like(features) + (context.noise.uniform(features[..., :1]) < 0.3)


class Toss(ParallelEnv):
    metadata = {"name": "toss"}  # noqa: RUF012
    possible_agents = ("tosser_0", "tosser_1")

    def observation_space(self, agent):
        return Discrete(1)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        self.agents = []
        results = (0, float(sum(actions.values()) == 1), True, False, {})
        return tuple(dict.fromkeys(actions, result) for result in results)


class FollowTheCoin(hetnet.Callback):
    @torch.no_grad()
    def on_epoch(self, run, line):
        head = run.trainer.actor.heads[0].linear
        head.weight.copy_(torch.tensor([[0.0], [99.0]]).expand_as(head.weight))
        head.bias.copy_(torch.tensor([50.0, 0.0]))


@pytest.mark.slow
def test_evaluate_act_agents_and_the_exported_files_all_toss_the_same_coin(capsys, monkeypatch):
    names = {"env_name": "test_scored_as_deployed:Toss", "model": "test_scored_as_deployed:Coin", "memory": "none"}
    hetnet.fit(**TINY, **names, callbacks=[FollowTheCoin], total_steps=32, run_dir="run")
    policy, seen = hetnet.load_policy("run", trust_code=True), dict.fromkeys(Toss.possible_agents, 0)
    agents = [hetnet.load_agent("run", name, trust_code=True, seed=0) for name in seen]
    assert dispatch(["export", "run", "--out", "team", "--trust_code", "--episodes", "600"]) == 0
    scores = [float(re.search(r"exported agents over 600 fresh episodes: .*return (\S+)", capsys.readouterr().out)[1])]
    for greedy in (False, True):
        scores.append(hetnet.evaluate_policy(policy, 600, greedy=greedy)["agent_return"])
        scores.append(np.mean([sum(policy.act(seen, greedy=greedy).values()) == 1 for _ in range(600)]))
        scores.append(
            np.mean([sum(agent.observe(0) or agent.act(greedy) for agent in agents) == 1 for _ in range(600)])
        )
    assert scores == pytest.approx([2 * 0.3 * 0.7] * 7, abs=0.07)

    stages = json.loads(Path("team/manifest.json").read_text())["classes"][0]["stages"]
    converted = iter([(Path("team", stage["file"]).read_bytes(), stage["inputs"]) for stage in stages])
    monkeypatch.setattr("hetnet.deployment.exporting.to_onnx", lambda _: next(converted))  # slow, and the same again
    assert dispatch(["export", "run", "--out", "untrusted", "--model", names["model"]]) == 0
    assert "not been scored" in capsys.readouterr().out and Path("untrusted/manifest.json").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"env_name": "traffic_junction", "model": "commnet", "comm_range": 3, "comm_delay": 2, "add_rate_max": 0.6},
        {"sides": {"p": "perception_*", "a": "action_*"}, "opponents": {"a": "test_scored_as_deployed:go_right"}},
    ],
    ids=["radio", "opponent"],
)
def test_the_team_that_export_scores_plays_the_episodes_of_evaluate(settings):
    policy = hetnet.fit(**TINY, **settings, max_steps=12, total_steps=320, lrate=0.1).policy
    split = SplitPolicy(policy, policy.team)
    agents = [TorchAgent(split, name) for name in split.team.agents]
    with open_evaluation(policy, 1, None, {}) as setup:
        on_board = setup._replace(stand_in=TeamOnBoard(split, agents, setup.env.team, greedy=True))
        batched, apart = (play_episodes(way, 6, 0, greedy=True).episodes["team_return"] for way in (setup, on_board))
    assert batched.tolist() == apart.tolist()


@pytest.mark.parametrize(
    "radio",
    [
        {"comm_range": 0.6, "comm_delay": 2},
        {"comm_delay": 1},
        {"comm_range": 0.6},
        {"comm_neighbors": 4, "comm_delay": 1},
        {"comm_neighbors": 4, "comm_delay": 1, "comm_range": 0.6},
    ],
    ids=str,
)
@pytest.mark.parametrize("model", ["commnet", "hetnet"])
def test_training_uses_only_what_a_robot_can_know(model, radio):
    """The manual's loop, in which the dead just stop and nobody is told who is in range."""
    team, rng = make_team(3, 2), np.random.default_rng(0)
    policy = make_policy(team, model=model, **radio)
    split, deaths = SplitPolicy(policy, team), dict(zip(team.agents, [3, 99, 5, 99, 8], strict=True))
    agents, on_the_way = [TorchAgent(split, name) for name in team.agents], []
    delay, reach = radio.get("comm_delay", 0), radio.get("comm_range", 9)
    for step in range(12):
        alive = [agent for agent in agents if step < deaths[agent.name]]
        infos = {agent.name: {"position": rng.random(2)} for agent in alive}
        for agent in alive:
            agent.observe(seen_by(agent, step), infos[agent.name])
            agent.receive([packet for due, to, packet in on_the_way if (due, to) == (step, agent.name)])
        for _ in range(alive[0].rounds):
            for name, packet in [(agent.name, agent.send()) for agent in alive]:
                for agent in alive:
                    if np.linalg.norm(infos[name]["position"] - infos[agent.name]["position"]) <= reach:
                        on_the_way.append((step + delay, agent.name, packet)) if delay else agent.receive([packet])
        trained = policy.act({agent.name: seen_by(agent, step) for agent in alive}, infos, greedy=True)
        assert {agent.name: agent.act(greedy=True) for agent in alive} == trained
        hidden = policy._memory.hidden.memory if delay else policy._memory.hidden
        for agent in alive:
            assert agent._arrays["memory_0"].ravel() == pytest.approx(hidden[0, agent._slot].numpy(), abs=1e-4)


@pytest.mark.parametrize("delay", [0, 1])
@pytest.mark.parametrize(("episodes", "restart"), [(1, 3), (1, 12), (3, 5)])
def test_an_agent_that_restarts_and_hears_nobody_is_heard(episodes, restart, delay):
    def one_way(receiver, packets):
        return [] if receiver.name == "c0_1" else packets

    split, agents = team_of(comm_delay=delay)
    for episode in range(episodes + 1):
        for agent in agents:
            agent.reset()
        for step in range(20):
            if (episode, step) == (episodes - 1, restart):
                agents[1] = TorchAgent(split, "c0_1")
            play(agents, step, one_way)
            if (episode, step) >= (episodes - 1, restart + 1 + 2 * delay) and step >= 2 * delay:
                assert agents[0]._arrays["heard_0"][0, 0, 1]


def test_a_link_that_is_only_too_slow_stays_unheard():
    (_, agents), earlier = team_of(comm_delay=1), []
    for step in range(16):
        earlier.append(play(agents, step, lambda *_: [])[0])
        agents[0].receive(earlier[step - 9] if step >= 9 else [])
    assert agents[0].counts.keys() == {"own", "stale"}


def go_right(agent, observation, info):
    return 1


@pytest.mark.parametrize("own_weights", [False, True])
def test_an_opponents_agents_get_its_actions_or_none(own_weights):
    game = {"sides": {"p": "perception_*", "a": "action_*"}, "opponents": {"p": "test_scored_as_deployed:go_right"}}
    hetnet.fit(**TINY, **game, own_weights=own_weights, max_steps=5, total_steps=32, run_dir="run")
    policy = hetnet.load_policy("run")
    seen = {name: kind.observation_space.sample() for kind in policy.team.classes for name in kind.agents}
    assert policy.act(seen).keys() == {"action_0"}
    assert dispatch(["evaluate", "run", "--trust_code", "--episodes", "3", "--dump", "steps.npz"]) == 0
    dump = np.load("steps.npz")
    assert set(dump["actions_perception" + "_1" * own_weights].flat) == {1} and not dump["messages"][:, :, :2].any()
