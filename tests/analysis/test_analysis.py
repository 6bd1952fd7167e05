"""The measures on hand-built teams, interventions, the dump, and mixed teams."""

import json
import math
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

import hetnet
from controllers import STEPS, Echo
from hand_built import SURE, HandBuilt, Telling, hand_built
from hetnet.__main__ import dispatch
from hetnet.analysis.transcript import find_labels, transcribe
from hetnet.evaluation.episodes import open_evaluation
from manual_pages import save_examples
from processes import TINY

RIGHT, WRONG = (weight / (math.exp(SURE) + 3) for weight in (math.exp(SURE), 1))  # a listener's probabilities


@pytest.fixture(autouse=True)
def many_episodes_at_once(monkeypatch):
    monkeypatch.setattr("hetnet.evaluation.sizing.LOOPED_ENVS", 500)


def has(estimate, truth):
    """Twice the interval, since a test makes dozens of these checks."""
    return abs(estimate["value"] - truth) <= 2 * (estimate["high"] - estimate["value"]) + 1e-6 < 0.2


@pytest.mark.parametrize(("tells", "listens"), [(True, True), (True, False), (False, True)])
def test_every_measure_of_a_known_team(tells, listens):
    analysis = hetnet.analyze_policy(hand_built("run", tells=tells, listens=listens), 1000)
    guide, walker = analysis["channels"]
    cue = guide["signalling"]["info/cue"]
    assert has(cue["bits"], 2 * tells) and has(cue["bits"]["shuffled"], 0)
    assert has(cue["accuracy"], 1 if tells else 0.25) and has(cue["accuracy"]["shuffled"], 0.25)
    assert guide["signalling"]["observation"]["r_squared"]["value"] == pytest.approx(float(tells), abs=0.02)
    assert has(walker["signalling"]["info/cue"]["bits"], 0)
    # Cues are alike or not. Of the pairs of words, 1/4 are equal, 1/2 one bit apart and 1/4 two: ranks give sqrt(2/3).
    assert has(guide["structure"], tells * (2 / 3) ** 0.5) and has(guide["structure"]["shuffled"], 0)
    to_walker, to_guide = analysis["listening"]
    assert has(to_walker["divergence"], listens * 0.75 * (RIGHT - WRONG) * SURE) and has(to_guide["divergence"], 0)
    assert has(to_walker["action_changed"], listens * 0.75)
    assert has(analysis["return"], RIGHT if tells and listens else 0.25)
    for way in ("cut", "shuffled", "mean"):
        assert has(guide["worth"][way]["lost"], tells * listens * (RIGHT - 0.25)) and has(
            walker["worth"][way]["lost"], 0
        )
    words = {word["message"]: word["goes_with"] for word in guide["vocabulary"]["messages"]}
    assert words == {f"{cue:02b}": [f"cue = {cue}"] * tells for cue in range(4)}


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "settings",
    [
        {"env_name": "controllers:Echo", "model": "ic3net", "use_binary": True, "comm_delay": 1},
        {"env_name": "traffic_junction", "comm_neighbors": 2},
        {"env_name": "turn_games:Relay", "model": "magic"},
        {"model": "tarmac", "algo": "qmix", "max_steps": 6},
    ],
)
def test_the_page_of_any_team(settings):
    hetnet.fit(**TINY | settings | {"comm_passes": 1}, total_steps=32, run_dir="<b>")
    assert dispatch(["analyze", "<b>", "--trust_code", "--episodes", "12"]) == 0
    page, numbers = Path("analysis/index.html").read_text(), json.loads(Path("analysis/analysis.json").read_text())
    assert "&lt;b&gt;" in page and "<b>" not in page and page.count("data:image/png") >= 3
    assert "Echo" not in settings.get("env_name", "") or "info/power" in numbers["channels"][0]["signalling"]


