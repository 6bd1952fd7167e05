"""What the terminal shows during a run: a bar in a terminal, and one plain line an epoch anywhere else."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from hetnet.evaluation.intervals import describe_infos
from hetnet.evaluation.verdicts import describe_constraints, describe_difference

SIGNS = {
    "reward_per_step": "reward/step {:.3g}",
    "explained_variance": "explained variance {:.2f}",
    "approx_kl": "KL {:.3f}",
    "clipped_share": "clipped {:.0%}",
    "saturated_share": "saturated {:.0%}",
}


def describe(results: Mapping[str, Any]) -> str:
    """The episode length, success rate and return of an epoch or an evaluation."""
    if results["episode_steps"] is None:
        return "no episodes to report yet"
    sides = {side: metrics["agent_return"] for side, metrics in results.get("sides", {}).items()}
    by_side = f" ({', '.join(f'{side} {_number(value)}' for side, value in sides.items())})" if sides else ""
    return f"{results['episode_steps']:.2f} steps, {describe_outcome(results)}{by_side}"


def describe_verdicts(summary: Mapping[str, Any]) -> Iterator[str]:
    """An evaluation's lines on its constraints and its baseline."""
    yield from (f"Constraint: {verdict}" for verdict in describe_constraints(summary))
    if baseline := summary.get("baseline"):
        details = filter(None, (describe(baseline), describe_infos(baseline), *describe_constraints(baseline)))
        yield f"Baseline, on the same episodes: {'; '.join(details)}"
        yield f"Team less baseline: {describe_difference(summary)}"


def describe_outcome(metrics: Mapping[str, Any]) -> str:
    success = "" if metrics["success_rate"] is None else f"success {metrics['success_rate']:.1%}, "
    return f"{success}return {_number(metrics['agent_return'])}"


def describe_learning(line: Mapping[str, Any]) -> str:
    """What is known of an epoch even before any episode has ended."""
    return ", ".join(form.format(line[name]) for name, form in SIGNS.items() if line.get(name) is not None)


def _number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.2f}"


class _Bar(Progress):
    second_line = ""

    def get_renderables(self) -> Iterator[RenderableType]:
        yield from super().get_renderables()
        yield Text(self.second_line)


class Display:
    def __init__(self, total_steps: int, steps_done: int) -> None:
        self._total_steps = total_steps
        self._bar = _Bar(
            BarColumn(bar_width=14),
            TaskProgressColumn(),
            TimeRemainingColumn(compact=True),
            TextColumn("left {task.description}", markup=False),
            console=Console(),
            disable=not (sys.stdout and sys.stdout.isatty()),
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("", total=total_steps, completed=steps_done)

    def __enter__(self) -> None:
        self._bar.start()

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show_steps(self, steps: int) -> None:
        self._bar.update(self._task, completed=steps)

    def show_epoch(self, line: Mapping[str, Any]) -> None:
        summary = f"{line['steps_per_s']:,.0f} steps/s | {describe(line)}"
        self._bar.second_line = learning = describe_learning(line)
        self._bar.update(self._task, completed=line["env_steps"], description=f"| {summary}")
        if self._bar.disable:
            place = f"epoch {line['epoch']} | {line['env_steps']:,} of {self._total_steps:,} steps"
            print(f"{place} | {line['elapsed_s']:.0f} s | {summary} | {learning}", flush=True)
