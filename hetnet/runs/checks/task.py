"""Checking that a user's `Task` keeps all that changes in its world, so that it can be recorded and resumed."""

import traceback
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from hetnet import compiler, ops
from hetnet.compiler.python_state import PythonState
from hetnet.runs.recording import task_rules
from hetnet.system.errors import BadInputError
from hetnet.system.randomness import python_generators
from hetnet_envs.interface import TeamEnv
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.tasks.task import Task


def check_task(task: TeamEnv) -> None:
    """Call it before the task's first step, which would fail less clearly."""
    if not isinstance(task, Task) or compiler.is_built_in(task):
        return
    name, generators = type(task).__name__, python_generators()
    actions = [_first_choices(task, ActionLayout(kind.action_space), len(kind.agents)) for kind in task.team.classes]
    task.reset(0)
    started = _forms(task.world, task)
    task.play(actions)  # a first step may fill a cache
    if (advanced := _forms(task.world, task)) != started:
        raise BadInputError(f"{name}.start gives a world of {started}, but advance gives one of {advanced}")
    if not task.recordable:
        return
    before = _python_state(task)
    listings = [_recorded_step(task, actions) for _ in range(2)]
    if changed := _python_state(task).changed_since(before):
        raise BadInputError(f"{name} changes {changed[0]} as it runs; keep whatever changes in the world")
    if generators != python_generators():
        raise BadInputError(f"{name} draws from random or numpy.random; use self.uniform, or torch with self.generator")
    if listings[0] != listings[1]:
        raise BadInputError(f"{name} reads a number that changes; keep it in the world, or set recordable = False")


def _first_choices(task: Task[Any], layout: ActionLayout, agents: int) -> Tensor:
    numbers = torch.zeros(len(layout.low)).clamp(torch.tensor(layout.low), torch.tensor(layout.high))
    indices = torch.zeros(len(layout.choices), dtype=torch.long)
    return (torch.cat([indices, numbers]) if layout.low else indices).to(task.device).repeat(task.num_envs, agents, 1)


def _forms(world: object, task: Task[Any]) -> str:
    parts = [part for part in tree_leaves(world) if part is not None]
    if not all(isinstance(part, Tensor) and part.shape[:1] == (task.num_envs,) for part in parts):
        raise BadInputError(f"the world of {type(task).__name__} must be a named tuple of [envs, ...] tensors")
    return ", ".join(f"{tensor.dtype} {list(tensor.shape)}" for tensor in parts)


def _python_state(task: Task[Any]) -> PythonState:
    return PythonState({f"self.{name}": value for name, value in task_rules(task).items()}, contents=True)


def _recorded_step(task: Task[Any], actions: list[Tensor]) -> list[str]:
    if not ops.serves(torch.zeros(1, device=task.device)):  # nothing is recorded on a GPU, or with no kernels
        task.step(actions)
        return []
    programs = compiler.Programs()
    try:
        programs.run(0, task.step, actions)
    except RuntimeError as error:
        if "cannot be recorded" not in str(error):
            raise
        frames = [*traceback.walk_tb(error.__traceback__)]
        frame, line = next(pair for pair in reversed(frames) if not _is_ours(pair[0].f_globals["__name__"]))
        place = f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}, line {line})"
        raise BadInputError(
            f"{type(task).__name__} depends on a tensor's values in {place}, so it cannot be recorded; use torch.where "
            "in place of an if or a mask, or set recordable = False"
        ) from None
    return programs[0].program.listing()


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in ("hetnet", "hetnet_envs", "torch")
