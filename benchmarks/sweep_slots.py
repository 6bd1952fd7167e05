"""How busy a sweep of 12 one-process trials of 30 seconds keeps the slots. Give a folder to keep its runs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hetnet.experiments.outcomes import read_outcome
from hetnet.storage.folder import read_metrics
from hetnet.system.resources import usable_cpus

SWEEP = """
base: {config: pcp_base, max_minutes: 0.5, epoch_size: 2, eval_every: 0}
grid: {model: [hetnet, commnet, independent]}
seeds: [0, 1, 2, 3]
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        scratch = sys.argv[1] if sys.argv[1:] else temporary
        Path(scratch, "sweep.yaml").write_text(SWEEP)
        began = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "hetnet.sweep", "sweep.yaml", "--run_dir", "out"], cwd=scratch, check=True
        )
        offered = (time.monotonic() - began) * min(12, usable_cpus())
        trials = [path.parent for path in Path(scratch).glob("out/*/result.json")]
        occupied = sum(read_outcome(trial)["seconds"] for trial in trials)
        trained = sum(read_metrics(trial)[-1]["elapsed_s"] for trial in trials)
    print(f"of {offered:.0f} slot-seconds, {occupied / offered:.1%} held a trial and {trained / offered:.1%} trained")
