"""Attention over the senders of one class: the step that HetGAT layers, the critic and MAGIC share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from hetnet.policies import kernels

NEGATIVE_SLOPE = 0.2


def masked_softmax(scores: Tensor, links: Tensor | None, dim: int = -1) -> Tensor:
    """Softmax over the linked senders. With none linked every weight is 0, and no gradient is NaN."""
    if links is None:
        return kernels.softmax(scores, dim)
    return kernels.softmax(scores.masked_fill(~links, -1e9), dim) * links


class Attention(nn.Module):
    """a_jk = softmax over j's linked senders k of LeakyReLU(w . [own_j, m_jk]), for each head."""

    def __init__(self, heads: int, head_size: int) -> None:
        super().__init__()
        # Zero, so that attention which training never needed stays a plain mean in a larger team.
        self.receiver = nn.Parameter(torch.zeros(heads, head_size))
        self.sender = nn.Parameter(torch.zeros(heads, head_size))

    def scores(self, own: Tensor, messages: Tensor) -> Tensor:
        """`own` is `[..., receivers, heads, size]` and `messages` `[..., receivers or 1, senders, heads, size]`."""
        pairs = kernels.head_dots(own, self.receiver).unsqueeze(-2) + kernels.head_dots(messages, self.sender)
        return leaky_relu(pairs, NEGATIVE_SLOPE)

    def forward(self, own: Tensor, messages: Tensor, links: Tensor | None) -> Tensor:
        """The weights, `[..., receivers, senders, heads]`."""
        return masked_softmax(self.scores(own, messages), None if links is None else links[..., None], -2)
