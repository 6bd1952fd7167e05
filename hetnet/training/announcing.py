"""What a run prints at its start and its end. Each command can be pasted."""

from pathlib import Path

from hetnet.learning.trainer import Trainer
from hetnet.native.library import builds
from hetnet.parallel.strategies.strategy import Strategy
from hetnet.policies.precision import has_fast_bfloat16
from hetnet.runs.folder import Line, latest_with_episodes
from hetnet.runs.progress import describe
from hetnet.settings.config import Config
from hetnet.settings.plugins import users_own
from hetnet.system.commands import path_word, program_word
from hetnet_envs.registry import names_code


class Announcer:
    def __init__(self, config: Config, run_dir: Path) -> None:
        """Made before an environment has had the chance to change the current folder."""
        self.config, self.run_dir, self._folder = config, run_dir, path_word(run_dir)
        self._trust = " --trust_code" if names_code(config.env_name) or users_own(config) else ""

    def start(self, strategy: Strategy) -> None:
        config = self.config
        verb = f"Resuming at step {strategy.steps:,}:" if strategy.steps else "Training"
        print(f"{verb} {config.model} on {config.env_name} in {self.run_dir}")
        print(f"Classes: {strategy.trainer.env.team}. Workers: {config.nprocesses} on {config.device}")
        print(_arithmetic(strategy.trainer), flush=True)

    def end(self, metrics: list[Line], finished: bool) -> None:
        if metrics:
            last = metrics[-1]
            source = f"{last['eval']['episodes']} fresh episodes" if "eval" in last else "the last epoch"
            print(f"Result over {source}: {describe(last.get('eval') or latest_with_episodes(metrics))}")
        evaluate = f"{program_word('python')} -m hetnet.evaluate {self._folder}{self._trust}"
        if self._made_in_script():
            evaluate = (
                f"hetnet.evaluate_policy(hetnet.load_policy({str(self.run_dir)!r}, ...), env=...), in your script"
            )
        print(f"View:     {program_word('tensorboard')} --logdir {self._folder}\nEvaluate: {evaluate}", flush=True)
        if not finished:
            self.resume("Stopped and saved. ")

    def resume(self, lead: str = "") -> None:
        command = f"{program_word('python')} -m hetnet.train --resume {self._folder}{self._trust}"
        if self._made_in_script():
            command = f"hetnet.fit(config.replace(resume={str(self.run_dir)!r}), ...), with the same env and classes"
        print(f"{lead}Resume with: {command}", flush=True)

    def _made_in_script(self) -> bool:
        names = [self.config.env_name, *(str(getattr(self.config, setting)) for setting in users_own(self.config))]
        return any("__main__:" in name or "<" in name for name in names)


def _arithmetic(trainer: Trainer) -> str:
    kernels, precision = trainer.compute["kernels"], trainer.precision
    if precision == "bf16" and not has_fast_bfloat16(trainer.device):
        precision += ", which is emulated here and slower than fp32"
    if trainer.device.type == "cpu" and not builds():
        kernels = "none were built, so this is slower plain torch (install again with a C++ compiler)"
    return f"Kernels: {kernels}. Precision: {precision}"
