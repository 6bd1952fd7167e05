import pytest
import torch
from torch.nn.functional import leaky_relu

from hetnet import Config
from hetnet.policies import kernels
from hetnet.policies.channel import Channel
from hetnet.policies.links import Links
from hetnet.policies.methods.hetnet import HetGATLayer
from networks import make_team, scramble


def plain_layer(layer, team, features, links):
    """The paper's equations, one agent at a time, for one copy."""
    class_of = [index for index, count in enumerate(team.counts) for _ in range(count)]
    outputs = []
    for j, c in enumerate(class_of):
        own = (list(layer.own)[c].weight @ features[j]).view(layer.heads, -1)
        total = own
        for s, relation in enumerate(list(layer.relations)[c]):
            neighbours = [k for k, kind in enumerate(class_of) if kind == s and k != j and links[j, k]]
            if neighbours:
                messages = [(relation.message.weight @ features[k]).view(layer.heads, -1) for k in neighbours]
                vector = torch.cat([relation.attention.receiver, relation.attention.sender], 1)
                scores = torch.stack([leaky_relu((vector * torch.cat([own, m], 1)).sum(1), 0.2) for m in messages])
                total = total + sum(a[:, None] * m for a, m in zip(scores.softmax(0), messages, strict=True))
        outputs.append(total)
    return torch.stack(outputs).flatten(1)


def channel_of(links, envs, complete):
    return Channel(Links(links, links, None), torch.Size([1, envs, links.shape[-1]]), complete)


@pytest.mark.parametrize("counts", [(1,), (2,), (4,), (2, 1), (1, 1), (3, 1, 2), (8, 7), (34,)])
@pytest.mark.parametrize("complete", [True, False])
def test_the_layer_and_its_gradients_equal_a_plain_loop(counts, complete):
    team, agents, envs = make_team(*counts), sum(counts), 4
    layer = scramble(HetGATLayer(team, 5, Config(num_heads=2, head_size=3))).double()
    features = torch.randn(1, envs, agents, 5, dtype=torch.float64, requires_grad=True)
    links = ~torch.eye(agents, dtype=torch.bool)[None, None]
    if not complete:
        present = torch.rand(1, envs, agents) < 0.8
        links = links & present[..., None] & present[..., None, :] & (torch.rand(1, envs, agents, agents) < 0.7)
        links[0, 0] = False  # every neighbourhood is empty in this copy
    found = torch.cat(layer(list(features[0].split(counts, 1)), channel_of(links, envs, complete)), 1)
    each = links.expand(1, envs, -1, -1)[0]
    expected = torch.stack([plain_layer(layer, team, features[0, env], each[env]) for env in range(envs)])
    torch.testing.assert_close(found, expected)
    inputs = [features, *layer.parameters()]
    gradients = [torch.autograd.grad(own.square().sum(), inputs, materialize_grads=True) for own in (found, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("counts", [(3,), (2, 1)])
def test_bits_that_reach_each_receiver_apart_are_heard_as_if_shared(counts):
    team, settings = make_team(*counts), Config(num_heads=2, head_size=3, use_binary=True, binarizer="ste")
    layer = scramble(HetGATLayer(team, 5, settings))
    features = list(torch.randn(4, 3, 5).split(counts, 1))
    links = ~torch.eye(3, dtype=torch.bool) & (torch.rand(1, 4, 3, 3) < 0.8)
    results = []
    for loss in (None, torch.zeros(1, 4, 3, 3)):
        sums = torch.cat(layer(features, Channel(Links(links, links, loss), torch.Size([1, 4, 3]), False)), 1)
        results.append([sums, *torch.autograd.grad(sums.sin().sum(), [*layer.parameters()], materialize_grads=True)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("masked", [False, True])
def test_attention_for_one_receiver_shared_by_all_graphs_has_true_gradients(masked):
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((1, 1, 6), (5, 3, 6), (2, 2, 3))
    ]
    links = torch.rand(5, 1, 3) < 0.6 if masked else None
    assert torch.autograd.gradcheck(lambda *own: kernels.attend(*own, links)[0], inputs)


def test_lone_senders_of_different_classes_add_up():
    layer = HetGATLayer(make_team(1, 1, 1), 1, Config(num_heads=1, head_size=1))
    for param in layer.parameters():
        torch.nn.init.ones_(param)
    features = list(torch.tensor([0.0, 1.0, 3.0]).view(1, 3, 1).split(1, 1))
    assert layer(features, channel_of(~torch.eye(3, dtype=torch.bool)[None, None], 1, False))[0].item() == 4


@pytest.mark.parametrize("steps", [1, 5])
def test_the_gru_kernel_equals_torchs_cell(steps):
    cell = torch.nn.GRUCell(3, 4).double()
    inputs, start = (torch.randn(*shape, dtype=torch.float64, requires_grad=True) for shape in ((steps, 6, 3), (6, 4)))
    keep = (torch.rand(steps, 6, 1) < 0.7).double()
    hidden, outputs = start, []
    for now, kept in zip(inputs, keep, strict=True):
        outputs.append(hidden := cell(now, hidden * kept))
    expected = torch.stack(outputs)
    found = kernels.gru(inputs, start, keep, cell.weight_ih, cell.bias_ih, cell.weight_hh, cell.bias_hh)
    torch.testing.assert_close(found, expected)
    leaves = [inputs, start, *cell.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(own.sin().sum(), leaves) for own in (found, expected)))


@pytest.mark.parametrize(
    ("fast", "plain"),
    [
        (lambda x: kernels.linear_tanh(5 * x[0], x[1], x[2, :, 0]), lambda x: (5 * x[0] @ x[1].T + x[2, :, 0]).tanh()),
        (kernels.log_softmax, lambda x: x.log_softmax(-1)),
        (lambda x: kernels.softmax(x, -2), lambda x: x.softmax(-2)),
        (lambda x: kernels.narrow_linear(x, x[1], x[2, :, 0]), lambda x: x @ x[1].T + x[2, :, 0]),
    ],
)
def test_the_small_kernels_equal_their_plain_forms(fast, plain):
    x = torch.randn(4, 3, 5, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(fast(x), plain(x))
    torch.testing.assert_close(*(torch.autograd.grad(own(x).sin().sum(), x) for own in (fast, plain)))
