import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import hetnet
import hetnet_envs
from games import Duel, always_right, always_wrong
from hetnet import evaluate
from hetnet.rollouts.opponents.pool import OpponentPool
from hetnet.runs.assembly import assemble, find_plugins
from hetnet.settings.plugins import KINDS
from hetnet.storage.checkpoints import find_checkpoint
from processes import TINY

SIDES = {"red": "red_*", "blue": "blue_*"}
SHORT = TINY | {"total_steps": 64, "sides": SIDES, "env_name": "games:Duel"}
LEARNING = SHORT | {"num_envs": 32, "rollout_steps": 2, "total_steps": 1600, "hid_size": 16, "lrate": 0.02, "gamma": 0}
LEARNING |= {"model": "independent", "memory": "none", "epoch_size": 5}


@pytest.mark.parametrize("model", [name for name in KINDS["model"].built_in if name != "independent"])
@pytest.mark.parametrize("channel", [{}, {"comm_delay": "0:1", "use_binary": True}], ids=str)
def test_one_sides_observations_change_nothing_that_the_other_hears(model, channel):
    env = hetnet_envs.make(Duel, 8, classes={"all": ["*"]})
    config = hetnet.Config(config="short_rollouts", model=model, hid_size=8, **channel)
    actor = assemble(replace(env.team, sides={"a": ["*_0"], "b": ["*_1"]}), find_plugins(config), config).actor
    for weight in actor.parameters():
        torch.nn.init.normal_(weight, 0, 0.5)

    def outputs(changed):
        torch.manual_seed(0)
        observation, memory = env.reset(0), actor.initial_memory(8)
        observation.features[0][:, changed] += 1
        for _ in range(3):
            decision = actor.act(observation, memory, greedy=True, noiseless=True)
            observation, memory = observation._replace(new_life=observation.new_life & False), decision.memory
        return decision.outputs.distributions[0][0]

    assert (outputs([]) != outputs([0])).any(2).any(0).tolist() == [True, False, True, False]


@pytest.mark.parametrize("settings", [{"mean_ratio": 1}, {"critic": "centralized"}, {"critic": "per_class"}], ids=str)
def test_rewards_are_shared_within_a_side(settings):
    config = hetnet.Config(**SHORT | settings, gamma=0, novelty=0, classes={"all": "*"})
    trainer, rewards = hetnet.Trainer(config), []
    step = trainer.env.step
    trainer.env.step = lambda actions: rewards.append(result := step(actions)) or result
    returns = trainer.run_batch(0)[0].returns
    by_side = torch.stack([result.reward for result in rewards]).view(4, 8, 2, 2).mean(-1)
    torch.testing.assert_close(returns, by_side.repeat_interleave(2, -1))


def test_each_side_has_its_own_metrics_and_link_share_counts_all_pairs():
    run = hetnet.fit(**SHORT, info_metrics={"action": "max"})
    line = run.metrics[-1]
    assert line["link_share"] == pytest.approx(4 / 12) and line["success_rate"] is None
    assert [line["sides"][side]["agent_return"] for side in SIDES] == [line["class_return"][side] for side in SIDES]
    players = {"red": always_right, "blue": lambda agent, observation, info: (observation + (agent == "blue_0")) % 3}
    sides = hetnet.evaluate_policy(run.policy, 5, opponents=players)["sides"]
    metrics = [[side[name] for name in ("success_rate", "team_return", "agent_return")] for side in sides.values()]
    assert metrics == [[1, 4, 2], [0, 2, 1]]
    fixed = {"red": lambda *_: 2, "blue": lambda *_: 1}
    sides = hetnet.evaluate_policy(run.policy, 1, opponents=fixed)["sides"]
    assert [side["info"] for side in sides.values()] == [{"action": 2}, {"action": 1}]


def test_a_side_that_wins_has_won_though_one_of_it_died():
    class Costly(Duel):
        def step(self, actions):
            self.time += 1
            over = {agent: self.time == 2 or agent == "red_0" for agent in self.agents}
            self.agents = [agent for agent in over if not over[agent]]
            infos = {agent: {"success": self.time == 2 and "red" in agent} for agent in over}
            return self.shown, dict.fromkeys(over, 0.0), over, dict.fromkeys(over, False), infos

    line = hetnet.fit(env=Costly, **TINY, total_steps=64, sides=SIDES).metrics[-1]
    assert [side["success_rate"] for side in line["sides"].values()] == [1, 0]


