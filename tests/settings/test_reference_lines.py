"""The reference programs' command lines train what they train there."""

import pytest
import torch

import hetnet
from processes import PLAIN, TINY
from reference_lines import LINES
from sweep_files import read_trials
from test_settings import parse
from toy_networks import make_actor, make_team, observe, scramble


@pytest.mark.parametrize("line", LINES)
def test_each_line_has_its_programs_learner_and_sizes(line):
    config = parse(line)
    assert (config.algo, config.optimizer, config.gamma, config.entr, config.memory) == ("a2c", "rmsprop", 1, 0, "lstm")
    learner = config.model, config.gae_lambda, config.value_coeff
    if "--ic3net" in line:
        assert learner == ("ic3net", 1, 0.01) and config.mean_ratio == 0 and config.gate_blocks_hearing
    else:
        assert learner == ("hetnet", 0.95, 1 / 50) and (config.max_grad_norm, config.critic) == (0.75, "per_class")
    assert config.batch_steps == 500 * config.nprocesses and config.rollout_steps >= config.env_args["max_steps"]
    assert config.total_steps == config.num_epochs * 10 * config.batch_steps
    assert config.comm_action_one == ("junction" in line) and not config.curriculum
    short = config.replace(nprocesses=1, num_epochs=1, epoch_size=1, eval_every=0, batch_size=20, max_steps=10)
    [metrics] = hetnet.fit(short).metrics
    assert (metrics["env_steps"], metrics["updates"]) == (20, 1)


def test_a_line_with_no_model_flag_is_the_baseline_that_sends_nothing():
    line = "--env_name predator_prey --recurrent --detach_gap 10"
    [in_sweep] = read_trials({"base": {"recurrent": True}, "grid": {"detach_gap": [10]}})
    for config in (parse(line), hetnet.Config().replace(recurrent=True), in_sweep.config):
        assert (config.model, config.memory, config.algo, config.mean_ratio) == ("independent", "lstm", "a2c", 1)
    assert parse(f"{line} --mean_ratio 0").mean_ratio == 0
    for ours in ("--model hetnet", "--config pcp", "--algo ppo"):
        config = parse(f"--recurrent {ours}")
        assert (config.model, config.memory, config.algo) == ("hetnet", "lstm", "ppo")


def test_the_gap_leaves_the_batch_and_the_runs_length_alone():
    sizes = {
        (config.rollout_steps, config.num_envs, config.total_steps)
        for config in map(
            parse, (f"--ic3net --num_epochs 3 {gap}" for gap in ("", "--detach_gap 5", "--detach_gap 1e4"))
        )
    }
    assert len(sizes) == 1


@pytest.mark.parametrize("algo", ["a2c", "ppo"])
@pytest.mark.parametrize(("gap", "first_reached"), [(None, 0), (10_000, 0), (5, 10), (4, 8)])
def test_the_gap_truncates_gradients_and_not_returns(algo, gap, first_reached):
    settings = PLAIN | {"rollout_steps": 12, "max_steps": 12, "dim": 9, "gamma": 1, "gae_lambda": 1}
    trainer = hetnet.Trainer(hetnet.Config(**settings, algo=algo, detach_gap=gap))
    encoded = []
    scramble(trainer.actor).encoders[0].register_forward_hook(lambda *call: encoded.append(call[-1]))
    batch, _ = trainer.run_batch(0)
    if algo == "ppo":
        encoded.clear()
    last = trainer.algorithm.score(batch).log_prob[-1].sum()
    encoded = [features for features in encoded if features.requires_grad]
    gradients = torch.cat(torch.autograd.grad(last, encoded, allow_unused=True, materialize_grads=True))
    assert gradients.flatten(1).any(1).tolist() == [step >= first_reached for step in range(12)]
    assert batch.returns[0].min() == pytest.approx(-0.05 * 12)


def test_an_episode_has_twenty_steps_unless_a_flag_or_a_preset_says_otherwise():
    lines = ["--hetgat", "--ic3net --env_name predator_prey", "--hetgat --max_steps 7", "--hetgat --config fc", ""]
    assert [parse(line).all_env_args()["max_steps"] for line in lines] == [20, 20, 7, 300, 80]


@pytest.mark.slow
def test_with_no_curriculum_the_junction_stays_at_its_least_rate():
    line = "--env_name traffic_junction --ic3net --add_rate_min 0 --add_rate_max 0.9"
    small = TINY | {"rollout_steps": 20, "total_steps": 320, "eval_every": 1, "eval_episodes": 8}
    [metrics] = hetnet.fit(parse(line), **small).metrics
    assert metrics["cars_delivered"] == metrics["eval"]["cars_delivered"] == 0
    assert hetnet.fit(parse(f"{line} --curr_end 1"), **small).metrics[-1]["eval"]["cars_delivered"] > 0


@pytest.mark.parametrize("as_reference", [False, True])
def test_the_references_gate_starts_closed_and_then_also_blocks_hearing(as_reference):
    team = make_team(3)
    actor = make_actor(team, model="ic3net", comm_passes=1, gate_blocks_hearing=as_reference)
    first = actor.act(observe(team, 200), actor.initial_memory(200))
    assert first.record.traffic.used.any() != as_reference
    second = actor.act(observe(team, 200), first.memory, tracing=True)
    talks, hears = second.record.traffic.used.any(1), second.record.trace[0].attention.any(-1).any(-1)
    assert (hears & talks).any() and (hears & ~talks).any() != as_reference


def test_qmix_with_no_messages_is_the_published_one():
    config = parse("--algo qmix --model independent")
    assert config.replay_steps > 0 and config.td_lambda == 0 and config.agent_index
    algorithm = hetnet.Trainer(config.replace(nprocesses=1)).algorithm
    assert algorithm.segment_buffer and algorithm.target_actor and algorithm.actor.encoders[0].index_vectors is not None
    assert not parse("--config pcp_qmix --model independent").agent_index  # an ablation keeps its learner
