import os
import signal
from pathlib import Path

import numpy as np
import pytest

import hetnet
import hetnet_envs
from games import Windy
from hetnet.settings.flags import training_parser
from hetnet.settings.scenario import curriculum_at
from processes import TINY
from toy_callbacks import EachEpoch
from toy_envs import Riddle

WINDY = TINY | {
    "num_envs": 6,
    "rollout_steps": 2,
    "epoch_size": 1,
    "total_steps": 120,
    "info_metrics": {"wind": "last"},
}
WINDY |= {"curriculum": {"wind": "10.0:20.0"}, "env_args": {"log": "log"}}


def winds():
    """Of each worker's steps, in order."""
    by_rank = {}
    for rank, wind in map(str.split, Path("log").read_text().splitlines()):
        by_rank.setdefault(int(rank), []).append(float(wind))
    Path("log").unlink()
    return by_rank


def stop_after(epoch):
    def on_epoch(line):
        if line["epoch"] == epoch:
            os.kill(os.getpid(), signal.SIGTERM)

    return on_epoch


def test_values_by_hand_and_as_typed():
    given = vars(training_parser(None).read(["--curriculum", "a=10.0:20", "b=-1:1e1:0", "c=3", "d=[1, 2.0]"]))
    curriculum = hetnet.Config(**given).curriculum
    assert [list(curriculum_at(curriculum, progress).values()) for progress in (0, 0.25, 0.75, 1)] == [
        [10, -1, 3, 1],
        [12.5, 4.5, 3, 1.25],
        [17.5, 5, 3, 1.75],
        [20, 0, 3, 2],
    ]
    for wrong in ("10-20", "1:nan", "", True):
        with pytest.raises(hetnet.BadInputError, match="wind must be START:END"):
            hetnet.Config(curriculum={"wind": wrong})


def test_each_environment_sees_the_value_for_the_runs_progress_also_after_a_resume():
    def expected(batches):
        """A worker's two environments play two episodes a batch. The first began at the end of the batch before."""
        return [10.0 + began for batch in batches for began in [max(batch - 1, batches[0])] * 2 + [batch] * 2]

    with pytest.raises(hetnet.RunStopped):
        hetnet.fit(env=Windy, run_dir="run", callbacks=[EachEpoch(stop_after(4))], **WINDY | {"nprocesses": 3})
    assert winds() == {rank: pytest.approx([10.0] * 2 * (rank == 0) + expected(range(4))) for rank in range(3)}
    run = hetnet.fit(env=Windy, resume="run", callbacks=[])
    assert winds() == {rank: pytest.approx([14.0] * 2 * (rank == 0) + expected(range(4, 10))) for rank in range(3)}
    assert hetnet.evaluate_policy(run.policy, 2)["info"] == {"wind": 20}


class Steer(hetnet.Callback):
    def on_epoch(self, run, line):
        if line["epoch"] == 6:
            run.set_options(wind=99, level=run.options["wind"], goal=np.ones(2))


@pytest.mark.parametrize("strategy", ["hogwild", "downpour", "warehouse"])
@pytest.mark.sampled(2)
def test_the_schedule_and_a_callback_reach_the_workers_of_every_strategy(strategy):
    """Which worker gets a batch, and how many steps are in by then, is a race."""
    run = hetnet.fit(env=Windy, callbacks=[Steer], **WINDY | {"nprocesses": 2, "strategy": strategy})
    seen = [wind for by_worker in winds().values() for wind in by_worker]
    assert {10, 11, 12, 13, 14, 15, 99} <= {round(wind, 9) for wind in seen} and not any(
        16 <= wind < 99 for wind in seen
    )
    assert run.metrics[-1]["info"] == {"wind": 99}


def test_a_callbacks_options_outlast_a_resume_and_go_with_the_policy():
    with pytest.raises(hetnet.RunStopped):
        hetnet.fit(env=Windy, run_dir="run", callbacks=[Steer, EachEpoch(stop_after(7))], **WINDY)
    winds()
    hetnet.fit(env=Windy, resume="run", callbacks=[Steer], nprocesses=2)
    assert [set(seen) for seen in winds().values()] == [{99}, {99}]
    metrics = hetnet.evaluate_policy(hetnet.load_policy("run"), 1, Windy, info_metrics={"wind": "max", "level": "max"})
    assert metrics["info"] == {"wind": 20, "level": 16}


