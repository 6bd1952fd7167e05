import csv
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hetnet
import hetnet_envs
from games import Ledger
from hetnet import evaluate, report
from hetnet.storage.checkpoints import find_checkpoint
from processes import TINY
from toy_envs import Riddle

REDUCTIONS = {name: name for name in ("sum", "mean", "max", "last")}
REDUCTIONS |= {"gap": "last", "rare": "sum", "clock": "sum", "deep.x": "last"}
# long reports -2 -1 -2 -3 -4 -5 -6, and short -20 -10 -20.
BY_HAND = {
    "sum": (-23 - 50) / 2,
    "mean": (-23 / 7 - 50 / 3) / 2,
    "max": (-1 - 10) / 2,
    "last": (-6 - 20) / 2,
    "rare": 16_777_217,  # which float32 cannot hold
    "clock": 28,
    "gap": 2,
    "deep.x": (-6 - 2) / 2,
}
SHORT = TINY | {"num_envs": 6, "rollout_steps": 3, "total_steps": 180, "eval_every": 5, "eval_episodes": 3}


@pytest.mark.parametrize("nprocesses", [1, 3])
@pytest.mark.sampled(1)
def test_every_reduction_is_exact_everywhere(nprocesses, caplog):
    settings = SHORT | {"nprocesses": nprocesses, "info_metrics": REDUCTIONS, "best_metric": "sum:min"}
    run = hetnet.fit(env=Ledger, run_dir="run", **settings)
    first, *later = (line["info"] for line in run.metrics)
    assert first == dict.fromkeys(BY_HAND) and not caplog.text  # no episode has ended after 6 steps
    assert [*later, run.metrics[-1]["eval"]["info"]] == [pytest.approx(BY_HAND, rel=1e-14)] * 5
    events = EventAccumulator("run").Reload()
    assert [events.Scalars(f"{section}/info/sum")[-1].value for section in ("train", "eval")] == [-36.5] * 2
    assert find_checkpoint("run", best=True).progress["score"] == 36.5


def test_the_commands_show_them(capsys):
    hetnet.fit(env="games:Ledger", run_dir="run", info_metrics={"max": "max"}, **SHORT)
    assert report.main(["run", "--metric", "max"]) == 0 and "| max |" in capsys.readouterr().out
    rows = csv.DictReader(Path("report/table.csv").read_text().splitlines())
    assert [row["mean"] for row in rows if row["metric"] == "info/max"] == ["-5.5"]
    words = ["run", "--trust_code", "--episodes", "2", "--info_metrics", "max=sum", "--dump", "out.npz"]
    assert evaluate.main(words) == 0 and "info/max -36.5" in " ".join(capsys.readouterr().out.split())
    assert np.load("out.npz")["info_max"].tolist() == [-36.5] * 2


def test_a_name_that_never_appears_gets_one_warning_with_the_names_seen(caplog):
    run = hetnet.fit(env=Ledger, info_metrics={"fuel": "sum"}, **SHORT)
    [warning] = caplog.messages
    assert "fuel" in warning and warning.endswith("clock, deep.x, gap, last, max, mean, rare, sum, words")
    assert run.metrics[-1]["info"] == {"fuel": None}


def test_a_metric_that_is_no_number_is_named():
    with pytest.raises(hetnet.BadInputError, match="'words' at step 5 is 'many'"):
        hetnet.check_env(Ledger, info_metrics={"words": "last"})


def test_a_gymnasium_team_reports_metrics_for_each_agent_or_for_all():
    class Pair(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(1)] * 2)

        def reset(self, seed=None, options=None):
            self.time = 0
            return (0, 0), {}

        def step(self, action):
            self.time += 1
            return (0, 0), [0, 0], [True, self.time == 3], False, {"each": [1, 10], "all": 2}

    run = hetnet.fit(env=Pair, info_metrics={"each": "sum", "all": "sum"}, **SHORT)
    assert run.metrics[-1]["info"] == {"each": (1 + 30) / 2, "all": 6}


def test_a_batched_environment_reports_metrics_and_a_resume_keeps_the_episodes_so_far():
    class Reporting(Riddle):
        def step(self, actions):
            return super().step(actions)._replace(infos={"one": torch.ones(self.num_envs)})

        def state_dict(self):
            return {"time": self.time}

        def load_state_dict(self, state):
            self.time = state["time"]

    settings = TINY | {"rollout_steps": 2, "total_steps": 32, "info_metrics": {"one": "sum"}}
    hetnet.fit(env=Reporting, run_dir="run", **settings)
    resumed = hetnet.fit(env=Reporting, resume="run", total_steps=64)
    assert [(line["episodes"], line["info"]["one"]) for line in resumed.metrics] == [(8, 3), (8, 3)]


def test_vmas_metrics_are_its_own():
    env = hetnet_envs.make("vmas/balance", 2)
    env.wants_infos = ("pos_rew",)
    env.reset(0)
    infos = env.step([torch.ones(2, 3, 2)]).infos
    assert infos["ground_rew"] is None and infos["pos_rew"].tolist() == [
        [reward] * 3 for reward in env.env.scenario.pos_rew.tolist()
    ]
