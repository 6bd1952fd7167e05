"""Each kernel against its reference implementation, on every build that this CPU runs, or on `HETNET_KERNELS`."""

import itertools
import math
import os

import pytest
import torch

from hetnet import compiler, ops
from hetnet.algorithms.optimizers.adam import Adam
from hetnet.distributed.flat import clip_gradient
from hetnet.ops import Activation, library, scans
from hetnet_envs.support.records import tensors_of

BUILDS = [os.environ[library.CHOICE]] if library.CHOICE in os.environ else list(library.builds())
pytestmark = pytest.mark.parametrize("build", BUILDS)


def normal(*shape, scale=1.0):
    return (scale * torch.randn(shape)).requires_grad_()


def chance(share, *shape):
    return torch.rand(shape) < share


def outcome(function, inputs):
    """The values, then the gradients under the same random weights for each."""
    values = tensors_of(function(*inputs))
    torch.manual_seed(1)
    losses = [(value * torch.randn(value.shape)).sum() for value in values if value.requires_grad]
    leaves = [arg for arg in inputs if isinstance(arg, torch.Tensor) and arg.requires_grad]
    return [*values, *(torch.autograd.grad(sum(losses), leaves) if losses else ())]


def agree(build, function, *inputs, tolerance=2e-5):
    """The reference runs in float64. Errors are measured against each tensor's largest entry."""
    calls = []
    token = library.listener.set(lambda kernel, _: calls.append(kernel))
    with ops.using(build):
        found = outcome(function, inputs)
    library.listener.reset(token)
    assert calls, "no kernel was called"
    wide = [
        arg.detach().double().requires_grad_(arg.requires_grad) if getattr(arg, "dtype", None) == torch.float32 else arg
        for arg in inputs
    ]
    for ours, reference in zip(found, outcome(function, wide), strict=True):
        scale = max(1, reference.abs().max().item())
        torch.testing.assert_close(ours.double(), reference.double(), rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("activation", Activation)
def test_dense(build, activation):
    narrow = [(1, 1, 1), (67, 64, 1), (131, 37, 2)]  # with so few outputs, it takes another path
    for rows, inputs, outputs in [*narrow, (5, 3, 7), (49, 64, 64), (127, 131, 5), (7, 301, 67), (250, 17, 193)]:
        weight = normal(outputs, inputs, scale=inputs**-0.5)
        agree(build, ops.dense, normal(rows, inputs), weight, normal(outputs), activation)
        agree(build, lambda x, w: ops.dense(x.mT, w, None, activation), normal(2, inputs, rows), weight)


def test_dense_in_bfloat16_rounds_its_factors_and_nothing_else(build):
    for rows, inputs, outputs in [(1, 1, 1), (5, 3, 7), (127, 131, 65), (50, 400, 64)]:
        x, weight, bias = normal(rows, inputs), normal(outputs, inputs), normal(outputs)
        grad = torch.randn(rows, outputs)
        with ops.using(build):
            y = ops.dense(x, weight, bias, bfloat16=True)
            found = [y, *torch.autograd.grad(y, [x, weight, bias], grad)]
        with ops.using(library.OFF):
            torch.testing.assert_close(y, ops.dense(x, weight, bias, bfloat16=True), atol=2e-4, rtol=1e-5)
        x, weight, rounded = (factor.bfloat16().float() for factor in (x, weight, grad))
        expected = [x @ weight.T + bias, rounded @ weight, rounded.T @ x, grad.sum(0)]
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-5)


@pytest.mark.parametrize(("cell", "gates", "states"), [(ops.gru, 3, 1), (ops.lstm, 4, 2)])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_cells(build, cell, gates, states, bfloat16):
    for steps, rows, features, size in [(1, 1, 1, 1), (3, 5, 7, 9), (1, 130, 64, 64), (9, 53, 20, 33)]:
        width, keep = gates * size, chance(0.7, steps, rows, 1).float()
        weights = normal(width, features, scale=0.2), normal(width), normal(width, size, scale=0.2), normal(width)
        for start in (normal(rows, states * size), torch.randn(rows, states * size)):
            tensors = normal(steps, rows, features), start, keep, *weights
            agree(build, lambda *args: cell(*args, bfloat16=bfloat16), *tensors, tolerance=2e-2 if bfloat16 else 2e-5)


def test_graph_attention(build):
    sizes = [(1, 1, 1, 1, 1), (7, 2, 3, 4, 16), (70, 3, 5, 2, 7), (3, 19, 33, 3, 9), (130, 1, 2, 4, 8)]
    for (graphs, receivers, senders, heads, size), shared in itertools.product(sizes, (False, True)):
        links = chance(0.6, 1 if shared else graphs, receivers, senders)
        links[0, 0] = False  # an agent that is absent
        ends = normal(1 if shared else graphs, receivers, heads * size), normal(graphs, senders, heads * size)
        for mask in (links, None):
            u, v, w = (normal(heads, size, scale=0.3) for _ in range(3))
            agree(build, ops.attend, *ends, u, v, mask)
            agree(build, ops.attend, *ends, u, v, mask, w)


