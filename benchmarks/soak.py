"""Kill or freeze workers, and kill the master, at random moments of one run; then check what is left.

python benchmarks/soak.py
"""

import argparse
import contextlib
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from hetnet.runs.folder import read_metrics

WORKER_TIMEOUT = 2


def running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def workers_of(master: int) -> list[psutil.Process]:
    """They are the children of the master's fork server."""
    return [worker for child in psutil.Process(master).children() for worker in child.children() if running(worker)]


def wait_until(condition: Callable[[], object], seconds: float, what: str, pause: float = 0.01) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"after {seconds} s: {what}")
        time.sleep(pause)


def soak(run_dir: Path, flags: Sequence[str], worker_hits: int, master_kills: int, seed: int = 0) -> dict[str, float]:
    """Raises if a resume fails, a process outlives its master by 5 seconds, or the metrics have a gap or a repeat."""
    rng, counts = (
        random.Random(seed),
        {"workers_killed": 0, "workers_frozen": 0, "masters_killed": 0, "during_saves": 0},
    )
    command = [sys.executable, "-m", "hetnet.train", "--run_dir", str(run_dir), "--resume", "auto", "--save_every", "1"]
    command += ["--worker_timeout", str(WORKER_TIMEOUT), "--max_restarts", "1000", *flags]
    slowest_exit = 0.0

    def await_progress(master: subprocess.Popen[bytes]) -> None:
        def stamp() -> float:
            return max((line["time"] for line in read_metrics(run_dir)), default=0.0)

        since = time.time()
        wait_until(lambda: stamp() > since or master.poll() is not None, 120, "the run makes no progress")
        if master.poll() is not None:
            raise RuntimeError(f"the run ended early, with status {master.returncode}")

    for launch in range(master_kills):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as master:
            try:
                await_progress(master)
                for _ in range(launch, worker_hits, master_kills):
                    time.sleep(rng.random() / 4)
                    victim, freeze = rng.choice(workers_of(master.pid)), rng.random() < 0.3
                    victim.send_signal(signal.SIGSTOP if freeze else signal.SIGKILL)
                    counts["workers_frozen" if freeze else "workers_killed"] += 1
                    wait_until(lambda frozen=victim: not running(frozen), 120, "a frozen worker was not ended")
                    await_progress(master)
                    await_progress(master)  # the first line may be older than the new worker, whose start may take long
                family = psutil.Process(master.pid).children(recursive=True)
                if launch % 2:
                    time.sleep(rng.random() / 2)
                else:
                    wait_until(lambda: any(run_dir.glob("checkpoints/.*partial")), 60, "no save began", pause=0)
            finally:
                master.kill()
        killed = time.monotonic()
        wait_until(lambda members=family: not any(map(running, members)), 5, "processes outlive their master")
        slowest_exit = max(slowest_exit, time.monotonic() - killed)
        counts["masters_killed"] += 1
        counts["during_saves"] += any(run_dir.glob("checkpoints/.*partial"))
        if leftovers := list(Path("/dev/shm").glob(f"torch_{master.pid}_*")):
            raise RuntimeError(f"shared memory is left: {leftovers}")
    return counts | {"slowest_exit_s": round(slowest_exit, 2)} | finish(run_dir, command)


def finish(run_dir: Path, command: Sequence[str]) -> dict[str, float]:
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    lines = read_metrics(run_dir)
    if [line["epoch"] for line in lines] != list(range(1, len(lines) + 1)):
        raise RuntimeError("metrics.jsonl has a gap or a repeated line")
    return {name: lines[-1].get("eval", lines[-1])[name] for name in ("episode_steps", "success_rate")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker_hits", type=int, default=50)
    parser.add_argument("--master_kills", type=int, default=20)
    given, more = parser.parse_known_args()
    default_task = ["--nprocesses", "3", "--epoch_size", "1", "--eval_every", "1000", "--eval_episodes", "2000"]
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(soak(Path(folder), default_task + more, given.worker_hits, given.master_kills)))
