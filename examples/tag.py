"""Chasers and a runner learn from each other by self-play, and then play an early checkpoint. It needs mpe2.

python examples/tag.py [RUN_DIR] [STEPS]
"""

import shutil
import sys

import hetnet
import hetnet.evaluate


def main(run_dir="runs/tag", total_steps=500_000, episodes=500, **settings):
    run = hetnet.fit(
        config="short_rollouts_outside",
        env_name="mpe/simple_tag-v4",
        run_dir=run_dir,
        total_steps=total_steps,
        sides={"chasers": "adversary_*", "runner": "agent_*"},
        opponents={"chasers": "self_play", "runner": "self_play"},
        keep_checkpoints=1000,
        **settings,
    )
    checkpoints = sorted((run.dir / "checkpoints").glob("step_*.pt"))
    early = shutil.copy(checkpoints[len(checkpoints) // 10], run.dir / "early.pt")
    hetnet.evaluate.main([str(run.dir), str(early), "random", "--episodes", str(episodes)])


if __name__ == "__main__":
    main(*sys.argv[1:])
