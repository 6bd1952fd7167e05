"""A lone worker's updates, back to back: each one's program and then Adam's kernel, with no bookkeeping between.

These are the programs and kernels that `distributed/strategies/sync.py` runs otherwise, and they give the same bits.
On a small network, that way spends as long in Python as in the updates.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from hetnet.algorithms.optimizers.adam import Adam, addresses, is_plain_adam
from hetnet.algorithms.updates import Totals
from hetnet.compiler.program import Program
from hetnet.distributed.flat import FlatParameters
from hetnet.ops import library


def can_chain(optimizer: Any, flat: FlatParameters, updates: Sequence[Totals]) -> bool:
    """Whether it is plain Adam, with no hooks, which has stepped these parameters before."""
    if type(optimizer) is not Adam or len(optimizer.param_groups) != 1 or "step" in vars(optimizer):
        return False
    own_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    if own_hooks or _global_optimizer_pre_hooks or _global_optimizer_post_hooks:
        return False
    [group], touched = optimizer.param_groups, {totals.touched for totals in updates}
    if list(map(id, group["params"])) != list(map(id, flat.params)) or not all(totals.steps for totals in updates):
        return False
    stepped = [param for param, *flags in zip(flat.params, *touched, strict=True) if any(flags)]
    return is_plain_adam(group, stepped) and all(map(optimizer.state.get, stepped))


@torch.no_grad()
def run_chained(
    programs: Sequence[Program], updates: Sequence[Totals], optimizer: Any, flat: FlatParameters, max_norm: float
) -> list[float]:
    """Returns the norm of each gradient. Where that is not finite, the step was skipped."""
    [group], kernels, norms = optimizer.param_groups, programs[0].library, library.Table(np.zeros(len(updates)))
    tables, steps = {}, []
    for index, totals in enumerate(updates):
        if totals.touched not in tables:
            stepped = (part for *part, flag in zip(flat.params, flat.gradients, totals.touched, strict=True) if flag)
            rows = [addresses(param, gradient, optimizer.state[param]) for param, gradient in stepped]
            tables[totals.touched] = len(rows), library.table_of(rows)
        losses = len(totals.sums), totals.sums
        clipping = flat.size, totals.steps, max_norm, flat.row, norms.data_ptr() + index * norms.array.itemsize
        stepping = *tables[totals.touched], group["lr"], *group["betas"], group["eps"]
        steps.append(kernels.instruction("clipped_adam", [*losses, *clipping, *stepping]) + library.END)
    for program, step in zip(programs, steps, strict=True):
        program.run()
        kernels.run(step)
    torch.autograd.graph.increment_version(flat.params)
    return list(norms.array.tolist())
