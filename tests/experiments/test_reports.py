import csv
import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import hetnet
from hetnet import report
from hetnet.evaluation.intervals import interquartile_estimate, interquartile_mean, mean_estimate
from hetnet.experiments.across_tasks import chance_of_beating, estimate, profile
from hetnet.experiments.collecting import find_runs
from hetnet.experiments.grid import read_sweep
from hetnet.experiments.outcomes import update_outcome
from hetnet.experiments.spreadsheets import write_csv
from hetnet.settings.yaml_files import to_yaml


def made_up_run(name, steps, bits=0, finished=True, **settings):
    folder = Path("runs", name)
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(to_yaml(hetnet.Config(total_steps=300, **settings).saved()))
    final = {"episode_steps": steps, "episode_steps_sem": 0.01, "success_rate": 1.0, "bits_per_agent_step": bits}
    lines = [
        {"epoch": n, "env_steps": 100 * n, "elapsed_s": n, "episode_steps": steps * 3 / n, "eval": final}
        for n in (1, 2, 3)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines[: 2 + finished]))


def test_students_interval_by_hand():
    # Mean 10, s = 2, and t(0.975, 2) = 4.3027, so the margin is 4.3027 * 2 / sqrt(3) = 4.9683.
    assert mean_estimate([8, 10, 12]) == pytest.approx((10, 5.0317, 14.9683), abs=1e-4)
    assert mean_estimate([7]) == (7, None, None)


def test_the_interquartile_mean_by_hand():
    value, low, high = interquartile_estimate([1000, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, -50])
    assert value == (3 + 4 + 5 + 6 + 7 + 8) / 6 and 1 < low < value < high < 10
    assert interquartile_estimate([4] * 10) == (4, 4, 4) and interquartile_estimate([4] * 9) is None


