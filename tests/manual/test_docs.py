"""The docs' own code and commands, run as a reader would."""

import ast
import csv
import re
import runpy
import shlex
import signal
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hetnet
from hetnet.__main__ import dispatch
from hetnet.storage.folder import RunFolder, read_metrics
from manual_pages import save_examples
from processes import ROOT, run


def follow(page, shortened=""):
    """Save the page's examples, and run its hetnet commands."""
    blocks = save_examples(page)
    for command in re.findall(r"^python -m hetnet\.(.*)$", (ROOT / "docs" / page).read_text(), re.MULTILINE):
        command = command.replace("train ", f"train --video_frames 0 {shortened} ")
        assert dispatch(shlex.split(command.replace("export ", "export --episodes 5 "))) == 0
    return blocks


def test_extending(capsys):
    examples = follow(
        "extending.md", "--num_envs 32 --total_steps 3200 --epoch_size 2 --eval_episodes 20 --nprocesses 1"
    )
    assert [len(code.splitlines()) < 60 for code in examples.values()] == [True] * 8
    last = read_metrics(Path("runs/whisper"))[-1]
    assert 0 < last["bits_per_agent_step"] < 2 * 4 * 32 and set(last["losses"]) == {"message_size", "reconstruction"}
    assert 0 < float(re.search(r"link_share +(\S+)", capsys.readouterr().out)[1]) < 1
    events = EventAccumulator("runs/whisper").Reload()
    assert {"loss/message_size", "loss/reconstruction"} < set(events.Tags()["scalars"])
    first, *_, latest = (event.value for event in events.Scalars("figures/temperature"))
    assert 0.5 > first > 0.1 > latest > 0
    curious, penalized = read_metrics(Path("runs/curiosity")), read_metrics(Path("runs/penalty"))
    assert curious[-1]["losses"]["prediction"] < curious[0]["losses"]["prediction"] / 2
    for line in curious:  # within an epoch, the weight falls a little further
        bonus = line["scalars"]["bonus"] * line["losses"]["prediction"]
        assert 0.7 * bonus < line["figures"]["reward_from_Curiosity"] <= bonus * 1.0001
    steps = [0, *(line["env_steps"] for line in penalized[:-1])]
    assert [line["scalars"]["beta"] for line in penalized] == pytest.approx([2 * step / 3200 for step in steps])
    assert penalized[1]["lrate"] == 3e-3 > penalized[-1]["lrate"] and penalized[-1]["losses"]["kl_penalty"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plugin", "logged"),
    [
        ({"model": "whisper:Whisper"}, "reconstruction"),
        ({"algo": "imitation:SelfImitation"}, "imitation"),
        ({"algo": "reinforce:Reinforce"}, "advantage_size"),
        ({"algo": "penalty:KLPenalty", "schedule": {"beta": "0:2"}}, "kl_penalty"),
        ({"reward_terms": "curiosity:Curiosity", "schedule": {"bonus": "1:0"}}, "prediction"),
        ({"critic": "mean_field:MeanField"}, "value_loss"),
        ({"encoder": "fourier:Fourier"}, "value_loss"),
        ({"callbacks": "good_enough:GoodEnough"}, "weight_norm"),
    ],
    ids=str,
)
def test_each_extension_learns_with_two_workers_through_a_stop_and_a_resume(plugin, logged, monkeypatch):
    append = RunFolder.append

    def interrupt(folder, line):
        append(folder, line)
        if line["epoch"] == 2:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(RunFolder, "append", interrupt)

    save_examples("extending.md")
    sizes = {"num_envs": 64, "rollout_steps": 3, "hid_size": 16, "total_steps": 12_000, "epoch_size": 2}
    config = hetnet.Config(**sizes, **plugin, env_name="toy_envs:Riddle", nprocesses=2, lrate=0.01, minibatches=1)
    with pytest.raises(hetnet.RunStopped):
        hetnet.fit(config.replace(run_dir="run"))
    with pytest.raises(hetnet.BadInputError, match=f"{next(iter(plugin.values()))}.*trust_code"):
        hetnet.fit(resume="run", env="toy_envs:Riddle")
    assert dispatch(["train", "--resume", "run", "--trust_code"]) == 0
    first, *_, last = read_metrics(Path("run"))
    assert first["success_rate"] < 0.65 and last["eval"]["success_rate"] > 0.9
    assert (last | last.get("losses", {}) | last.get("figures", {}))[logged] is not None
    assert last.get("stopped_early", False) == ("callbacks" in plugin)


@pytest.mark.slow
def test_own_environment():
    assert len(follow("own_environment.md", "--eval_episodes 50")["doors.py"].splitlines()) <= 30
    [batched] = Path("runs").iterdir()
    assert read_metrics(batched)[-1]["eval"]["success_rate"] > 0.9
    result = run("play.py")
    assert result.stdout.endswith("100 of 100\n"), result.stderr


@pytest.mark.slow
def test_robots():
    follow("robots.md", "--num_envs 8 --total_steps 64 --hid_size 8 --max_steps 4 --eval_every 0 --nprocesses 1")
    result = run("world.py")
    assert re.fullmatch(r"\d+ successes in 50 episodes of [\d.]+ steps\n", result.stdout), result.stderr
    counts = [ast.literal_eval(line.partition(" ")[2]) for line in result.stderr.splitlines()]
    assert len(counts) == 3 and all(robot["accepted"] > robot["own"] > 50 for robot in counts)
    rows = list(csv.DictReader(Path("loss/comm_drop.csv").read_text().splitlines()))
    assert [row["comm_drop"] for row in rows] == ["0", "0.2", "0.4", "0.6", "0.8"]
    expected = hetnet.evaluate_policy(hetnet.load_policy("runs/radio", comm_drop=0.8))
    assert float(rows[-1]["episode_steps"]) == pytest.approx(expected["episode_steps"])
    margin = float(rows[-1]["episode_steps_high"]) - expected["episode_steps"]
    assert margin == pytest.approx(1.962 * expected["episode_steps_sem"], rel=1e-3)
    assert Path("loss/comm_drop.png").stat().st_size > 10_000


@pytest.mark.slow
def test_own_model_under_every_strategy():
    follow("strategies.md")
    result = run("regression.py")
    assert result.stdout.count("loss 0.0000") == 4, result.stderr


def test_the_settings_page_is_up_to_date():
    assert runpy.run_path(ROOT / "docs/make_settings.py")["page"]() == (ROOT / "docs/settings.md").read_text()


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