def test_a_side_learns_against_a_script_then_plays_others_in_its_place(capsys):
    run = hetnet.fit(**LEARNING, opponents={"blue": always_wrong}, run_dir="red", keep_checkpoints=9, save_every=1)
    assert {line["sides"]["blue"]["agent_return"] for line in run.metrics} == {0}
    last = run.metrics[-1]
    assert last["agent_return"] == last["sides"]["red"]["agent_return"] > 1.8 and last["success_rate"] > 0.95
    first = find_checkpoint(min(Path("red/checkpoints").glob("step*"))).weights
    changed = {name for name, weight in run.policy.trained.weights.items() if not torch.equal(weight, first[name])}
    assert any("[red]" in name for name in changed) and not any("actor.encoders.[blue]" in name for name in changed)
    assert not any("actor.heads.[blue]" in name or "critic.heads.[blue]" in name for name in changed)

    policy = hetnet.load_policy("red")
    with pytest.raises(hetnet.BadInputError, match=r"games:always_wrong.*trust_code"):
        hetnet.evaluate_policy(policy, 1, Duel)
    with pytest.raises(hetnet.BadInputError, match="has not trained blue"):
        hetnet.evaluate_policy(policy, 1, Duel, opponents={})
    with pytest.raises(hetnet.BadInputError, match="unknown agent 'blue_0'"):
        hetnet.load_agent("red", "blue_0")
    rival = hetnet.fit(**SHORT, opponents={"blue": "red"})  # what it has learned as red, it plays as blue
    assert rival.metrics[-1]["sides"]["blue"]["agent_return"] > 1.8 > rival.metrics[-1]["agent_return"]

    capsys.readouterr()
    words = ["red", "random", "games:always_wrong", "--env_name", "games:Duel", "--episodes", "96"]
    assert evaluate.main([*words, "--json"]) == 0
    matches = json.loads(capsys.readouterr().out)["matches"]
    assert len({(match["side"], match["player"], match["against"]) for match in matches}) == len(matches) == 18
    for match in matches:
        expected = {"red": 2, "random": 2 / 3, "games:always_wrong": 0}[match["player"]]
        assert match["agent_return"] == pytest.approx(expected, abs=0.2)
    assert evaluate.main([words[0], *words[2:-1], "4"]) == 0
    assert "blue 2 0.00 +/- 0.00, 0% (0% to 49%)" in " ".join(capsys.readouterr().out.split())


def test_self_play_meets_earlier_selves_which_stay_as_they_were_through_a_resume():
    settings = LEARNING | {"opponents": {"blue": "self_play"}, "pool_size": 1, "run_dir": "run"}
    hetnet.fit(**settings)
    run = hetnet.fit(resume="run", trust_code=True, total_steps=2880)
    blue = [line["sides"]["blue"]["agent_return"] for line in run.metrics[-3:]]
    # Half of blue's episodes are its untrained self's, which scores 2/3.
    assert sum(blue) / 3 == pytest.approx((2 + 2 / 3) / 2, abs=0.15) and run.metrics[-1]["class_return"]["red"] > 1.8
    assert hetnet.evaluate_policy(run.policy, 32)["sides"]["blue"]["agent_return"] > 1.8


@pytest.mark.slow
def test_the_pool_spans_the_run_with_two_workers_and_own_weights():
    players = dict.fromkeys(SIDES, "self_play")
    settings = {"total_steps": 256, "nprocesses": 2, "pool_size": 4, "own_weights": True, "comm_delay": 1}
    run = hetnet.fit(**SHORT | settings, opponents=players, comm_passes=1)
    workers = find_checkpoint(run.dir).training["workers"]
    pools = [worker["learner"]["pool"]["weights"] for worker in workers]
    torch.testing.assert_close(*pools)
    assert len({float(weights["actor.heads.[red_0].linear.bias"][0]) for weights in pools[0].values()}) == 4
    assert 2 / 12 < run.metrics[-1]["link_share"] < 4 / 12  # an earlier self's links are not the policy's

    longer = OpponentPool(run.policy.team, [], run.config.replace(total_steps=512), "cpu", None)
    longer.load_state_dict(workers[0]["learner"]["pool"])
    torch.testing.assert_close(longer.weights, {0: pools[0][0], 1: pools[0][2]})


def test_random_play_keeps_to_the_masks_and_a_script_sees_them():
    class Masked(Duel):
        def reset(self, seed=None, options=None):
            return super().reset(seed)[0], {agent: {"action_mask": [0, 1, 1]} for agent in self.agents}

        def step(self, actions):
            assert self.time or 0 not in actions.values()
            return super().step(actions)

    for player in ("random", lambda agent, observation, info: int(info["action_mask"].argmax())):
        assert hetnet.check_env(Masked, 20, sides=SIDES, opponents={"blue": player}).opponents == ("blue",)


def test_agents_by_themselves_pass_over_the_other_sides_packets():
    run = hetnet.fit(**SHORT, agent_index=True)
    agents = [hetnet.load_agent(run.dir, name) for name in Duel.possible_agents]
    for agent in agents:
        agent.observe(0)
    agents[0].receive([agent.send() for agent in agents])
    assert agents[0].counts == {"own": 1, "accepted": 1, "foreign": 2}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sides": {"red": "red_*"}}, "leaves out blue_0, blue_1"),
        ({"sides": {"red": "*_0", "blue": "*"}}, "puts red_0 in both"),
        ({"sides": {"red": "green*"}}, "sides names 'green"),
        ({"best_metric": "success_rate"}, "like red/success_rate"),
        ({"sides": {}, "opponents": {"blue": "random"}}, "needs sides"),
        ({"opponents": {"bleu": "random"}}, "did you mean blue"),
        ({"opponents": {"blue": "selfplay"}}, "did you mean self_play"),
        ({"opponents": {"blue": "random", "red": "random"}}, "nobody would learn"),
        ({"opponents": {"blue": "random", "red": "self_play"}}, "another side that learns"),
        ({"opponents": {"blue": lambda observation: 0}}, "function of .agent, observation, info"),
        ({"opponents": {"blue": lambda *_: 3}}, "gave blue_0 the action 3"),
    ],
)
def test_bad_sides_and_opponents_are_explained(settings, message):
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.check_env(Duel, **{"sides": SIDES} | settings)
