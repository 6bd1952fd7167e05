"""A callback sees the master's trainer alone. What it changes there either reaches every worker, or is refused."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hetnet.compiler.python_state import PythonState, has_hooks
from hetnet.distributed.strategies.strategy import Strategy
from hetnet.runs.recording import python_state, task_rules
from hetnet.system.errors import BadInputError


@contextmanager
def sharing_changes(
    callback: str, strategy: Strategy, lrate: float, set_scalars: Callable[..., None]
) -> Iterator[None]:
    """Around a callback: pass on a new learning rate, frozen weights and gradient hooks. Refuse other changes."""
    job, trainer = strategy.job, strategy.trainer
    alone = job.machines.count == 1 and not job.has_subprocesses
    steps_alone = job.machines.count == 1 and (alone or not strategy.workers_step)

    def state() -> PythonState:
        groups = [{**group, "params": None, "lr": None} for group in trainer.optimizer.param_groups]
        optimizer = None if steps_alone else groups
        return python_state(trainer.algorithm, contents=True, env=task_rules(trainer.collector), optimizer=optimizer)

    for group in trainer.optimizer.param_groups:
        group["lr"] = lrate
    unhooked = [param for param in trainer.params if not has_hooks(param)]
    trainable, before = tuple(param.requires_grad for param in trainer.params), state()
    yield
    if (rate := trainer.optimizer.param_groups[0]["lr"]) != lrate:
        set_scalars(lrate=rate)
    if (flags := tuple(param.requires_grad for param in trainer.params)) != trainable:
        job.steering = job.steering._replace(trainable=flags)
    for param in unhooked:
        if param._backward_hooks and steps_alone:  # left in place, they would see the master's share alone
            job.master.gradient_hooks.append((param, param._backward_hooks))
            param._backward_hooks = None
    for path in state().changed_since(before):
        if not alone or path.endswith(".settings"):
            raise BadInputError(
                f"the callback {callback} changed {path} in the master, which training would not follow; call "
                'run.set(name=value) and read self.scalars["name"], or for the environment call run.set_options'
            )
        job.moments = trainer.moments()  # it may have been a normalizer's
