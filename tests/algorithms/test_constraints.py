"""`--constraints`: the costs, the multipliers, the verdicts and the best checkpoint."""

import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import hetnet
from hetnet.algorithms.multipliers import regulate_multipliers
from hetnet.evaluation.verdicts import describe_constraints, judge_bounds
from hetnet.rollouts.collector import COST_SPREAD
from hetnet.rollouts.info_metrics import InfoMetrics
from hetnet.runs.evaluating import Evaluator
from hetnet.settings.bounds import Bound
from hetnet.settings.schedules import Steering
from hetnet.storage.checkpoints import find_checkpoint
from limits import Selling
from processes import TINY

SELLING = TINY | {"env_name": "limits:Selling", "model": "independent", "memory": "none"}


@pytest.mark.parametrize(
    ("reduction", "costs"), [("sum", [3, 1, 5]), ("mean", [1, -1, 3]), ("max", [1, 0, 2]), ("last", [1, -2, 4])]
)
def test_a_steps_cost_is_what_it_adds_to_the_metric(reduction, costs):
    env, cpu = Selling(1, torch.device("cpu")), torch.device("cpu")
    infos, found = InfoMetrics(env, cpu, {"other": "sum", "heat": reduction}), []
    for step, heat in enumerate([3.0, 1.0, 5.0] * 2):
        transition = SimpleNamespace(
            infos={"heat": torch.tensor([[heat - 1, heat + 1]])}, done=torch.tensor([step == 2])
        )
        found.append(float(infos.add_with_costs(transition, {"heat": Bound(reduction, 2.0)})[1]))
    assert found == costs * 2


@pytest.mark.parametrize("bound", ["mean:0.3", pytest.param("sum:6", marks=pytest.mark.slow)])
def test_it_learns_the_constrained_optimum(bound):
    sizes = {"num_envs": 64, "rollout_steps": 10, "total_steps": 120_000, "hid_size": 16}
    result = hetnet.evaluate_policy(hetnet.fit(**SELLING | sizes, constraints={"sold": bound}).policy, 4000)
    assert result["info"]["sold"] < 1.01 * float(bound.partition(":")[2])
    assert result["agent_return"] > 0.95 * Selling(1, torch.device("cpu")).best_return(0.3)


def test_a_resumed_run_keeps_its_multipliers():
    class Stop(hetnet.Callback):
        def on_epoch(self, run, line):
            if line["epoch"] == 8:
                run.stop()

    settings = SELLING | {"constraints": {"sold": "mean:0.1"}, "total_steps": 1024}
    whole = hetnet.fit(**settings)
    hetnet.fit(**settings, callbacks=[Stop], run_dir="halves")
    halves = hetnet.fit(resume="halves", callbacks=[Stop], trust_code=True)
    multipliers = [[line["scalars"]["multiplier_sold"] for line in run.metrics] for run in (whole, halves)]
    assert multipliers[0] == multipliers[1] and multipliers[0][-1] > multipliers[0][0] > 0


@pytest.mark.parametrize(
    ("means", "best", "said"),
    [
        ([0.1, 0.2, 0.29, 0.5], 2, "the best checkpoint keeps them"),
        ([0.5, 0.29, 0.4, 0.6], 2, "the best checkpoint may keep them"),
        ([0.6, 0.4, 0.5, 0.7], 2, "no checkpoint keeps the constraints"),
        ([0.5, 0.1, 0.6, 0.2], 4, None),
    ],
)
def test_the_best_checkpoint_keeps_the_bounds(means, best, said, monkeypatch, capsys):
    """The return is the share that is sold, whose interval is 0.02 either way."""
    play = Evaluator.play

    def scripted(self, epoch, *others, **named):
        summary, sold = play(self, epoch, *others, **named)["eval"], means[epoch - 1]
        return {"eval": summary | {"team_return": sold, "info": {"sold": sold}, "info_sem": {"sold": 0.01}}}

    monkeypatch.setattr(Evaluator, "play", scripted)
    run = hetnet.fit(**SELLING | {"eval_every": 1}, constraints={"sold": "mean:0.3"}, total_steps=256)
    assert find_checkpoint(run.dir, best=True).progress["epoch"] == best
    printed = capsys.readouterr().out
    assert said in printed if said else "Diagnosis" not in printed


def test_a_metric_that_nobody_reports_does_not_hold():
    summary = {"episodes": 9, "info": {"heat": None}, "info_sem": {"heat": None}}
    verdicts = judge_bounds(summary, {"heat": Bound("sum", 0.0)})
    assert not verdicts["heat"]["holds"] and "no agent has reported it" in next(
        describe_constraints({"constraints": verdicts})
    )


@pytest.mark.parametrize("written", ["mean:0.01", "'mean: 1e-2'", "{mean: 0.01}", "mean:.01"])
def test_a_bound_as_people_write_it(written):
    Path("own.yaml").write_text(f"constraints:\n  heat: {written}\n")
    assert hetnet.Config(config="own.yaml").bounds == {"heat": ("mean", 0.01)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *[
            ({"constraints": {"heat": text}}, "as in mean:0.01")
            for text in (0.01, "mean", "min:1", "mean:nan", "mean:0,01")
        ],
        ({"constraints": {"heat": "sum:1"}, "info_metrics": {"heat": "max"}}, "but info_metrics by max"),
        ({"constraints": {"heat": "sum:1"}, "algo": "masac"}, "no replay buffer"),
    ],
)
def test_a_bound_that_cannot_be_kept_to_is_refused(settings, message):
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.Config(**settings)


@pytest.mark.parametrize("amount", [0.0, 0.003])
def test_a_cost_that_never_varies_gets_no_price(amount):
    class Steady(Selling):
        def advance(self, world, actions):
            after, outcome = super().advance(world, actions)
            return after, outcome._replace(infos={"wear": torch.full_like(world.price, amount)})

    sizes = {"num_envs": 32, "rollout_steps": 25, "total_steps": 2400}
    run = hetnet.fit(**TINY | sizes, env=Steady, model="independent", constraints={"wear": "mean:0.01"})
    assert run.metrics[-1]["scalars"]["multiplier_wear"] == 0


def test_noise_in_the_cost_does_not_make_the_multiplier_swing():
    """On average the cost is the bound less the margin at a multiplier of 1, which is 1% of the reward."""
    config, steering, found = hetnet.Config(constraints={"sold": "mean:0.3"}), Steering(), []
    figures = {name: {"sum": 1.0, "count": 1} for name in ("reward_size", f"{COST_SPREAD}sold")}
    for batch in range(200):
        stat = {"figures": figures, "given:info/sold": 1, "total:info/sold": 0.29 + 0.01 * (-1) ** batch}
        steering = regulate_multipliers(steering, stat, config, 0.5)
        found.append(steering.controls["multiplier_sold"][0])
    swing = math.exp((0.3 + 2 * 1.5) / 9)  # the smoothed error alternates between 1/9 and -1/9
    assert found[-2:] == pytest.approx([swing, 1 / swing], rel=0.03)
