import pytest
import torch
from torch.nn.functional import leaky_relu

from hetnet import Config, HetNet, ops
from hetnet.communication.coding import Coding
from hetnet.communication.links import DenseRules, Links
from hetnet.communication.rounds import Steps, communicate
from hetnet.communication.transport import Mode
from hetnet.layers.scalars import Scalars
from toy_networks import make_team, scramble


def plain_layer(layer, team, features, links):
    """The paper's equations, one agent at a time, for one environment."""
    class_of = [index for index, count in enumerate(team.counts) for _ in range(count)]
    outputs = []
    for j, c in enumerate(class_of):
        total = own = (layer.own[c].weight @ features[j]).view(2, -1)
        for s, relation in enumerate(layer.relations[c]):
            neighbours = [k for k, kind in enumerate(class_of) if kind == s and k != j and links[j, k]]
            if neighbours:
                messages = [(relation.message.weight @ features[k]).view(2, -1) for k in neighbours]
                vector = torch.cat([relation.attention.receiver, relation.attention.sender], 1)
                scores = torch.stack([leaky_relu((vector * torch.cat([own, m], 1)).sum(1), 0.2) for m in messages])
                if relation.attention.match is not None:
                    scores = scores + torch.stack([(relation.attention.match * own * m).sum(1) for m in messages])
                total = total + sum(a[:, None] * m for a, m in zip(scores.softmax(0), messages, strict=True))
        gate = layer.gates[c].weight @ features[j] + layer.gates[c].bias if layer.gates else 1
        outputs.append(total.relu().flatten() * gate)
    return torch.stack(outputs)


def one_layer(team, **settings):
    sizes = {"hid_size": 5, "num_heads": 2, "head_size": 3}
    return scramble(HetNet(team, Config(**sizes | settings, comm_passes=1, memory="none")))


def run(method, features, links, complete=False, loss=None):
    """On `[envs, agents, size]` features."""
    by_class = features[None].split(method.team.counts, 2)
    steps = Steps(by_class, by_class, torch.ones_like(features[None, ..., :1]), Links(links, loss), None)
    mode = Mode(DenseRules(method.team, Config()), Coding({}, []), complete, Scalars({}))
    return torch.cat(communicate(method, steps, features, mode).features, 2)[0]


@pytest.mark.parametrize("counts", [(1,), (2,), (4,), (2, 1), (1, 1), (3, 1, 2), (8, 7), (34,)])
@pytest.mark.parametrize(("complete", "gated"), [(True, False), (False, False), (False, True)])
def test_the_layer_and_its_gradients_equal_a_plain_loop(counts, complete, gated):
    team, agents, envs = make_team(*counts), sum(counts), 4
    method = one_layer(team, gated=gated, dot_attention=not gated).double()
    assert (method.layers[0].gates is not None) == gated
    features = torch.randn(envs, agents, 5, dtype=torch.float64, requires_grad=True)
    links = ~torch.eye(agents, dtype=torch.bool)[None, None]
    if not complete:
        present = torch.rand(1, envs, agents) < 0.8
        links = links & present[..., None] & present[..., None, :] & (torch.rand(1, envs, agents, agents) < 0.7)
        links[0, 0] = False  # every neighbourhood is empty in this environment
    found, each = run(method, features, links, complete), links.expand(1, envs, -1, -1)[0]
    expected = torch.stack([plain_layer(method.layers[0], team, features[env], each[env]) for env in range(envs)])
    torch.testing.assert_close(found, expected)
    inputs = [features, *method.parameters()]
    gradients = [torch.autograd.grad(out.square().sum(), inputs, materialize_grads=True) for out in (found, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("counts", [(3,), (2, 1)])
def test_bits_that_reach_each_receiver_apart_are_heard_as_if_shared(counts):
    method, features = one_layer(make_team(*counts), use_binary=True, binarizer="ste"), torch.randn(4, 3, 5)
    links = ~torch.eye(3, dtype=torch.bool) & (torch.rand(1, 4, 3, 3) < 0.8)
    results = []
    for loss in (None, torch.zeros(1, 4, 3, 3)):
        heard = run(method, features, links, loss=loss)
        results.append([heard, *torch.autograd.grad(heard.sin().sum(), [*method.parameters()], materialize_grads=True)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_lone_senders_of_different_classes_add_up():
    method = one_layer(make_team(1, 1, 1), hid_size=1, num_heads=1, head_size=1)
    for param in method.parameters():
        torch.nn.init.ones_(param)
    heard = run(method, torch.tensor([0.0, 1.0, 3.0]).view(1, 3, 1), ~torch.eye(3, dtype=torch.bool)[None, None])
    assert heard[0, 0].item() == 4


@pytest.mark.parametrize("steps", [1, 5])
@pytest.mark.parametrize(("ours", "kind"), [(ops.gru, torch.nn.GRUCell), (ops.lstm, torch.nn.LSTMCell)])
def test_the_cells_equal_torchs(steps, ours, kind):
    cell, parts = kind(3, 4).double(), 1 if kind is torch.nn.GRUCell else 2
    inputs, start = (torch.randn(*shape).double().requires_grad_() for shape in ((steps, 6, 3), (6, 4 * parts)))
    keep = (torch.rand(steps, 6, 1) < 0.7).double()
    state, states = start, []
    for now, kept in zip(inputs, keep, strict=True):
        state = cell(now, state * kept) if parts == 1 else torch.cat(cell(now, (state * kept).chunk(2, 1)), 1)
        states.append(state)
    expected = torch.stack(states)
    found = ours(inputs, start, keep, cell.weight_ih, cell.bias_ih, cell.weight_hh, cell.bias_hh)
    torch.testing.assert_close(found, expected)
    leaves = [inputs, start, *cell.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(own.sin().sum(), leaves) for own in (found, expected)))
