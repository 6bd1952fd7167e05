"""Run a grid of settings and seeds, tuned if asked. The same command again carries on where it was interrupted."""

from collections.abc import Sequence

import hetnet
from hetnet.experiments.grid import SWEEP_PRESETS
from hetnet.settings.flags import Parser
from hetnet.settings.yaml_files import parse_number
from hetnet.system.commands import run_command


def main(words: Sequence[str]) -> int:
    parser = Parser("sweep", __doc__)
    presets = ", ".join(sorted(path.stem for path in SWEEP_PRESETS.glob("*.yaml")))
    parser.add_argument("sweep", help=f"a YAML file with base, grid, trials, seeds and search, or a preset: {presets}")
    parser.add_argument("--run_dir", metavar="DIR", help="the folder for the trials and results.csv")
    parser.add_argument("--dry_run", action="store_true", help="check and list the trials, and run none")
    parser.add_argument("--per_gpu", type=parse_number, default=2, metavar="N", help="trials at once on each GPU [2]")
    parser.add_argument("--shard", metavar="I/N", help="run every N-th trial, as job I of an array on a shared folder")
    given = vars(parser.read(words))
    rows = hetnet.run_sweep(**given)
    return int(not given["dry_run"] and any(row["status"] == "failed" for row in rows))


if __name__ == "__main__":
    run_command(main)
