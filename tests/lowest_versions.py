"""`make lowest` runs this in a Python with the lowest versions that pyproject.toml allows.

With `--pins` it prints those versions for pip. With none, it goes from training to a report.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
from importlib.metadata import version
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
REQUIRED = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["export"]]
BOUNDS = dict(requirement.split(">=") for requirement in REQUIRED)
COMMANDS = {
    "train --total_steps 1.5e5 --num_envs 128 --comm_passes 1 --nprocesses 2 --eval_episodes 50 --run_dir runs/a": (
        r"Result over 50 fresh episodes: \d\.\d\d steps"
    ),
    "evaluate runs/a --episodes 100 --video a.gif --dump a.npz": r"episode_steps +\d\.",
    "export runs/a --out team --episodes 50": r"exported agents over 50 fresh episodes: \d\.\d\d steps",
    "train --env_name CartPole-v1 --total_steps 2000 --eval_episodes 4 --nprocesses 1 --run_dir runs/b": "over 4 fresh",
    "report runs": "Tables and figures",
}


def main():
    for name, bound in BOUNDS.items():
        assert name == "torch" or re.fullmatch(rf"{re.escape(bound)}(\.0)*", version(name)), (name, version(name))
    with tempfile.TemporaryDirectory() as folder:
        for command, expected in COMMANDS.items():
            words = [sys.executable, "-m", "hetnet", *command.split()]
            result = subprocess.run(words, cwd=folder, capture_output=True, text=True)
            assert result.returncode == 0 and re.search(expected, result.stdout), result.stdout + result.stderr
            assert not result.stderr, result.stderr
    print(f"Training, evaluation, export and reports work on the lowest versions, with torch {version('torch')}")


if __name__ == "__main__":
    print(*(f"{name}=={pin}" for name, pin in BOUNDS.items() if name != "torch")) if "--pins" in sys.argv else main()
