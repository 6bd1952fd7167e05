"""IC3Net (Singh et al., 2019): CommNet with a gate g, a yes-or-no action that applies on the next step.

c_j = (sum over the senders k that j hears of g_k h_k) / n_j
g'_j ~ Bernoulli(sigmoid(w . h'_j + b))
"""

from typing import NamedTuple

from torch import Tensor

from hetnet.policies.channel.messages import Absorbed, Inbox, Message
from hetnet.policies.kernels import Linear
from hetnet.policies.methods.commnet import CommNet
from hetnet.policies.methods.method import Context
from hetnet.settings.groups import ModelSettings
from hetnet_envs.team import Team


class Gated(NamedTuple):
    state: Tensor  # the cell's
    silent: Tensor  # [batch, agents, 1]: 1 if the gate is shut, so that a new life, which starts from zeros, talks


class IC3Net(CommNet):
    recordable = True

    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__(team, settings)
        self.gate = None if settings.comm_action_one else Linear(self.hid_size, 1, exact=True)

    def initial_memory(self, zeros: Tensor) -> Gated:
        return Gated(zeros, zeros[..., :1])

    def emit(self, memory: Gated, context: Context) -> Message:  # type: ignore[override]
        return super().emit(memory.state, context)._replace(send=memory.silent.squeeze(-1) == 0)

    def absorb(self, memory: Gated, inbox: Inbox, context: Context) -> Absorbed:  # type: ignore[override]
        absorbed, silent = super().absorb(memory.state, inbox, context), memory.silent
        if self.gate is not None and context.round == self.rounds - 1:
            talks = context.noise.choose(self.gate(absorbed.features[..., : self.hid_size]), delayed=True)
            silent = (~talks).to(silent)
        return absorbed._replace(features=Gated(absorbed.features, silent))

    def read_out(self, memory: Gated) -> Tensor:
        return super().read_out(memory.state)
