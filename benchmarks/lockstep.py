"""Two processes against one and against two separate runs; and what supervision costs."""

import statistics
import subprocess
import sys
import time
from functools import partial

from measuring import A2C, alternate, training, training_speed

# Each waits for its line, so that both are timed over the same seconds.
SEPARATE = """
import sys
from measuring import A2C, per_second, training
with training(**A2C) as trainer:
    for _ in range(2):
        trainer.train_batch(0)
    print(flush=True)
    while sys.stdin.readline():
        print(per_second(lambda: trainer.train_batch(0)[0]["num_steps"], 3), flush=True)
"""


def nothing(worker: object) -> None:
    pass


def together(runs: list[subprocess.Popen[str]]) -> float:
    for run in runs:
        print(file=run.stdin, flush=True)
    return sum(float(run.stdout.readline()) for run in runs)


def supervision_share() -> float:
    """An upper bound: a batch's commands with nothing in them (pipes, timeouts, memory peaks), over a real batch."""
    with training(nprocesses=2) as trainer:

        def seconds(work: partial, repeats: int) -> float:
            times = []
            for _ in range(repeats):
                began = time.perf_counter()
                work()
                times.append(time.perf_counter() - began)
            return statistics.median(times)

        empty = seconds(partial(trainer.job.pool.ask_all, sys.modules["lockstep"].nothing), 200)
        return (1 + trainer.trainer.updates_per_batch) * empty / seconds(partial(trainer.train_batch, 0), 20)


if __name__ == "__main__":
    import lockstep  # noqa: F401  # so that workers can import `nothing`

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": sys.path[0]}
    with subprocess.Popen([sys.executable, "-c", SEPARATE], **pipes) as first:  # noqa: SIM117
        with subprocess.Popen([sys.executable, "-c", SEPARATE], **pipes) as second:
            first.stdout.readline(), second.stdout.readline()
            measures = {
                "one process, 512 environments": partial(training_speed, **A2C),
                "two processes, 512 environments each": partial(training_speed, **A2C, nprocesses=2, num_envs=1024),
                "two processes, 512 environments in all": partial(training_speed, **A2C, nprocesses=2),
                "two separate runs": partial(together, [first, second]),
            }
            speeds = alternate(measures)
    one, two, _, separate = speeds.values()
    for name, speed in speeds.items():
        print(f"{name}: {speed:,.0f} steps/s, {speed / one:.2f} times one")
    print(f"lockstep makes {two / separate:.0%} of two separate runs")
    print(f"supervision takes at most {supervision_share():.1%} of a batch")
