"""The reference programs' command lines unchanged, for fewer steps: `reference_lines.py [STEPS [NUMBER ...]]`."""

import contextlib
import io
import sys
import tempfile

import hetnet
from hetnet.settings.flags import training_parser

HETGAT = "--nprocesses 4 --hid_size 128 --detach_gap 5 --lrate 0.0001 --dim 5 --hetgat --hetgat_a2c"
PREDATOR_CAPTURE = f"--env_name predator_capture {HETGAT} --num_epochs 2000 --batch_size 500 --max_steps 80 --seed 5"
IC3NET = "--nprocesses 16 --num_epochs 2000 --hid_size 128 --detach_gap 10 --lrate 0.001 --max_steps 20 --vision 0"
LINES = [
    f"{PREDATOR_CAPTURE} --nfriendly_P 3 --nfriendly_A 0",
    f"{PREDATOR_CAPTURE} --nfriendly_P 2 --nfriendly_A 1",
    f"--env_name fire_commander --nfriendly_P 2 --nfriendly_A 1 {HETGAT} --num_epochs 1400 --max_steps 300 --vision 1 "
    "--nfires 1 --reward_type 3",
    f"--env_name predator_prey --nagents 3 {IC3NET} --dim 5 --ic3net --recurrent",
    f"--env_name traffic_junction --nagents 5 {IC3NET} --dim 6 --ic3net --recurrent --add_rate_min 0.1 "
    "--add_rate_max 0.3 --curr_start 250 --curr_end 1250 --difficulty easy",
]


def summary(lines: list[dict]) -> str:
    episodes = sum(line["episodes"] for line in lines)
    steps, success = (
        sum(line["episodes"] * line[name] for line in lines if line["episodes"]) / episodes
        for name in ("episode_steps", "success_rate")
    )
    return f"{steps:.1f} steps and {success:.1%} success over {episodes:,} episodes"


if __name__ == "__main__":
    total_steps = int(float(sys.argv[1])) if sys.argv[1:] else 2_000_000
    for number in map(int, sys.argv[2:] or range(len(LINES))):
        config = hetnet.Config(**vars(training_parser("").read(LINES[number].split())))
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            metrics = hetnet.fit(config, total_steps=total_steps, eval_every=0, run_dir=folder).metrics
        span = 80_000 // (config.epoch_size * config.batch_steps)  # epochs
        print(f"{LINES[number]}\n  first 80,000 steps: {summary(metrics[:span])}")
        print(f"  last 80,000: {summary(metrics[-span:])}; {metrics[-1]['elapsed_s']:.0f} s", flush=True)
