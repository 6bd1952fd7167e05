import pytest
import torch

import hetnet
from hetnet.algorithms.optimizers.soap import MAX_SIDE, Soap
from processes import TINY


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
    config = hetnet.Config(**TINY, optimizer="soap", lr_schedule="constant", num_epochs=6, comm_passes=1)
    half = hetnet.fit(config.replace(num_epochs=3))
    resumed, whole = hetnet.fit(config.replace(resume=half.dir)), hetnet.fit(config)
    assert half.metrics[-1]["updates"] > 20
    torch.testing.assert_close(resumed.policy.trained.weights, whole.policy.trained.weights, atol=0, rtol=0)
