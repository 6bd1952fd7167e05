"""PettingZoo's turn-based games."""

import runpy

import numpy as np
import pettingzoo
import pytest
import torch

import hetnet
import hetnet_envs
from hetnet.__main__ import dispatch
from hetnet.rollouts.opponents.players import RandomPlayer
from processes import TINY
from tictactoe import perfect
from turn_games import Relay

TICTACTOE = {"env_name": "classic/tictactoe-v3", "sides": {"x": "player_1", "o": "player_2"}}


def test_turns_rewards_and_masks_are_those_of_the_plain_loop():
    ours, game = hetnet_envs.make("classic/tictactoe-v3"), pettingzoo.make("aec", "classic/tictactoe-v3")
    player, observation = RandomPlayer(ours.team, ours.team, torch.device("cpu")), ours.reset(0)
    for _ in range(30):
        game.reset()
        paid, total = dict.fromkeys(game.agents, 0), 0
        for agent in game.agent_iter():
            seen, reward, ended, _, _ = game.last()
            paid[agent] += reward
            if ended:
                game.step(None)
                continue
            slot, actions = ours.team.agents.index(agent), player.act(observation)
            assert observation.acting()[0].nonzero().tolist() == [[slot]]
            assert observation.action_masks[0][0, slot].tolist() == seen["action_mask"].tolist()
            game.step(int(actions[0][0, slot]))
            result = ours.step(actions)
            observation, total = result.observation, total + result.reward[0]
        assert result.done and result.terminated.all() and total.tolist() == list(paid.values())


def test_the_values_of_a_game_with_late_rewards_are_right():
    settings = TINY | {"num_envs": 32, "rollout_steps": 8, "hid_size": 16, "gamma": 0.9, "total_steps": 20_000}
    run = hetnet.fit(**settings, env=Relay, model="independent")
    assert hetnet.evaluate_policy(run.policy, 32, greedy=True)["agent_return"] == 2
    trainer = hetnet.Trainer(run.config, Relay)
    trainer.algorithm.load_state_dict(run.policy.trained.weights)
    batch, _ = trainer.run_batch(0)
    mean, deviation = trainer.algorithm.value_scale.units()
    values = (mean + deviation * batch.scores.value).median(1).values
    assert [values[0, 0], values[1, 1], values[2, 0]] == pytest.approx([2 * 0.9**2, 2 * 0.9, 2], abs=0.05)
    assert not batch.scores.log_prob[1, :, 0].any()


@pytest.mark.sampled(1)
@pytest.mark.parametrize("model", ["hetnet", "tarmac", "independent", "magic"])
def test_act_in_the_plain_loop_plays_as_evaluation_does(model):
    run = hetnet.fit(**TINY | TICTACTOE, model=model, total_steps=64, opponents={"o": perfect})
    words = ["--episodes", "1", "--greedy", "--dump", "d.npz", "--opponents", "o=tictactoe:perfect"]
    assert dispatch(["evaluate", str(run.dir), *words]) == 0
    dump, game, outputs = np.load("d.npz"), pettingzoo.make("aec", "classic/tictactoe-v3"), []
    agent = hetnet.load_agent(run.dir, "player_1")
    game.reset()
    for step, actions in enumerate(dump["actions_player"]):
        if step % 2 == 0:  # it is never told of the opponent's turns
            assert run.policy.act({"player_1": game.last()[0]}, greedy=True) == {"player_1": actions[0, 0]}
            agent.observe(game.last()[0])
            agent.act(greedy=True)
            outputs.append(agent.distribution)
        game.step(int(actions[step % 2, 0]))
    assert np.array(outputs) == pytest.approx(dump["outputs_player"][::2, 0], abs=1e-6)


@pytest.mark.slow
def test_an_exported_team_talks_while_it_waits(capsys):
    run = hetnet.fit(**TINY, env_name="turn_games:Relay", total_steps=64)
    expected = hetnet.evaluate_policy(run.policy, 2, greedy=True)["agent_return"]
    assert dispatch(["export", str(run.dir), "--out", "team", "--trust_code", "--episodes", "2", "--greedy"]) == 0
    assert f"3.00 steps, return {expected:.2f}" in capsys.readouterr().out
    agent = runpy.run_path("team/hetnet_agent.py")["Agent"]("team", "first")
    agent.observe([0, 0])
    assert agent.act() in (0, 1)
    agent.observe(None, {"turn": False})
    assert agent.send() and agent.act() is None


@pytest.mark.slow
def test_self_play_and_cloning_take_turns_and_board_games_are_silent():
    run = hetnet.fit(**TINY | TICTACTOE, opponents={"x": "self_play", "o": "self_play"}, total_steps=128)
    assert run.config.model == "independent"
    result = hetnet.evaluate_policy(run.policy, 20, opponents={"o": perfect})
    assert result["sides"]["x"]["agent_return"] == -result["sides"]["o"]["agent_return"] < 0
    with pytest.raises(hetnet.BadInputError, match="these take turns"):
        hetnet.fit(**TINY | TICTACTOE, algo="iql")
    clone = hetnet.fit(**TINY, env=Relay, imitate=lambda *_: 1, total_steps=1, model="independent")
    assert hetnet.evaluate_policy(clone.policy, 4, greedy=True)["agent_return"] == 2


@pytest.mark.parametrize("clears", [False, True])
def test_an_info_counts_once_for_each_move(clears):
    class Costly(Relay):
        def step(self, action):
            if action is not None:
                self.infos = {agent: {} for agent in self.agents} if clears else self.infos
                self.infos[self.agent_selection] = {"cost": 1}
            super().step(action)

    assert hetnet.evaluate_policy("random", 2, Costly, info_metrics={"cost": "sum"})["info"]["cost"] == (2 + 1) / 2
