"""CommNet (Sukhbaatar et al., 2016). In each round, for an agent j with n_j teammates that it might hear:

    c_j = (sum over the senders k that j hears of h_k) / n_j
    h'_j = cell(x_j + C c_j, h_j)

x_j is the encoded observation. In the first round, h is the memory of the step before.
"""

from torch import Tensor, nn

from hetnet.communication.messages import Absorbed, Inbox, Message
from hetnet.communication.methods.method import Context, Method
from hetnet.ops import Linear
from hetnet.settings.groups import ActorSettings
from hetnet_envs.team import Team


class CommNet(Method):
    shared_calls = feeds_memory = adds_age = adds_offset = True

    def __init__(self, team: Team, settings: ActorSettings) -> None:
        super().__init__(team, settings)
        self.divides_by_talkers = settings.comm_divisor == "talkers"
        self.message = Linear(self.hid_size, self.hid_size, bias=False)
        nn.init.zeros_(self.message.weight)  # as in HetNet: a link that training never used adds nothing

    def emit(self, memory: Tensor, context: Context) -> Message:
        return Message(memory[..., : self.hid_size])

    def absorb(self, memory: Tensor, inbox: Inbox, context: Context) -> Absorbed:
        return self.listen(memory, inbox, inbox.mask, context)

    def listen(self, memory: Tensor, inbox: Inbox, heard: Tensor, context: Context) -> Absorbed:
        others = inbox.mask if self.divides_by_talkers else inbox.in_range
        weights = heard / others.sum(-1, keepdim=True).clamp(min=1).to(memory)
        message = self.message(inbox.weighted_sum(weights))
        return Absorbed(self.cell.step(context.encoded + message, memory), attention=weights)