def test_what_cannot_be_analyzed_is_refused():
    with pytest.raises(hetnet.BadInputError, match="no messages to analyze"):
        hetnet.analyze_policy(hetnet.fit(**TINY, model="independent", total_steps=32).policy)
    with pytest.raises(hetnet.BadInputError, match="the names seen are cue"):
        hetnet.analyze_policy(hand_built("run"), 5, labels=["clue"])


def test_an_intervention_sees_and_changes_messages():
    policy = hand_built("run")
    assert hetnet.evaluate_policy(policy, 50, greedy=True, intervention=lambda messages: None)["agent_return"] == 1
    assert (
        hetnet.evaluate_policy(policy, 50, greedy=True, intervention=lambda said: 1 - said.content)["agent_return"] == 0
    )
    silent = hetnet.evaluate_policy(policy, 50, intervention=lambda said: said._replace(sent=False))
    assert silent["bits_per_agent_step"] == 0
    heard = []
    policy.intervention = lambda messages: heard.append(messages) or torch.tensor([1.0, 0.0])
    assert policy.act({"guide": 3, "walker": 0}, greedy=True)["walker"] == 2
    assert heard[0].content.tolist() == [[[1, 1], [0, 0]]] and heard[0][2:] == (0, True, ["guide", "walker"])
    with pytest.raises(hetnet.BadInputError, match=r"content \[4, 2, 2\]"):
        hetnet.evaluate_policy(policy, 4, intervention=lambda said: torch.zeros(3))


def test_a_dump_has_everything_in_step():
    hand_built("run")
    assert dispatch(["evaluate", "run", "--trust_code", "--episodes", "9", "--dump", "d.npz"]) == 0
    dump = np.load("d.npz")
    cue = dump["observations_guide"][:, 0].argmax(1)
    assert np.array_equal(dump["messages"][:, 0, 0] @ [2, 1], cue) and np.array_equal(dump["figure_word"][:, 0], cue)
    assert np.array_equal(dump["outputs_walker"][:, 0], SURE * np.eye(4)[cue])
    assert np.array_equal(2 * dump["rewards"][:, 1], dump["actions_walker"][:, 0, 0] == cue)
    assert np.array_equal(dump["truncated"][:, 0], dump["step"] == 1)


def cross_play(capsys, *words):
    capsys.readouterr()
    assert dispatch(["evaluate", *words, "--trust_code", "--greedy", "--json"]) == 0
    return {
        (match["row"], match["column"]): match["agent_return"]
        for match in json.loads(capsys.readouterr().out)["matches"]
    }


def test_cross_play_gives_what_the_codes_imply(capsys):
    codes = {"a": (0, 1, 2, 3), "b": (0, 1, 3, 2)}
    for name, code in codes.items():
        hand_built(name, code=code)
    expected = {pair: np.mean(np.equal(*map(codes.get, pair))) for pair in product(codes, codes)}
    assert cross_play(capsys, *codes, "--episodes", "100") == pytest.approx(expected, abs=0.1)
    assert Path("cross_play.png").exists()
    assert cross_play(capsys, "a", "random", "--episodes", "100")["random", "a"] == pytest.approx(0.25, abs=0.1)


@pytest.mark.slow
def test_cross_play_of_three_seeds_on_the_doors(capsys):
    save_examples("own_environment.md")
    seeds, expected = ["0", "1", "2"], {}
    for seed in seeds:
        hetnet.fit(env_name="doors:Doors", total_steps=30_000, seed=int(seed), nprocesses=1, eval_every=0, run_dir=seed)
    for row, column in product(seeds, seeds):  # a plain loop over two agents and their packets
        wins = 0
        for door in range(3):
            guide, walker = hetnet.load_agent(row, "guide"), hetnet.load_agent(column, "walker")
            walker._format.policy = guide._format.policy
            guide.observe(door, {})
            walker.observe(0, {})
            for _ in range(guide.rounds):
                told, answer = guide.send(), walker.send()
                walker.receive([told])
                guide.receive([answer])
            wins += walker.act(greedy=True) == door
        expected[row, column] = wins / 3
    assert [expected[seed, seed] for seed in seeds] == [1, 1, 1] and min(expected.values()) < 1
    assert cross_play(capsys, *seeds, "--episodes", "1500") == pytest.approx(expected, abs=0.04)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "settings", [{"use_binary": True}, {"model": "ic3net"}, {"model": "tarmac", "comm_delay": 1}, {"model": "magic"}]
)
def test_a_run_mixed_with_itself_plays_as_it_does_alone(settings, capsys):
    run = hetnet.fit(**TINY | settings, total_steps=256, lrate=0.1, max_steps=10, run_dir="run")
    capsys.readouterr()
    assert dispatch(["evaluate", "run", "run", "--json", "--episodes", "30"]) == 0
    [match] = json.loads(capsys.readouterr().out)["matches"]
    assert match["team_return"] == hetnet.evaluate_policy(run.policy, 30)["team_return"]


