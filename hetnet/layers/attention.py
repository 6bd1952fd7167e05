"""Graph attention over the senders of one class: the step that HetGAT layers and the critics share."""

import torch
from torch import Tensor, nn

from hetnet import ops


class Attention(nn.Module):
    """a_jk = softmax over j's linked senders k of LeakyReLU(w . [receiver_j, m_jk]), for each head.

    That alone ranks the senders alike for every receiver (Brody et al., 2022). With `dot`, the score also has
    (d receiver_j) . m_jk, by which each receiver can look for a sender of its own choice.
    """

    def __init__(self, heads: int, head_size: int, dot: bool = False) -> None:
        super().__init__()
        # Zero, so that attention which training never needed stays a plain mean in a larger team.
        self.receiver = nn.Parameter(torch.zeros(heads, head_size))
        self.sender = nn.Parameter(torch.zeros(heads, head_size))
        self.match = nn.Parameter(torch.zeros(heads, head_size)) if dot else None

    def forward(self, receivers: Tensor, messages: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Returns the sum over k of a_jk m_jk, and a_jk by head, or None where all are 1.

        Shapes are an `Inbox`'s. With no mask, all are heard.
        """
        if messages.shape[2] == 1:  # a softmax over one neighbour is 1
            if mask is None:
                return messages.squeeze(2), None
            return messages.squeeze(2) * mask, mask[..., None].expand(-1, -1, -1, len(self.sender))
        vectors = self.receiver, self.sender
        if messages.shape[1] == 1:
            return ops.attend(receivers, messages.squeeze(1), *vectors, mask, self.match)
        # Each receiver has a list of its own, so it is a graph by itself.
        lists = None if mask is None else mask.expand(messages.shape[:3]).flatten(0, 1)[:, None]
        ends = receivers.flatten(0, 1)[:, None], messages.flatten(0, 1)
        heard, weights = ops.attend(*ends, *vectors, lists, self.match)
        return heard.view(receivers.shape), weights.reshape(*messages.shape[:3], -1)
