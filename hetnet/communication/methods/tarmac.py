"""TarMAC (Das et al., 2019): senders emit a value and a key, and receivers weigh them with a query.

[key_k, value_k] = M h_k
a_jk = softmax over the senders k that j hears of (Q h_j) . key_k / sqrt(key size)
h'_j = cell(x_j + sum over k of a_jk value_k, h_j)
"""

from torch import Tensor

from hetnet.communication.messages import Absorbed, Inbox, Message
from hetnet.communication.methods.method import Context, Method
from hetnet.ops import Linear
from hetnet.settings.groups import ModelSettings
from hetnet_envs.team import Team


class TarMAC(Method):
    shared_calls = feeds_memory = adds_age = adds_offset = True

    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__(team, settings)
        self.key_size = settings.msg_dim
        self.query = Linear(self.hid_size, self.key_size)
        self.message = Linear(self.hid_size, self.key_size + self.hid_size)

    def emit(self, memory: Tensor, context: Context) -> Message:
        return Message(self.message(memory[..., : self.hid_size]))

    def absorb(self, memory: Tensor, inbox: Inbox, context: Context) -> Absorbed:
        keys, values = inbox.messages.split([self.key_size, self.hid_size], -1)
        query = self.query(memory[..., : self.hid_size])
        weights = inbox.softmax(inbox.dot(query, keys) / self.key_size**0.5)
        heard = inbox.weighted_sum(weights, values)
        return Absorbed(self.cell.step(context.encoded + heard, memory), attention=weights)
