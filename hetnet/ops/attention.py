"""Attention within many small graphs, in each of which receivers j hear senders k."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import leaky_relu

from hetnet.ops import library

NEGATIVE_SLOPE = 0.2
MOST_PAIRS = 144  # in a graph; for more, torch's matrix library is as fast


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis, and only where the mask is true. With none true, all are 0 and no gradient is NaN."""
    if library.serves(scores) and mask.dtype == torch.bool and scores.dim():
        return _MaskedSoftmax.apply(*torch.broadcast_tensors(scores, mask))  # type: ignore[no-any-return]
    return scores.masked_fill(~mask, -1e9).softmax(-1) * mask


def pair_dots(queries: Tensor, keys: Tensor) -> Tensor:
    """query_j . key_k, from `[graphs, receivers, width]` and `[graphs, senders, width]`."""
    if _are_small_graphs(queries, keys) and queries.shape[2] == keys.shape[2]:
        return _PairDots.apply(queries, keys)  # type: ignore[no-any-return]
    return queries @ keys.mT


def mix(weights: Tensor, values: Tensor) -> Tensor:
    """The sum over k of weight_jk value_k, from `[graphs or 1, receivers, senders]` and `[graphs, senders, width]`."""
    if weights.dim() == values.dim() == 3 and len(weights) == 1:
        weights = weights.expand(len(values), -1, -1)
    if _are_small_graphs(weights, values) and weights.shape[2] == values.shape[1]:
        return _Mix.apply(weights, values)  # type: ignore[no-any-return]
    return weights @ values


def attend(
    receivers: Tensor, messages: Tensor, u: Tensor, v: Tensor, links: Tensor | None, w: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Graph attention (Velickovic et al., 2018), and with w a dot product too (Vaswani et al., 2017).

    Each head has its share of the width, and its row of u, v and w:

        a_jk = softmax over j's linked senders k of LeakyReLU(u . receiver_j + v . m_k) + (w receiver_j) . m_k
        heard_j = sum over k of a_jk m_k

    `receivers` is `[graphs or 1, receivers, width]`, `messages` `[graphs, senders, width]`, and `links`
    `[graphs or 1, receivers, senders]`, or None for all. Returns what is heard, `[graphs, receivers, width]`, and
    a_jk, `[graphs, receivers, senders, heads]`, which carries no gradient. With no link, both are 0.
    """
    (graphs, senders, width), count = messages.shape, receivers.shape[1]
    fits = receivers.shape in ((1, count, width), (graphs, count, width)) and u.shape == v.shape and u.numel() == width
    if links is not None:
        fits &= links.dtype == torch.bool and links.shape in ((1, count, senders), (graphs, count, senders))
    if fits and (w is None or w.shape == u.shape) and library.serves(receivers, messages, u, v, w):
        heard, weights = _Attend.apply(receivers, messages, u, v, w, links)
        return heard, weights.mT
    own, sent = (torch.unflatten(ends, -1, u.shape) for ends in (receivers, messages))
    scores = leaky_relu((own * u).sum(-1)[..., None] + (sent * v).sum(-1).mT[:, None], NEGATIVE_SLOPE)
    if w is not None:
        scores = scores + ((own * w).transpose(1, 2) @ sent.permute(0, 2, 3, 1)).transpose(1, 2)
    weights = scores.softmax(-1) if links is None else masked_softmax(scores, links[:, :, None])
    heard_by_head = weights.transpose(1, 2) @ sent.transpose(1, 2)
    return heard_by_head.transpose(1, 2).flatten(2), weights.detach().mT


def _are_small_graphs(by_receiver: Tensor, by_sender: Tensor) -> bool:
    if not (by_receiver.dim() == by_sender.dim() == 3 and len(by_receiver) == len(by_sender)):
        return False
    return by_receiver.shape[1] * by_sender.shape[1] <= MOST_PAIRS and library.serves(by_receiver, by_sender)


def _call_pair_dots(queries: Tensor, keys: Tensor) -> Tensor:
    out = queries.new_empty(*queries.shape[:2], keys.shape[1])
    library.call("pair_dots", *out.shape, keys.shape[2], queries, keys, out)
    return out


def _call_mix(weights: Tensor, values: Tensor, transposed: bool = False) -> Tensor:
    (graphs, sources, width), targets = values.shape, weights.shape[2 if transposed else 1]
    out = values.new_empty(graphs, targets, width)
    library.call("mix", graphs, targets, sources, width, transposed, weights, values, out)
    return out


class _MaskedSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, mask: Tensor) -> Tensor:
        weights = scores.new_empty(scores.shape)
        ctx.form = scores.numel() // scores.shape[-1], scores.shape[-1]
        library.call("masked_softmax", *ctx.form, scores.contiguous(), mask.contiguous(), weights)
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        of_scores = grad.new_empty(grad.shape)
        library.call("masked_softmax_backward", *ctx.form, *ctx.saved_tensors, grad.contiguous(), of_scores)
        return of_scores, None


class _PairDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor) -> Tensor:
        ctx.save_for_backward(queries := queries.contiguous(), keys := keys.contiguous())
        return _call_pair_dots(queries, keys)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        (queries, keys), grad = ctx.saved_tensors, grad.contiguous()
        return _call_mix(grad, keys), _call_mix(grad, queries, transposed=True)


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, values: Tensor) -> Tensor:
        ctx.save_for_backward(weights := weights.contiguous(), values := values.contiguous())
        return _call_mix(weights, values)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        (weights, values), grad = ctx.saved_tensors, grad.contiguous()
        of_weights = _call_pair_dots(grad, values) if ctx.needs_input_grad[0] else None
        return of_weights, _call_mix(weights, grad, transposed=True)


def _graph_stride(by_graph: Tensor | None) -> int:
    return 0 if by_graph is None or len(by_graph) == 1 else by_graph.numel() // len(by_graph)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> Any:
        own, messages, u, v, w, links = (None if tensor is None else tensor.contiguous() for tensor in tensors)
        assert own is not None and messages is not None and u is not None
        (graphs, senders, width), receivers, heads = messages.shape, own.shape[1], len(u)
        heard, weights = own.new_empty(graphs, receivers, width), own.new_empty(graphs, receivers, heads, senders)
        ends = own.new_empty(graphs, heads * (receivers + senders))
        ctx.form = graphs, receivers, senders, *u.shape
        inputs = own, _graph_stride(own), messages, u, v, w
        library.call("attend", *ctx.form, *inputs, links, _graph_stride(links), heard, weights, ends)
        ctx.save_for_backward(own, messages, u, v, w, weights, ends)
        ctx.mark_non_differentiable(weights)
        ctx.set_materialize_grads(False)
        return heard, weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        if grad is None:
            return (None,) * 6
        own, *others = saved = ctx.saved_tensors
        grads = [None if tensor is None else torch.empty_like(tensor) for tensor in saved[:5]]
        library.call("attend_backward", *ctx.form, own, _graph_stride(own), *others, grad.contiguous(), *grads)
        return *grads, None