@pytest.mark.sampled(1)
def test_a_new_worker_starts_at_the_present_value():
    hetnet.fit(env=Windy, worker_max_batches=1, **WINDY | {"total_steps": 48})
    assert winds()[0][2:] == [wind for wind in (10, 12.5, 15, 17.5) for _ in range(12)]


def test_the_junctions_rate_follows_a_curriculum():
    settings = TINY | {"env_name": "traffic_junction", "rollout_steps": 20, "epoch_size": 1, "total_steps": 480}
    run = hetnet.fit(curriculum={"add_rate": "0:0:0:0.9"}, **settings | {"eval_every": 9, "eval_episodes": 8})
    assert [line["cars_delivered"] for line in run.metrics] == [0] * 3 and run.metrics[-1]["eval"]["cars_delivered"] > 1


@pytest.mark.parametrize(
    ("later", "kept"),
    [
        ({"add_rate_max": 0.03}, False),
        ({"add_rate_min": 0.01, "curr_end": 50}, False),
        ({"difficulty": "medium"}, False),
        ({"env_name": "predator_prey"}, False),
        ({"env_name": "games:Windy"}, False),
        ({"difficulty": "hard", "vision": 1}, True),
    ],
)
def test_a_presets_curriculum_yields_to_later_options_that_set_the_rate(later, kept):
    preset = hetnet.Config(config="junction_hard")
    assert preset.reset_options(1, {}) == {"add_rate": pytest.approx(preset.all_env_args()["add_rate_max"])}
    for config in (hetnet.Config(config="junction_hard", **later), preset.replace(**later)):
        assert config.curriculum == (preset.curriculum if kept else {})


def test_a_curriculum_stays_beside_a_rate_and_under_a_first_difficulty():
    stated = hetnet.Config(env_name="traffic_junction", add_rate_max=0.2, curriculum={"add_rate": 0.4})
    assert stated.curriculum == stated.replace(difficulty="medium").curriculum == {"add_rate": 0.4}


def test_an_evaluations_rate_wins_over_the_runs_curriculum():
    run = hetnet.fit(env="traffic_junction", curriculum={"add_rate": 0.9}, total_steps=64, **TINY)
    policy = hetnet.load_policy(run.dir)
    assert hetnet.evaluate_policy(policy, 8)["cars_delivered"] > 1
    assert hetnet.evaluate_policy(policy, 8, add_rate_max=0)["cars_delivered"] == 0


def test_a_value_that_the_junction_refuses_costs_no_run():
    class Overshoot(hetnet.Callback):
        def on_epoch(self, run, line):
            run.set_options(add_rate=1.5)

    with pytest.raises(hetnet.BadInputError, match="must be a chance"):
        hetnet.check_env("traffic_junction", curriculum={"add_rate": "0.1:2:0.1"})
    with pytest.raises(hetnet.BadInputError, match="must be a chance"):
        hetnet.fit(env="traffic_junction", run_dir="run", callbacks=[Overshoot], **TINY)
    assert hetnet.evaluate_policy(hetnet.load_policy("run"), 1)["episodes"] == 1


def test_a_scenario_of_vmas_gets_attributes():
    env = hetnet_envs.make("vmas/balance", 1)
    env.set_options({"fall_reward": -3})
    assert env.env.scenario.fall_reward == -3
    with pytest.raises(hetnet.BadInputError, match="did you mean fall_reward"):
        env.set_options({"fall_rewad": 0})


class Deaf(Windy):
    def reset(self, seed=None):
        return super().reset(seed)


@pytest.mark.parametrize(
    ("env", "message"),
    [(Riddle, "takes no curriculum"), ("traffic_junction", "add_rate"), (Deaf, r"needs reset\(seed=None, options")],
)
def test_an_environment_that_cannot_take_it_is_refused(env, message):
    with pytest.raises(hetnet.BadInputError, match=message):
        hetnet.check_env(env, curriculum={"wind": "0:1"})


def test_evaluation_changes_only_the_options_that_it_names(caplog):
    settings = TINY | {"total_steps": 32, "info_metrics": {"wind": "last", "rain": "last"}}
    policy = hetnet.fit(env=Windy, curriculum={"wind": "0:2", "rain": "0:3"}, **settings).policy
    assert hetnet.evaluate_policy(policy, 2, curriculum={"wind": 7})["info"] == {"wind": 7, "rain": 3}
    assert not caplog.text
    hetnet.evaluate_policy(policy, 2, curriculum={"wnid": 7})
    assert "names wnid, but the run was trained with wind, rain" in caplog.text
