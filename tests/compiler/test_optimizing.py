"""Simplifying, cache blocking and chained updates change no bit of any result."""

import random
from contextlib import contextmanager

import pytest
import torch

import hetnet
from hetnet import compiler, ops
from hetnet.compiler import blocking, program
from hetnet.compiler.steps import Loop
from hetnet.runs import trainer as trainer_module
from processes import PLAIN, TINY
from toy_networks import scramble

ROWS, WIDTH = 64, 8


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(blocking, "PART_BYTES", 256)


@contextmanager
def unoptimized():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("in_cache_blocks", "without_unread", "without_repeats"):
            patch.setattr(program, name, list)
        yield


def drawn_function(seed):
    """A chain with repeats, copies, views, unread results and writes in place."""
    weight = torch.randn(WIDTH, WIDTH) / 3
    operations = [
        lambda x, y: x + y,
        lambda x, y: (x * y).tanh(),
        lambda x, y: x.clone(),
        lambda x, y: x.mul_(0.5),
        lambda x, y: x.clone().add_(y),
        lambda x, y: x[: ROWS // 2].copy_(y[ROWS // 2 :].clone()).repeat(2, 1),
        lambda x, y: torch.cat([x[ROWS // 2 :], y[: ROWS // 2]]),
        lambda x, y: x - y.mean(0),
        lambda x, y: x + y[:1],
        lambda x, y: ops.dense(x, weight),
        lambda x, y: x.t().contiguous().view(ROWS, WIDTH),
    ]

    def function(start):
        draw, values = random.Random(seed), [start * 1, start.sin()]
        for _ in range(25):
            operation, pair = draw.choice(operations), draw.choices(values[-4:], k=2)
            values += [operation(*pair) for _ in range(draw.choice([1, 1, 2]))]
        return [value * 1 for value in (values[-1], *draw.sample(values, 2))]

    return function


def test_drawn_programs_give_the_bits_that_they_give_as_recorded():
    dropped = loops = 0
    for seed in range(40):
        function, first, second = drawn_function(seed), torch.randn(ROWS, WIDTH), torch.randn(ROWS, WIDTH)
        with unoptimized():
            plain = compiler.Programs()
            expected = [plain.run(0, function, start) for start in (first, second)][-1]
        optimized = compiler.Programs()
        found = [optimized.run(0, function, start) for start in (first, second)][-1]
        torch.testing.assert_close(found, expected, atol=0, rtol=0)
        torch.testing.assert_close(found, function(second), atol=1e-3, rtol=1e-3)
        steps, planned = optimized[0].program.steps, optimized[0].program.planned
        loops += sum(isinstance(step, Loop) for step in planned)
        dropped += len(steps) - sum(len(step.steps) if isinstance(step, Loop) else 1 for step in planned)
    assert loops > 20 and dropped > 200


def test_sets_are_pooled_in_blocks_with_the_same_gradients():
    def function(items, context, present):
        leaves = items.detach().requires_grad_(), context.detach().requires_grad_()
        hidden = ops.add_context(*leaves)
        pooled = ops.pool(hidden, hidden.tanh(), present)
        return [pooled.detach(), *torch.autograd.grad(pooled, leaves, pooled.detach())]

    programs = compiler.Programs()
    for _ in range(2):
        inputs = torch.randn(ROWS, 3, WIDTH), torch.randn(ROWS, WIDTH), torch.rand(ROWS, 3, 1).round()
        found = programs.run(0, function, *inputs)
    torch.testing.assert_close(found, function(*inputs), atol=1e-4, rtol=1e-4)
    looped = {inner.kernel for step in programs[0].program.planned if isinstance(step, Loop) for inner in step.steps}
    assert {"add_context", "add_context_backward", "pool", "pool_backward"} <= looped


def trained(settings, before_batch=lambda trainer, batch: None):
    config = hetnet.Config(**TINY | {"num_envs": 32, "total_steps": 1000} | settings)
    with hetnet.MultiProcessTrainer(config, lambda: hetnet.Trainer(config)) as strategy:
        torch.manual_seed(0)
        scramble(strategy.trainer.algorithm, 0.2)
        for batch in range(4):
            before_batch(strategy.trainer, batch)
            strategy.train_batch(0)
        return strategy, dict(strategy.trainer.algorithm.state_dict())


@pytest.mark.parametrize("settings", [{}, {"env_name": "Pendulum-v1"}, {"algo": "a2c", "model": "tarmac"}])
def test_training_ends_with_the_same_weights(settings):
    with unoptimized():
        expected = trained(settings)[1]
    torch.testing.assert_close(trained(settings)[1], expected, atol=0, rtol=0)


@pytest.mark.parametrize(("agents", "is_read"), [(1, False), (2, True)])
def test_a_message_that_nobody_can_hear_is_not_computed(agents, is_read):
    trainer = trained({"env_name": "predator_prey", "nagents": agents, "model": "tarmac"})[0].trainer
    addresses = {weight.data_ptr() for name, weight in trainer.actor.named_parameters() if "message" in name}
    planned = trainer._recordings._programs["play"].program.planned
    steps = [inner for step in planned for inner in (step.steps if isinstance(step, Loop) else [step])]
    read = {place.data_ptr() for step in steps for place in step.reads if not place.block.is_temporary}
    assert addresses and bool(addresses & read) == is_read


@pytest.fixture
def chained(monkeypatch):
    """Grows by one for each batch whose updates run back to back."""
    calls, run_chained = [], trainer_module.run_chained
    monkeypatch.setattr(trainer_module, "run_chained", lambda *parts: calls.append(1) or run_chained(*parts))
    return calls


def test_chained_updates_equal_those_made_one_by_one_and_a_hook_is_not_skipped(chained):
    steps = []

    def hook(trainer, batch):
        if batch == 0:
            trainer.optimizer.register_step_post_hook(lambda *_: steps.append(1))

    expected = trained(PLAIN, hook)[1]
    assert len(steps) == 16 and not chained
    torch.testing.assert_close(trained(PLAIN)[1], expected, atol=0, rtol=0)
    assert len(chained) == 3


def test_a_chained_update_that_is_not_finite_is_skipped(chained):
    before = {}

    def poison(trainer, batch):
        if batch == 3:
            trainer.algorithm.critic.heads[0].value.bias.data.fill_(torch.nan)
            before.update({name: param.detach().clone() for name, param in trainer.algorithm.named_parameters()})

    strategy, weights = trained(PLAIN, poison)
    assert len(chained) == 3 and strategy.updates == 12
    torch.testing.assert_close({name: weights[name] for name in before}, before, atol=0, rtol=0, equal_nan=True)


def test_two_recordings_of_a_draw_from_ones_own_generator_are_listed_alike():
    programs, generator = compiler.Programs(), torch.Generator()
    for key, source in enumerate([generator, generator, torch.Generator()]):
        programs.run(key, lambda source=source: torch.rand(3, generator=source))
    first, second, other = (recorded.program.listing() for recorded in programs.values())
    assert first == second != other
