"""The docs' own code and commands, run as a reader would."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from hetnet.__main__ import dispatch
from hetnet.runs.folder import read_metrics
from processes import ROOT, run


def follow(page):
    """Save each Python block under the name that the page gives it, and run the page's hetnet commands."""
    text = (ROOT / "docs" / page).read_text()
    blocks = dict(re.findall(r"as `(\w+\.py)`[^`]*```python\n(.*?)```", text, re.DOTALL))
    for name, code in blocks.items():
        Path(name).write_text(code)
    for command in re.findall(r"^python -m hetnet\.(.*)$", text, re.MULTILINE):
        assert dispatch(shlex.split(command)) == 0
    return blocks


def test_own_method(capsys):
    assert len(follow("own_method.md")["loudest.py"].splitlines()) < 40
    assert read_metrics(Path("runs/loudest"))[-1]["bits_per_agent_step"] == 8 * 32
    assert 0 < float(re.search(r"link_share +(\S+)", capsys.readouterr().out)[1]) < 1


def test_own_environment():
    assert len(follow("own_environment.md")["doors.py"].splitlines()) <= 30
    [batched] = Path("runs").iterdir()
    assert read_metrics(batched)[-1]["eval"]["success_rate"] > 0.9
    result = run("play.py")
    assert result.stdout.endswith("100 of 100\n"), result.stderr


def test_own_model_under_every_strategy():
    follow("strategies.md")
    result = run("regression.py")
    assert result.stdout.count("loss 0.0000") == 4, result.stderr


def test_the_settings_page_is_up_to_date():
    assert runpy.run_path(ROOT / "docs/make_settings.py")["page"]() == (ROOT / "docs/settings.md").read_text()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
