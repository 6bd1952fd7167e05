"""Operations that have a compiled kernel, each beside its reference implementation in plain torch.

The reference is the one to read. It also runs on a GPU, in float64, and where no kernels were built.
"""

from hetnet.ops.attention import attend, masked_softmax, mix, pair_dots
from hetnet.ops.dense import Activation, Linear, dense
from hetnet.ops.distributions import draw, score_categorical, score_gaussian
from hetnet.ops.library import OFF, loaded, serves, using
from hetnet.ops.recurrent import gru, lstm
from hetnet.ops.sets import add_context, pool