def test_the_parts_of_dot_product_attention(build):
    for graphs, receivers, senders, width in [(1, 1, 1, 1), (9, 3, 3, 16), (5, 7, 11, 67)]:
        agree(build, ops.pair_dots, normal(graphs, receivers, width), normal(graphs, senders, width))
        for count in (1, graphs):
            agree(build, ops.mix, normal(count, receivers, senders), normal(graphs, senders, width))
            mask = chance(0.5, count, receivers, senders)
            agree(build, ops.masked_softmax, normal(graphs, receivers, senders, scale=30), mask)


def test_sets(build):
    for sets, limit, heads, size in [(1, 1, 1, 1), (9, 8, 4, 8), (5, 33, 19, 3), (70, 3, 2, 21)]:
        agree(build, ops.add_context, normal(2, sets, limit, heads * size), normal(2, sets, heads * size))
        features, present = torch.randn(2, sets, limit, heads * size), chance(0.6, 2, sets, limit, 1).float()
        features[..., -1, :] = features[..., 0, :]  # they tie for the maximum
        present[0, 0] = 0
        agree(build, ops.pool, features.requires_grad_(), normal(2, sets, limit, heads, scale=10), present)


def test_scores_of_actions(build):
    for rows, options in [(1, 1), (3, 2), (37, 5), (16, 70)]:
        choice = torch.randint(options, (2, rows))
        forbidden = chance(0.3, 2, rows, options).scatter(-1, choice[..., None], False)
        logits = normal(2, rows, options, scale=4)
        agree(build, lambda x, c, f=forbidden: ops.score_categorical(x.masked_fill(f, -1e9), c), logits, choice)
        means = normal(2, rows, options)
        agree(build, ops.score_gaussian, means, normal(options, scale=0.5), torch.randn(2, rows, options))
    with ops.using(build), pytest.raises(IndexError):
        ops.score_categorical(torch.zeros(1, 3), torch.tensor([3]))


def test_draws_equal_the_references_and_never_forbidden(build):
    logits = torch.randn(20_001, 5).masked_fill(chance(0.3, 20_001, 5) & (torch.arange(5) != 1), -1e9)
    draws = []
    for choice in (build, library.OFF):
        torch.manual_seed(2)
        with ops.using(choice):
            draws.append(ops.draw(logits))
    assert (draws[0] != draws[1]).sum() <= 2  # a uniform number may fall within rounding of a boundary
    assert logits.gather(1, draws[0][:, None]).min() > -1e9


def test_discounted_sums(build):
    for shape in [(1, 1, 1), (8, 5, 3), (33, 7, 5)]:
        terms, carry = torch.randn(shape), 0.9 * chance(0.8, *shape)
        agree(build, scans.sum_backward, terms, carry)
        agree(build, scans.sum_forward, terms, carry, torch.randn(shape[1:]))


@pytest.mark.parametrize("max_norm", [0, 0.5, 1000])
def test_clipping(build, max_norm):
    def clipped(gradient):
        gradient = gradient.clone()
        return torch.tensor(clip_gradient(gradient, 7, max_norm)), gradient

    for size in (1, 15, 1001):
        agree(build, clipped, 5 * torch.randn(size))
    with ops.using(build):
        assert math.isnan(clipped(torch.tensor([1, math.nan]))[0])


def test_adam_is_torchs_and_they_take_over_each_others_state(build):
    def train(*kinds):
        torch.manual_seed(3)
        params, state = [normal(1), normal(7, 5), normal(64, 33)], None
        for kind in kinds:
            optimizer = kind(params, 0.01)
            optimizer.load_state_dict(state or optimizer.state_dict())
            for step in range(6):
                for index, param in enumerate(params):
                    param.grad = None if step % 3 == index else torch.randn_like(param)
                optimizer.step()
            state = optimizer.state_dict()
        return params, state["state"]

    with ops.using(build):
        expected = train(torch.optim.Adam, torch.optim.Adam)
        torch.testing.assert_close(train(Adam, torch.optim.Adam), expected)
        torch.testing.assert_close(train(torch.optim.Adam, Adam), expected)


def test_a_nan_is_never_lost(build):
    x, ones = torch.tensor([[math.nan, 1.0]]), torch.ones(1, 2)
    with ops.using(build):
        results = [ops.dense(x, ones, None, activation) for activation in Activation]
        results += [ops.masked_softmax(x, ones > 0), *ops.score_categorical(x, torch.tensor([1]))]
        results += [ops.attend(ones[None], x[None].expand(1, 2, 2), ones, ones, None)[0]]
    assert all(result.isnan().all() for result in results)


