"""The optimizers, and their base, which leaves torch's compiler unloaded."""

from inspect import unwrap

from torch.optim import Optimizer


class Uncompiled(Optimizer):
    """Torch hides these methods from its compiler, and for that imports it, which takes each process seconds."""

    threads = 1  # that may share a step
    add_param_group = unwrap(Optimizer.add_param_group)
    state_dict = unwrap(Optimizer.state_dict)
    load_state_dict = unwrap(Optimizer.load_state_dict)
