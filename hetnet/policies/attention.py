"""Attention over the senders of one class: the step that HetGAT layers, the critic and MAGIC share."""

import torch
from torch import Tensor, nn

from hetnet.policies import kernels


def masked_softmax(scores: Tensor, links: Tensor) -> Tensor:
    """Softmax over the linked senders. With none linked every weight is 0, and no gradient is NaN."""
    return kernels.softmax(scores.masked_fill(~links, -1e9), -1) * links


class Attention(nn.Module):
    """a_jk = softmax over j's linked senders k of LeakyReLU(w . [own_j, m_jk]), for each head."""

    def __init__(self, heads: int, head_size: int) -> None:
        super().__init__()
        # Zero, so that attention which training never needed stays a plain mean in a larger team.
        self.receiver = nn.Parameter(torch.zeros(heads, head_size))
        self.sender = nn.Parameter(torch.zeros(heads, head_size))

    def forward(self, own: Tensor, messages: Tensor, links: Tensor | None) -> tuple[Tensor, Tensor]:
        """The sum over k of a_jk m_jk, and a_jk. Shapes are as for `kernels.attend`."""
        return kernels.attend(own, messages, torch.stack([self.receiver, self.sender]), links)
