"""What workers gain or cost on two cores, with the same batch: in steady training, and over a whole run."""

import subprocess
import sys
import tempfile
import time
from functools import partial

from measuring import alternate, speed_of, training


def seconds_for_a_run(workers: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began, flags = (
            time.monotonic(),
            ["--config", "short_rollouts", "--nprocesses", str(workers), "--run_dir", folder],
        )
        subprocess.run([sys.executable, "-m", "hetnet.train", *flags], check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - began


if __name__ == "__main__":
    with training(config="pcp") as alone, training(config="pcp", nprocesses=2) as pair:
        one, two = alternate({"1": partial(speed_of, alone, 3), "2": partial(speed_of, pair, 3)}, 5).values()
    print(f"pcp: {one:,.0f} steps/s with one worker, {two:,.0f} with two, {two / one:.2f} times", flush=True)
    two, eight = alternate({str(count): partial(seconds_for_a_run, count) for count in (2, 8)}, 2).values()
    print(f"a whole run: {two:.1f} s with two workers, {eight:.1f} s with eight, {eight / two:.2f} times as long")