def test_a_report_pools_seeds_and_nothing_else(caplog):
    for seed, steps in enumerate([8, 10, 12]):
        made_up_run(f"a{seed}", steps, 4096, seed=seed, vision=0, nprocesses=seed + 1, **({"dim": 5} if seed else {}))
    made_up_run("again", 99, 4096, seed=0, vision=0, nprocesses=8)
    made_up_run("unfinished", 99, 4096, finished=False, seed=7, vision=0)
    made_up_run("silent", 20, vision=0, model="independent")
    made_up_run("easier", 5, 4096, vision=2)
    assert report.main(["runs", "runs/a0", "--out", "out"]) == 0
    with Path("out/table.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "episode_steps"]
    assert [(row["task"][17:], row["method"], row["seeds"], row["mean"], row["high"][:6]) for row in rows] == [
        ("(vision=0)", "hetnet", "3", "10.0", "14.968"),
        ("(vision=0)", "independent", "1", "20.0", ""),
        ("(vision=2)", "hetnet", "1", "5.0", ""),
    ]
    assert (
        "| 10.00 ± 4.97 |" in Path("out/table.md").read_text() and "1 (no interval)" in Path("out/table.md").read_text()
    )
    assert r"10.00 $\pm$ 4.97" in Path("out/table.tex").read_text()
    assert "repeats the seed" in caplog.text and "has not finished" in caplog.text
    kinds = sorted(path.stem[0] + path.stem.rpartition("_")[2] for path in Path("out").glob("*.pdf"))
    assert kinds == ["1bits", "1steps", "1time", "2steps", "2time"]
    assert all(Image.open(path).width > 1000 for path in Path("out").glob("*.png"))


def test_users_text_stays_text():
    for name, (label, lrate) in {"odd": ("*a|b &\n[1]", 0.1), "number": ("007", 0.2)}.items():
        made_up_run(name, 5, lrate=lrate, env_name="my:env", env_args={"name": r"$\bad{ a|b <i> 5% ../x"})
        update_outcome(Path("runs", name), label=label)
    report.main(["runs", "--out", "out"])
    assert r"\$\\bad{ a\|b \<i\> 5%" in Path("out/table.md").read_text()
    assert r"\$\textbackslash{}bad\{ a$|$b \ensuremath{<}i\ensuremath{>} 5\%" in Path("out/table.tex").read_text()
    for row in (r"| \*a\|b \& [1] |", "| 007 |"):
        assert row in Path("out/table.md").read_text()
    for row in (r"{*}a$|$b \& {[}1{]} ", "007 "):
        assert f"\n{row}" in Path("out/table.tex").read_text()
    write_csv(Path("cells.csv"), [{"@a": "=1+1", "b": -1.5, "c": "-x", "d": None}])
    assert Path("cells.csv").read_text() == "'@a,b,c,d\n'=1+1,-1.5,'-x,\n"


def test_a_grid_over_how_runs_are_watched_keeps_every_trial(capsys):
    for seed in (0, 1):
        for metric in ("team_return", "episode_steps"):
            made_up_run(f"{metric}{seed}", 8, seed=seed, best_metric=metric)
    Path("runs/broken").mkdir()
    Path("runs/broken/log.txt").touch()
    Path("runs/broken/result.json").write_text('{"status": "failed", "cause": "exit status 2"}')
    report.main(["runs", "--out", "out"])
    table = Path("out/table.md").read_text()
    assert "(best_metric=team_return) | 2 |" in table and "(best_metric=episode_steps) | 2 |" in table
    assert "runs/broken has failed (exit status 2)" in table


def test_the_statistics_across_tasks_equal_scipys_and_plain_loops():
    rng = np.random.default_rng(1)
    first, second = ([rng.normal(shift + task, 1, 5 + task).round(1) for task in range(3)] for shift in (0.7, 0))

    def plain_iqm(*tasks):
        ordered = sorted(np.concatenate(tasks))
        return np.mean(ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4])

    def by_ranks(*tasks, axis=-1):
        pairs = zip(tasks[:3], tasks[3:], strict=True)
        return np.mean(
            [stats.mannwhitneyu(a, b, axis=axis, method="asymptotic")[0] / a.shape[-1] / b.shape[-1] for a, b in pairs],
            0,
        )

    for ours, theirs, methods in [
        (interquartile_mean, plain_iqm, [first]),
        (chance_of_beating, by_ranks, [first, second]),
    ]:
        samples = [task for scores in methods for task in scores]  # SciPy resamples each by itself
        expected = stats.bootstrap(samples, theirs, n_resamples=4000, method="percentile", rng=rng).confidence_interval
        value, *bounds = estimate(ours, samples)
        assert value == pytest.approx(theirs(*samples)) and bounds == pytest.approx(expected, abs=0.03)
    shares = [np.mean([sum(score > level for score in task) / len(task) for task in first]) for level in (0, 1.5)]
    assert profile(first, np.array([0, 1.5])) == pytest.approx(shares)
    assert estimate(interquartile_mean, [np.ones(1), np.zeros(3)]).low is None


def test_a_report_across_tasks_that_points_out_unlike_budgets():
    for dim, (model, offset), seed in product(
        (5, 6), {"hetnet": 0, "commnet": 2, "magic": 4, "tarmac": 6}.items(), (0, 1)
    ):
        made_up_run(name := f"{dim}{model}{seed}", dim * (offset + seed + 1), 64, dim=dim, model=model, seed=seed)
        if model == "hetnet":
            update_outcome(Path("runs", name), label="_ours", tuning={"trials": 20, "steps_each": 100, "best": []})
    made_up_run("extra", 30, dim=6, model="ic3net")
    report.main(["runs", "--out", "out", "--bounds", "1=40:5", "2=48:6"])
    table = Path("out/table.md").read_text()
    assert "differ in tuning trials: \\_ours has 20, commnet has 0" in table and table.count("differ in seeds") == 1
    assert "differ in training steps" not in table and "since they lack a task: ic3net" in table
    # Fewer steps are better, and the eight runs of a task lie evenly from 0 to 1.
    assert "| \\_ours | 0.93 [0.86, 1.00] | - | 1.00 [1.00, 1.00] |" in table and "| tarmac | 0.07 [" in table
    assert {"across_tasks_iqm", "across_tasks_profile"} < {path.stem for path in Path("out").glob("*.pdf")}
    assert len(list(Path("out").glob("*_panels.png"))) == 2


