"""TarMAC (Das et al., 2019): senders emit a key and a value, and receivers weigh them with a query."""

from torch import Tensor, nn

from hetnet.policies.attention import masked_softmax
from hetnet.policies.channel import Channel
from hetnet.policies.method import RecurrentMessages
from hetnet.settings.groups import ModelSettings
from hetnet_envs.team import Team


class TarMAC(RecurrentMessages):
    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__(team, settings)
        self.key_size = settings.msg_dim
        self.query = nn.Linear(self.hid_size, self.key_size)
        self.message = nn.Linear(self.hid_size, self.key_size + self.hid_size)

    def hear(self, hidden: Tensor, channel: Channel, wanted: Tensor | None) -> Tensor:
        messages = self.message(hidden)
        keys, values = messages.split([self.key_size, self.hid_size], -1)
        scores = self.query(hidden) @ keys.mT / self.key_size**0.5
        weights = masked_softmax(scores, channel.send(messages, wanted))
        channel.show_attention(weights)
        heard: Tensor = weights @ values
        return heard
