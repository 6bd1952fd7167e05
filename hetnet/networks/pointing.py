"""Actions that point at an entity (Vinyals et al., 2015). No weight depends on the entities' order or number.

logit_i = w . ReLU(A entity_i + C features), where the features are the agent's own, after its memory and messages.
"""

from collections.abc import Iterator

import torch
from gymnasium import spaces
from torch import Tensor, nn

from hetnet.layers.normalizer import Measured
from hetnet.networks.heads import FORBIDDEN
from hetnet.networks.set_encoder import ItemEncoder, Rows, pieces, size_of
from hetnet.ops import Linear
from hetnet.settings.groups import ModelSettings
from hetnet.system.errors import BadInputError
from hetnet_envs.entities import Pointer
from hetnet_envs.spaces import Space, leaves, plain_key
from hetnet_envs.team import AgentClass


class Pointing(nn.Module):
    def __init__(self, kind: AgentClass, feature_size: int, settings: ModelSettings) -> None:
        super().__init__()
        pointer = kind.action_space
        assert isinstance(pointer, Pointer)
        self.count, self.uniform, start = pointer.count, settings.random, 0
        named: dict[str | None, tuple[Space | Rows | None, slice]] = {}
        for name, piece in _named_pieces(kind.observation_space):
            named[name], start = (piece, slice(start, start + size_of(piece))), start + size_of(piece)
        rows, self.columns = named.get(pointer.at, (None, slice(0)))
        if not isinstance(rows, Rows):
            known = ", ".join(str(name) for name, (piece, _) in named.items() if isinstance(piece, Rows)) or "none"
            raise BadInputError(
                f"the actions of {kind.name} point at {pointer.at!r}, but its sets of entities are: {known}"
            )
        if pointer.count > rows.limit or (pointer.count < rows.limit and not rows.is_flagged):
            raise BadInputError(f"{kind.name} has {pointer}, but its observation has room for {rows.limit} of those")
        self.items = ItemEncoder(rows, feature_size, settings.hid_size, settings)
        self.logit = Linear(settings.hid_size, 1, bias=False, exact=True)
        nn.init.orthogonal_(self.logit.weight, gain=0.01)  # as in the action head

    def forward(self, plain: Tensor, features: Tensor, flat: Tensor, mask: Tensor | None) -> Tensor:
        """From the action head's `plain` outputs, all logits. An entity that is not there is forbidden."""
        present, hidden = self.items.encode(flat[..., self.columns], features)
        logits = self.logit(hidden).squeeze(-1) * (not self.uniform) + plain[..., -1:]
        logits = torch.cat(
            [plain[..., :-1], logits.masked_fill(present[..., 0] == 0, FORBIDDEN)[..., : self.count]], -1
        )
        return logits if mask is None else logits.masked_fill(~mask, FORBIDDEN)

    def measure(self, flat: Tensor, observing: Tensor) -> Iterator[Measured]:
        return self.items.measure(flat[..., self.columns], observing)


def _named_pieces(space: Space, key: str | None = None) -> list[tuple[str | None, Space | Rows]]:
    if isinstance(space, spaces.Dict):
        return [pair for name, part in space.items() for pair in _named_pieces(part, str(plain_key(name)))]
    return [(name or key, piece) for leaf in leaves(space) for name, piece in pieces(leaf).items()]
