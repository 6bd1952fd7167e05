"""Graph attention over the senders of one class. Scores are held as `[receivers, heads, senders, graphs]`."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, leaky_relu_

from hetnet.policies.kernels.dense import aten

NEGATIVE_SLOPE = 0.2
FEW = 64  # senders times heads


@lru_cache(maxsize=32)
def _rows(graphs: int, targets: int, heads: int, sources: int, device: torch.device) -> Tensor:
    """For each graph, target and head, the rows of a `[graphs, sources, heads]` table that it sums."""
    rows = torch.arange(graphs * sources * heads, device=device).view(graphs, 1, sources, heads)
    return rows.mT.expand(-1, targets, -1, -1).reshape(-1, sources)


def _mix(weights: Tensor, values: Tensor) -> Tensor:
    """Sum `[graphs, sources, width]` values by `[targets, heads, sources, graphs]` weights, as table look-ups."""
    targets, heads, sources, graphs = weights.shape
    # Rounded up, so that batches of varying size share one list.
    rows = _rows(1 << (graphs - 1).bit_length(), targets, heads, sources, values.device)[: graphs * targets * heads]
    table = values.detach().view(graphs * sources * heads, -1)
    shares = weights.reshape(-1, graphs).t().contiguous().view(rows.shape)
    return embedding_bag(rows, table, mode="sum", per_sample_weights=shares).view(graphs, targets, -1)


def _pair_dots(receivers: Tensor, senders: Tensor, heads: int) -> Tensor:
    """Each head's dot product of every receiver with every sender."""
    graphs, count, width = senders.shape
    receivers, senders = (side.view(graphs, -1, heads, width // heads) for side in (receivers, senders))
    if count * heads > FEW:
        return (receivers.transpose(1, 2) @ senders.permute(0, 2, 3, 1)).permute(2, 1, 3, 0)
    # One product for each graph, with all pairs of heads, costs less than a tiny one for each head.
    products = torch.bmm(receivers.flatten(1, 2), senders.flatten(1, 2).mT).view(graphs, -1, heads, count, heads)
    return products.diagonal(0, 2, 4).permute(1, 3, 2, 0)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, receivers: Tensor, messages: Tensor, vectors: Tensor, links: Tensor | None) -> Any:
        (graphs, senders, width), heads = messages.shape, vectors.shape[1]
        # Each head's vector in its receivers columns, so that one product scores all heads.
        blocks = (torch.eye(heads, device=receivers.device)[..., None] * vectors[:, :, None]).view(2, heads, width)
        by_receiver = (
            (blocks[0] @ receivers.view(-1, width).t()).view(heads, 1, *receivers.shape[:2]).permute(3, 0, 1, 2)
        )
        by_sender = (blocks[1] @ messages.view(-1, width).t()).view(heads, graphs, senders).mT
        scores = leaky_relu_(by_receiver.contiguous() + by_sender.contiguous(), NEGATIVE_SLOPE)
        if links is None:
            weights = scores.softmax(2)
        else:
            mask = links.permute(1, 2, 0)[:, None].to(receivers.dtype, memory_format=torch.contiguous_format)
            weights = scores.add_(mask - 1, alpha=1e9).softmax(2).mul_(mask)
        ctx.save_for_backward(receivers, messages, blocks, scores, weights)
        ctx.mark_non_differentiable(weights)
        return _mix(weights, messages), weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> Any:
        receivers, messages, blocks, scores, weights = ctx.saved_tensors
        (_, heads, width), grad = blocks.shape, grad.contiguous()
        grad_scores = aten._softmax_backward_data(_pair_dots(grad, messages, heads), weights, 2, weights.dtype)
        grad_scores = aten.leaky_relu_backward(grad_scores, scores, NEGATIVE_SLOPE, True)
        by_receiver = grad_scores.sum(2).permute(1, 2, 0).sum_to_size(heads, *receivers.shape[:2]).reshape(heads, -1)
        by_sender = grad_scores.sum(0).mT.reshape(heads, -1)
        grad_messages = _mix(weights.transpose(0, 2), grad)
        grad_messages.view(-1, width).addmm_(by_sender.t(), blocks[1])
        grad_blocks = torch.stack([by_receiver @ receivers.view(-1, width), by_sender @ messages.view(-1, width)])
        grad_vectors = grad_blocks.view(2, heads, heads, -1).diagonal(0, 1, 2).mT
        return (by_receiver.t() @ blocks[0]).view(receivers.shape), grad_messages, grad_vectors, None


def attend(receivers: Tensor, messages: Tensor, vectors: Tensor, links: Tensor | None) -> tuple[Tensor, Tensor]:
    """For each head, with its share of the width and its `[2, heads, size]` vectors u and v:

        a_jk = softmax over j's linked senders k of LeakyReLU(u . receiver_j + v . m_k)
        heard_j = sum over k of a_jk m_k

    `receivers` is `[graphs or 1, receivers, width]`, `messages` `[graphs, senders, width]`, and `links`
    `[graphs or 1, receivers, senders]`, or None for all. Returns what is heard, `[graphs, receivers, width]`, and
    a_jk, `[graphs, receivers, senders, heads]`, which carries no gradient. With no link, both are 0.
    """
    heard, weights = _Attend.apply(receivers.contiguous(), messages.contiguous(), vectors, links)  # type: ignore[no-untyped-call]
    return heard, weights.permute(3, 0, 2, 1)
