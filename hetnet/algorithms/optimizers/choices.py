"""The choices of `--optimizer`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor, optim

from hetnet.algorithms.optimizers.adam import Adam
from hetnet.algorithms.optimizers.soap import Soap


class Choice(NamedTuple):
    make: Callable[[list[Tensor], float], optim.Optimizer]
    state_size: int  # about how many numbers it keeps for each parameter


OPTIMIZERS = {
    "adam": Choice(Adam, 2),
    "soap": Choice(Soap, 4),
    "rmsprop": Choice(partial(optim.RMSprop, alpha=0.97, eps=1e-6, foreach=True), 2),  # the reference programs' values
    "sgd": Choice(optim.SGD, 0),
}
