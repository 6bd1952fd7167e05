"""The blocks that have a compiled kernel. Each stands beside its twin: the same thing in plain torch.

The twin is the one to read. It is also what runs on a GPU, in float64, and where no kernels were built.
"""

from hetnet.policies.kernels.attention import attend, masked_softmax, mix, pair_dots
from hetnet.policies.kernels.dense import Activation, Linear, dense
from hetnet.policies.kernels.distributions import draw, score_categorical, score_gaussian
from hetnet.policies.kernels.recurrent import gru, lstm

__all__ = [
    "Activation",
    "Linear",
    "attend",
    "dense",
    "draw",
    "gru",
    "lstm",
    "masked_softmax",
    "mix",
    "pair_dots",
    "score_categorical",
    "score_gaussian",
]
