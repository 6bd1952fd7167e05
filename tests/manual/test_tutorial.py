"""The tutorial's own code and commands, run in order as a reader would."""

import re
import shlex
from pathlib import Path

from hetnet.__main__ import dispatch
from manual_pages import save_examples
from processes import ROOT, run

PAGE = (ROOT / "docs/tutorial.md").read_text()
BLIND_SEARCH = 5 / 24  # the boat can visit 5 of the 24 cells


def test_the_team_learns_to_talk_and_its_exported_agents_need_their_packets(capsys, monkeypatch):
    def output_of(command, shortened):
        assert dispatch(shlex.split(f"{command} {shortened}")) == 0
        return capsys.readouterr().out

    def success_rate(evaluation):
        return float(re.search(r"success_rate +(\S+)", output_of(evaluation, "--episodes 300"))[1])

    assert len(save_examples("tutorial.md")["rescue.py"].splitlines()) <= 50
    monkeypatch.syspath_prepend(Path.cwd())  # as `python -c` does
    [check] = re.findall(r'^python -c "(.*)"$', PAGE, re.MULTILINE)
    exec(check, {})
    assert capsys.readouterr().out == "1 x lookout, 1 x boat\n"

    commands = re.findall(r"^python -m hetnet\.(.*)$", PAGE, re.MULTILINE)
    train, train_silent, evaluate, evaluate_muted, export = commands
    # One round leaves fewer networks to export, which is the slowest part.
    output_of(train, "--total_steps 30000 --comm_passes 1 --nprocesses 1 --eval_every 0")
    output_of(train_silent, "--total_steps 1000 --nprocesses 1 --eval_every 0")
    assert success_rate(evaluate) > 0.9
    assert success_rate(evaluate_muted) < BLIND_SEARCH + 0.1

    output_of(export, "--episodes 5")
    mission = run("mission.py")
    assert mission.returncode == 0, mission.stderr
    with_packets, without = (int(saved) / 200 for saved in re.findall(r"(\d+) of 200 saved", mission.stdout))
    assert with_packets > 0.9
    assert without < BLIND_SEARCH + 0.1