def test_sizes_that_do_not_fit_get_torchs_error_and_never_reach_a_kernel(build):
    gru_weights = torch.ones(6, 2), torch.ones(6), torch.ones(6, 2), torch.ones(6)
    wrong = [
        (ops.dense, torch.ones(4, 3), torch.ones(5, 2)),
        (ops.gru, torch.ones(1, 4, 2), torch.ones(3, 2), torch.ones(1, 4, 1), *gru_weights),
        (ops.pair_dots, torch.ones(2, 3, 4), torch.ones(2, 3, 5)),
        (ops.mix, torch.ones(2, 3, 4), torch.ones(2, 5, 6)),
        (ops.masked_softmax, torch.ones(2, 3), torch.ones(2, 4) > 0),
        (ops.attend, torch.ones(3, 2, 4), torch.ones(2, 2, 4), torch.ones(1, 4), torch.ones(1, 4), None),
    ]
    for function, *arguments in wrong:
        with ops.using(build), pytest.raises(RuntimeError):
            function(*arguments)


def varied(dtype, *shape):
    """Small whole numbers where ties matter, in a random layout with gaps."""
    order = torch.randperm(len(shape)).tolist()
    values = torch.randint(-3, 4, [2 * shape[axis] for axis in order]) * (0.37 if dtype.is_floating_point else 1)
    steps = [slice(None, None, 2) if torch.rand(()) < 0.3 else slice(shape[axis]) for axis in order]
    return values.to(dtype)[tuple(steps)].permute(*map(order.index, range(len(shape))))


def operations(x, y, whole, flag, wide):
    """`x` is `[a, b, c]`, and the others broadcast to it."""
    a, b, c = x.shape
    index = (whole.abs() % b).expand(a, b, c)
    graded = x.detach().requires_grad_()
    loss = (graded.sigmoid() * graded.tanh() + graded.relu())[:, 1:].sum() + graded[-1].mean()
    return [
        *(x + y, x.add(y, alpha=3), x - whole, x.sub(y, alpha=2), 2 - x, -whole, x * flag, x / 3, whole / 2, x + wide),
        *(
            x.square(),
            x.exp(),
            x.abs().sqrt(),
            x.maximum(y),
            whole.minimum(index),
            x.clamp(-0.5, 0.5),
            whole.clamp(min=1),
        ),
        *(x == y, x != 0, x < y, x <= wide, whole > 0.5, x >= y, flag & (x > 0), flag | (x > 0), ~flag),
        *(
            torch.where(flag, x, y),
            x.masked_fill(flag, 7),
            x.lerp(y, 0.3),
            x.lerp(y, 1.0),
            x.long(),
            x.bool(),
            wide.float(),
        ),
        *(x.sum(), x.sum((0, 2)), x.sum(-1, keepdim=True), flag.sum(), (x > 0).sum(1), wide.sum(0), x.mean(1)),
        *(x.amax(1), x.amin((0, 1)), (x > 0).any(-1), (x > -1).all(0), torch.zeros_like(x), x.new_full((3,), 2)),
        *(torch.cat([x, index, x[:, :0]], 1), torch.stack([x, x], -1), torch.stack([x, -x]).flip(0)),
        *(x.gather(1, index), x.index_select(1, index[0, :, 0]), x.transpose(0, 1)[index[..., 0]], x[0 * index, index]),
        *(x[-1 - 0 * index], x[-1 - 0 * index, -1 - index]),
        *(x.clone().scatter_add_(1, index, x), x.clone().scatter_(1, index, 5.0), x.contiguous().topk(1).values),
        *(torch.nn.functional.pad(x, (1, 2)), x.clone().mul_(y).clamp_(max=0.2), torch.tensor([1.0]).add_(x[0, 0, 0])),
        *(x.hypot(y), torch.nn.functional.softplus(x, beta=30), (x / y).nan_to_num(0, 0, 0), torch.arange(3).mul_(2)),
        *((x.abs() + 1e-3).log(), (40 * x).sin(), (40 * x).cos(), x.floor(), x % 0.5, x % -0.3),
        *torch.autograd.grad(loss, graded),
    ]


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 5), (2, 17, 19), (70, 3, 2), (2, 2, 301)])
def test_a_program_does_torchs_operations_on_tensors_of_any_layout(build, shape):
    kinds = [(torch.float32, shape), (torch.float32, shape[1:]), (torch.int64, (shape[0], 1, shape[2]))]
    kinds += [(torch.bool, (*shape[:2], 1)), (torch.float64, shape)]
    tensors, programs = [varied(dtype, *sizes) for dtype, sizes in kinds], compiler.Programs()
    for _ in range(3):
        for tensor in tensors:
            tensor.copy_(varied(tensor.dtype, *tensor.shape))
        with ops.using(build):
            found = programs.run(0, lambda: operations(*tensors))
        torch.testing.assert_close(found, operations(*tensors), atol=1e-4, rtol=1e-5)
    left_to_torch = {str(step.function) for step in programs[0].program.steps if hasattr(step, "function")}
    empty_sum = {"aten.sum.default"} if shape[1] == 1 else set()
    assert left_to_torch == {"aten.remainder.Scalar"} | empty_sum


def test_an_index_out_of_range_is_an_error_in_a_compiled_program_too(build):
    programs, table = compiler.Programs(), torch.ones(3)
    with ops.using(build):
        programs.run(0, table.__getitem__, torch.tensor([2]))
        with pytest.raises(IndexError):
            programs.run(0, table.__getitem__, torch.tensor([3]))
