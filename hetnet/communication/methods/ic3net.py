"""IC3Net (Singh et al., 2019): CommNet with a gate g, a yes-or-no action that applies on the next step.

c_j = (sum over the senders k that j hears of g_k h_k) / n_j
g'_j ~ Bernoulli(sigmoid(w . h'_j + b))

With `--gate_blocks_hearing`, c_j is also multiplied by g_j, and g starts at 0.
"""

from typing import NamedTuple

from torch import Tensor

from hetnet.communication.messages import Absorbed, Inbox, Message
from hetnet.communication.methods.commnet import CommNet
from hetnet.communication.methods.method import Context
from hetnet.ops import Linear
from hetnet.settings.groups import ActorSettings
from hetnet_envs.team import Team


class Gated(NamedTuple):
    state: Tensor  # the cell's
    switched: Tensor  # [batch, agents, 1]: 1 if the gate differs from its start, since an episode starts from zeros


class IC3Net(CommNet):
    def __init__(self, team: Team, settings: ActorSettings) -> None:
        super().__init__(team, settings)
        self.gate = None if settings.comm_action_one else Linear(self.hid_size, 1, exact=True)
        self.blocks_hearing = settings.gate_blocks_hearing and self.gate is not None

    def initial_memory(self, zeros: Tensor) -> Gated:
        return Gated(zeros, zeros[..., :1])

    def emit(self, memory: Gated, context: Context) -> Message:  # type: ignore[override]
        message = super().emit(memory.state, context)
        return message if self.gate is None else message._replace(send=self._is_open(memory).squeeze(-1))

    def absorb(self, memory: Gated, inbox: Inbox, context: Context) -> Absorbed:  # type: ignore[override]
        heard = inbox.mask & self._is_open(memory) if self.blocks_hearing else inbox.mask
        absorbed, switched = self.listen(memory.state, inbox, heard, context), memory.switched
        if self.gate is not None and context.round == self.rounds - 1:
            talks = context.noise.choose(self.gate(absorbed.features[..., : self.hid_size]), delayed=True)
            switched = (talks if self.blocks_hearing else ~talks).to(switched)
        return absorbed._replace(features=Gated(absorbed.features, switched))

    def _is_open(self, memory: Gated) -> Tensor:
        return memory.switched == (1.0 if self.blocks_hearing else 0.0)

    def read_out(self, memory: Gated) -> Tensor:
        return super().read_out(memory.state)
