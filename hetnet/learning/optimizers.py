"""The choices of `--optimizer`."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, optim

from hetnet.learning.soap import Soap

OPTIMIZERS: dict[str, Callable[[list[Tensor], float], optim.Optimizer]] = {
    "adam": partial(optim.Adam, fused=True),
    "soap": Soap,
    "rmsprop": partial(optim.RMSprop, alpha=0.97, eps=1e-6, foreach=True),  # the reference programs' values
    "sgd": optim.SGD,
}
