"""The cases of `rate.py` here and in another checkout, in turns on one core. Words pick cases by their names.

git worktree add /tmp/other COMMIT && (cd /tmp/other && python setup.py build_ext --inplace)
python benchmarks/beside.py /tmp/other
"""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from measuring import alternate
from rate import CASES

SERVE = """
import json, sys
from measuring import speed_of, training
with training(**json.loads(sys.argv[1])) as trainer:
    while sys.stdin.readline():
        print(speed_of(trainer, 1.5), flush=True)
"""


def serving(checkout: Path, case: dict[str, object]) -> subprocess.Popen[str]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [checkout, checkout / "envs"]))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", SERVE, json.dumps(case)], cwd=sys.path[0], env=environment, **pipes)


def speed(server: subprocess.Popen[str]) -> float:
    print(file=server.stdin, flush=True)
    return float(server.stdout.readline())


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    other, *words = sys.argv[1:]
    for name, case in CASES.items():
        if all(word in name for word in words):
            without_task = CASES[name.removesuffix(", on Task")]  # which the other checkout may lack
            with (
                serving(Path(other).resolve(), without_task) as theirs,
                serving(Path(sys.path[0]).parent, case) as ours,
            ):
                before, now = alternate({"theirs": partial(speed, theirs), "ours": partial(speed, ours)}, 7).values()
            print(f"{name}: {before:,.0f} steps/s there, {now:,.0f} here, {now / before:.2f} times", flush=True)