def test_an_extended_search_replaces_its_earlier_final_runs():
    for trials, lrate in {4: 0.1, 8: 0.2}.items():
        made_up_run(f"after{trials}", trials, lrate=lrate)
        tuning = {"trials": trials, "steps_each": 9, "best": ["lrate"], "search": "one"}
        update_outcome(Path("runs", f"after{trials}"), tuning=tuning)
    [run], [stale] = find_runs(["runs"])
    assert (run.folder.name, stale.name) == ("after8", "after4")


@pytest.mark.slow
def test_near_ties_stay_near_ties_across_tasks():
    for dim, (model, steps), seed in product((5, 6), {"hetnet": 10.0, "commnet": 10.1}.items(), (0, 1)):
        made_up_run(f"{dim}{model}{seed}", steps + seed / 100, dim=dim, model=model, seed=seed)
    for bounds, top in [([], "1.00"), (["--bounds", "predator_capture=4"], "0.9")]:
        report.main(["runs", *bounds])
        rows = list(csv.DictReader(Path("report/across_tasks.csv").read_text().splitlines()))
        ours, theirs = (float(row["value"]) for row in rows if row["figure"] == "IQM")
        assert 0 < ours - theirs < 0.01 and f"{ours:.2f}".startswith(top)  # random play takes about 70 steps


def test_the_papers_table():
    steps = {"hetnet": [10, 11, 12], "commnet": [11, 12, 13], "magic": [20, 21, 22]}
    for dim, model, seed in product((5, 6), steps, range(3)):
        made_up_run(name := f"{dim}{model}{seed}", steps[model][seed], dim=dim, model=model, seed=seed)
        labels = {"hetnet": r"latex:$\alpha$-Net", "commnet": r"50% \of $x_1$", "magic": "[magic]"}
        update_outcome(Path("runs", name), label=labels[model])
        with Path("runs", name, "metrics.jsonl").open("r+") as file:
            lines = [json.loads(line) | {"figures": {"heat": -steps[model][seed]}} for line in file]
            file.seek(0)
            file.writelines(json.dumps(line) + "\n" for line in lines)
    words = [
        "--columns",
        "episode_steps",
        "heat:min",
        "--tasks",
        "2=latex:$6^2$",
        "1=Small & easy",
        "--caption",
        "At 5%.",
    ]
    report.main(["runs", *words, "--label", "tab:ours", "--bounds", "predator_capture=80:5"])
    latex = Path("report/methods_by_tasks.tex").read_text()
    assert r"$\alpha$-Net & \textbf{11.00 $\pm$ 2.48} & -11.00" in latex
    assert (
        r"50\% \textbackslash{}of \$x\_1\$ & \textbf{12.00" in latex
        and r"{[}magic{]} & 21.00 $\pm$ 2.48 & \textbf{-21" in latex
    )
    assert r"\multicolumn{2}{c}{Small \& easy} & \multicolumn{2}{c}{$6^2$}" in latex
    assert r"\caption{At 5\%. Mean" in latex and r"\label{tab:ours}" in latex
    assert "**12.00 ± 2.48**" in Path("report/methods_by_tasks.md").read_text()


def test_a_sweep_crosses_its_trials_with_its_grid():
    sweep = {"grid": {"dim": [5, 6]}, "trials": [{"model": "commnet"}, {"use_binary": True, "label": "bits"}]}
    cells = [(cell.varied, cell.title) for cell in read_sweep(sweep | {"cross": True})[0]]
    assert cells == [
        ({"dim": dim} | row, title)
        for dim in (5, 6)
        for row, title in [({"model": "commnet"}, None), ({"use_binary": True}, "bits")]
    ]
    with pytest.raises(hetnet.BadInputError, match="dim is in both"):
        read_sweep(sweep | {"cross": True, "trials": [{"dim": 7}]})


@pytest.mark.slow
def test_unlike_methods_on_two_tasks_do_not_share_a_row():
    made_up_run("real", 10, dim=5)
    made_up_run("bits", 12, dim=6, use_binary=True)
    report.main(["runs", "--bounds", "predator_capture=80:5", "--caption", "β ≤ 1"])
    assert Path("report/methods_by_tasks.md").read_text().count("| hetnet") == 2
    assert r"$\beta$ $\leq$ 1" in Path("report/methods_by_tasks.tex").read_text()
