import pytest
import torch

import hetnet
from hetnet.algorithms.optimizers import sharing
from hetnet.algorithms.optimizers.soap import MAX_SIDE, Soap
from hetnet.ops import library
from processes import PLAIN


def descend(make, start, loss, steps):
    weight = start.clone().requires_grad_()
    optimizer = make([weight])
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / steps)
        optimizer.zero_grad()
        loss(weight).backward()
        optimizer.step()
    return weight.detach()


def soap(params):
    return Soap(params, 1)


def adam(params):
    return torch.optim.Adam(params, betas=(0.9, 0.99))


@pytest.mark.parametrize(("shape", "steps"), [((5,), 50), ((2, 3, 4), 50), ((1, MAX_SIDE + 1), 50), ((3, 4), 20)])
def test_it_is_adam_where_it_has_no_eigenvectors(shape, steps):
    start = torch.randn(shape, dtype=torch.float64)
    torch.testing.assert_close(*(descend(make, start, lambda w: w.sin().sum(), steps) for make in (soap, adam)))


def test_it_solves_an_ill_conditioned_problem_that_stalls_adam():
    mix = torch.linalg.qr(torch.randn(9, 9)).Q * torch.logspace(0, -2, 9)
    target = torch.randn(6, 9)

    def loss(weight):
        """Regression on strongly correlated inputs."""
        return ((weight - target) @ mix @ torch.randn(9, 4)).square().sum()

    by_soap, by_adam = ((descend(make, 0 * target, loss, 2000) - target).norm() for make in (soap, adam))
    assert by_soap < by_adam / 20


def test_a_weight_whose_gradient_is_always_zero_stays_put():
    start = torch.randn(3, 4)
    assert descend(soap, start, lambda weight: 0 * weight.sum(), 50).equal(start)


def test_a_resumed_run_repeats_bit_for_bit():
    config = hetnet.Config(**PLAIN, optimizer="soap", lr_schedule="constant", num_epochs=6, comm_passes=1)
    half = hetnet.fit(config.replace(num_epochs=3))
    resumed, whole = hetnet.fit(config.replace(resume=half.dir)), hetnet.fit(config)
    assert half.metrics[-1]["updates"] > 20
    torch.testing.assert_close(resumed.policy.trained.weights, whole.policy.trained.weights, atol=0, rtol=0)


def stepped(steps, threads=1, refresh=20):
    torch.manual_seed(1)
    params = [torch.randn(shape).requires_grad_() for shape in [(7,), (1, 9), (33, 17), (64, 64), (5, MAX_SIDE + 1)]]
    optimizer = Soap(params, 0.01, refresh=refresh)
    optimizer.threads = threads
    for _ in range(steps):
        for param in params:
            param.grad = torch.randn_like(param)
        optimizer.step()
    return params, optimizer


@pytest.mark.parametrize("build", library.builds())
def test_the_kernel_takes_the_references_step(build):
    """From one state, since rounding may turn eigenvectors whose eigenvalues are close."""
    outcomes = []
    for choice in (build, library.OFF):
        with library.using(library.OFF):
            params, optimizer = stepped(21)
        with library.using(choice):
            optimizer.step()
        outcomes.append((params, optimizer.state_dict()["state"]))
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-4)


def test_a_step_that_threads_share_gives_the_same_bits(monkeypatch):
    monkeypatch.setattr(sharing, "LEAST_SHARE", 1)
    torch.testing.assert_close(stepped(5, 3, refresh=2)[0], stepped(5, 1, refresh=2)[0], atol=0, rtol=0)
    assert sharing._helpers.cache_info().currsize
