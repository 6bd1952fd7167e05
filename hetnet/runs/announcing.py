"""What a run prints at its start and its end. The commands that it prints can be pasted into a shell."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hetnet.distributed.strategies.strategy import Strategy
from hetnet.evaluation.intervals import describe_infos, describe_intervals
from hetnet.layers.precision import has_fast_bfloat16
from hetnet.ops.library import builds
from hetnet.runs.terminal import describe, describe_outcome, describe_verdicts
from hetnet.runs.trainer import Trainer
from hetnet.settings.config import Config
from hetnet.settings.plugins import users_own
from hetnet.settings.scenario import in_whole_numbers, is_script
from hetnet.storage.folder import Line, latest_with_episodes
from hetnet.system.commands import path_word, program_word
from hetnet_envs.registry import names_code


class Announcer:
    def __init__(self, config: Config, run_dir: Path) -> None:
        """Make it before any environment, which may change the current folder."""
        self.config, self.run_dir, self._folder = config, run_dir, path_word(run_dir)
        runs_code = names_code(config.env_name) or users_own(config) or any(map(is_script, _scripts(config)))
        self._trust = " --trust_code" if runs_code else ""

    def start(self, strategy: Strategy, random_play: Mapping[str, float]) -> None:
        config = self.config
        verb = f"Resuming at step {strategy.steps:,}:" if strategy.steps else "Training"
        print(f"{verb} {config.model} with {config.algo} on {config.env_name} in {self.run_dir}")
        print(f"Classes: {strategy.trainer.env.team}. Workers: {config.nprocesses} on {config.device}")
        for side, members in strategy.trainer.env.team.sides.items():
            player = f" ({config.opponents[side]})" if side in config.opponents else ""
            print(f"Side {side}: {strategy.trainer.env.team.only(members)}{player}")
        if whole := [name for name, course in config.curriculum.items() if in_whole_numbers(course)]:
            print(f"Curriculum: {', '.join(whole)} in whole numbers; for fractions, write the stops as in 2.0:6.0")
        print(_describe_learner(config))
        if random_play:
            per_episode = f"return {random_play['agent_return']:.2f}, " if "agent_return" in random_play else ""
            print(f"Random play: {per_episode}reward/step {random_play['reward_per_step']:.3g}")
        print(_describe_compute(strategy.trainer), flush=True)

    def end(self, metrics: list[Line], finished: bool, steps: int = 0, diagnoses: Sequence[str] = ()) -> None:
        if metrics:
            result = metrics[-1].get("eval") or latest_with_episodes(metrics)
            source = f"{result['episodes']} {'fresh' if 'eval' in metrics[-1] else 'training'} episodes"
            if (then := (metrics[-1] if "eval" in metrics[-1] else result)["env_steps"]) < steps:
                source += f" at step {then:,}, before the saved policy's {steps:,}"
            print(f"Result over {source}: {describe(result)}")
            for detail in filter(None, _details(result)):
                print(f"  {detail}")
        for diagnosis in diagnoses:
            print(f"Diagnosis: {diagnosis}")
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
        return any("__main__:" in name or "<" in name for name in (*names, *_scripts(self.config)))


def _scripts(config: Config) -> list[str]:
    return [*config.opponents.values(), *config.partners, *filter(None, (config.action_filter, config.baseline))]


def _details(result: Line) -> Iterator[str]:
    """The lines under the result, some of them empty."""
    yield describe_intervals(result)
    if "sides" not in result and result.get("team_return") not in (None, result.get("agent_return")):
        yield f"That return is an agent's. The team's is {result['team_return']:.3f}"
    for side, metrics in result.get("sides", {}).items():
        if metrics["agent_return"] is not None:
            intervals = describe_intervals(result, side)
            yield f"{side}: {describe_outcome(metrics)}" + (f" ({intervals})" if intervals else "")
    yield describe_infos(result)
    yield from describe_verdicts(result)


def _describe_learner(config: Config) -> str:
    """The main settings whose defaults depend on the run. `config.yaml` has them all."""
    names = [
        "num_envs",
        "rollout_steps",
        "optimizer",
        "lrate",
        "max_kl",
        "gamma",
        "finite_horizon",
        "novelty",
        "warmup",
    ]
    values = [f"{name} {str(value).lower()}" for name in names if (value := getattr(config, name))]
    return f"Learner: {', '.join(values)}"


def _describe_compute(trainer: Trainer) -> str:
    kernels, precision = trainer.compute["kernels"], trainer.precision
    if precision == "bf16" and not has_fast_bfloat16(trainer.device):
        precision += ", which is emulated here and slower than fp32"
    if trainer.device.type == "cpu" and not builds():
        kernels = "none were built, so this is slower plain torch (install again with a C++ compiler)"
    return f"Kernels: {kernels}. Precision: {precision}"