@pytest.mark.slow
def test_runs_that_cannot_hear_each_other_are_refused():
    for bits in (3, 4):
        hetnet.fit(**TINY, total_steps=32, use_binary=True, msg_dim=bits, run_dir=str(bits))
    with pytest.raises(hetnet.BadInputError, match="one sends 3 bits and the other 4 bits"):
        dispatch(["evaluate", "3", "4", "--episodes", "1"])
    with pytest.raises(hetnet.BadInputError, match="cannot hear each other"):
        hetnet.fit(**TINY, total_steps=32, partners=["3"])


def test_a_learner_hears_its_partner_and_learns_only_from_its_own_actions():
    hand_built("partner", code=(3, 2, 1, 0))
    config = hetnet.Config(**TINY | {"num_envs": 64}, partners=["partner"], trust_code=True)
    trainer = hetnet.Trainer(config, Telling, HandBuilt)
    batch, _ = trainer.run_batch(0)
    partnered, cue = batch.inputs.observation.partnered, batch.inputs.observation.features[0][:, :, 0].argmax(-1)
    assert partnered.sum(-1).tolist() == [[1, 0] * 32] * 4 and torch.equal(batch.active > 0, ~partnered)
    named = trainer.actor.replay(batch.inputs, batch.first_hidden[0]).features[1][:, :, 0].argmax(-1)
    assert torch.equal(named, torch.where(partnered[..., 0], 3 - cue, cue)) and partnered[..., 0].any()


@pytest.mark.sampled(1)
@pytest.mark.parametrize("settings", [{"model": "independent", "nprocesses": 2}, {"use_binary": True}])
def test_training_with_every_kind_of_partner(settings):
    def stays(agent, observation, info):
        return 4

    first = hetnet.fit(**TINY | settings | {"nprocesses": 1}, total_steps=32)
    run = hetnet.fit(
        **TINY | settings | {"num_envs": 12}, total_steps=192, partners=[first.dir, "self_play", "random", stays]
    )
    assert run.metrics[-1]["policy_loss"] is not None and run.config.partners[0] == str(first.dir.absolute())


def test_a_label_is_the_info_that_came_with_the_observation():
    class Labelled(Echo):
        def infos(self, power):
            return {"dial": {"is_high": self.target > 50} | ({"ending": power} if self.time == STEPS else {})}

    policy = hetnet.fit(**TINY, env=Labelled, total_steps=32).policy
    with open_evaluation(policy, 8, None, {}) as setup, torch.no_grad():
        transcript = transcribe(setup, find_labels(setup), 8, 0)[0]
    assert torch.equal(transcript.labels["is_high"][:, 0] > 0, transcript.observations[0][:, 0, 0] > 50)
    last = transcript.step == STEPS - 1
    assert torch.equal(transcript.labels["ending"][last, 0], transcript.actions[0][last, 0, 0])


def test_a_users_own_page_is_not_replaced():
    hand_built("run")
    Path("index.html").write_text("mine")
    with pytest.raises(hetnet.BadInputError, match="would be lost"):
        dispatch(["analyze", "run", "--trust_code", "--out", "."])
