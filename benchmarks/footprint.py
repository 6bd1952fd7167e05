"""Watch a whole run from outside: time to the first update, summed PSS, and any growth of memory or open files.

python benchmarks/footprint.py --nprocesses 8
python benchmarks/footprint.py --num_envs 16 --total_steps 313000    # ten times the default number of updates
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from hetnet.storage.folder import read_metrics

MB = 2**20


def first_update_seconds(flags: list[str], folder: Path) -> float:
    """An upper bound: the end of the whole first batch."""
    launched = time.time()
    once = ["--total_steps", "1", "--eval_every", "0", "--run_dir", str(folder)]
    subprocess.run([sys.executable, "-m", "hetnet.train", *flags, *once], check=True, stdout=subprocess.DEVNULL)
    return read_metrics(folder)[0]["time"] - launched


def watch(flags: list[str], folder: Path) -> None:
    command = [sys.executable, "-m", "hetnet.train", *flags, "--run_dir", str(folder)]
    began, samples = time.monotonic(), []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
                samples.append({member.pid: (member.memory_full_info(), member.num_fds()) for member in family})
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.wait(3)
    updates = read_metrics(folder)[-1]["updates"]
    print(f"status {run.returncode} after {time.monotonic() - began:.0f} s and {updates} updates")
    print(
        f"highest summed PSS: {max(sum(memory.pss for memory, _ in sample.values()) for sample in samples) / MB:.0f} MB"
    )
    quarter = len(samples) // 4
    for pid in samples[2 * quarter]:
        early, late = (
            [sample[pid] for sample in part if pid in sample]
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        sizes = [statistics.median(memory.rss for memory, _ in part) / MB for part in (early, late)]
        files = [statistics.median(count for _, count in part) for part in (early, late)]
        print(f"second and last quarter: {sizes[0]:.1f} and {sizes[1]:.1f} MB, {files[0]:.0f} and {files[1]:.0f} files")
    subprocess.run([sys.executable, "-m", "hetnet.evaluate", str(folder), "--episodes", "2000", "--json"], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(f"first batch done {first_update_seconds(sys.argv[1:], Path(scratch, 'first')):.1f} s after launch")
        watch(sys.argv[1:], Path(scratch, "whole"))
