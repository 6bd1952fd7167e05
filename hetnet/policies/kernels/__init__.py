"""The fast paths. Each gives the values and gradients of the plain equations in its docstring, only sooner."""

from hetnet.policies.kernels.attention import attend
from hetnet.policies.kernels.dense import linear_tanh, log_softmax, narrow_linear, softmax
from hetnet.policies.kernels.recurrent import gru

__all__ = ["attend", "gru", "linear_tanh", "log_softmax", "narrow_linear", "softmax"]
