import sys

import pytest
import torch

from hetnet.distributed import process
from pretend_gpu import pretend_gpu


@pytest.fixture
def gpu():
    with pretend_gpu(count=2) as gpu:
        yield gpu


def assign(tensor, index, value):
    tensor[index] = value


REFUSED = {
    "arithmetic": lambda x: x + torch.ones(3),
    "a view": lambda x: x[:1].exp() * torch.ones(3),
    "two GPUs": lambda x: x + x.to("cuda:1"),
    "in place": lambda x: torch.zeros(()).add_(x.sum()),
    "stack": lambda x: torch.stack([x.sum(), torch.zeros(())]),
    "a keyword": lambda x: x.clamp(min=torch.ones(3)),
    "a module": lambda x: torch.nn.Linear(3, 1)(x),
    "indices": lambda x: torch.ones(3)[x.long()],
    "assignment": lambda x: assign(x, x.long(), torch.ones(3)),
    "the CPU's generator": lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    "a GPU's generator": lambda x: torch.rand(3, generator=torch.Generator(x.device)),
    "a generator's state": lambda x: torch.Generator().set_state(torch.Generator(x.device).get_state()),
    "numpy": lambda x: x.numpy(),
}
WAITING = {
    "item": lambda x: x[0].item(),
    "bool": lambda x: bool(x.any()),
    "float": lambda x: float(x.sum()),
    "tolist": lambda x: x.tolist(),
    "numpy": lambda x: x.numpy(force=True),
    "nonzero": lambda x: x.nonzero(),
    "where": lambda x: torch.where(x > 0),
    "repeats": lambda x: x.repeat_interleave(x.long()),
    "eigh": lambda x: torch.linalg.eigh(x.diag()),
    "cpu": lambda x: x.cpu(),
    "to": lambda x: torch.ones(3).to(x),
    "not pinned": lambda x: torch.ones(3).to(x.device, non_blocking=True),
    "copy_": lambda x: x.copy_(torch.ones(3)),
    "tensor": lambda x: torch.tensor([1.0], device=x.device),
    "as_tensor": lambda x: torch.as_tensor(1.0, device=x.device),
    "new_tensor": lambda x: x.new_tensor([1.0]),
    "a list of tensors": lambda x: torch.tensor([x[0]]),
    "a list as index": lambda x: x[[0, 2]],
    "the host's indices": lambda x: x[torch.arange(2)],
    "a mask": lambda x: x[x > 0],
    "a single index": lambda x: x[x.argmax()],
    "a slice's end": lambda x: x[: x.argmax()],
    "assigning a tensor": lambda x: assign(x, slice(None), torch.ones(3)),
    "assigning a number": lambda x: assign(x, x.long(), 1.0),
    "a tensor as a number": lambda x: x.masked_fill(x > 0, x.sum()),
}
FREE = {
    "a number": lambda x: x * torch.tensor(2.0) + 1,
    "filling": lambda x: (assign(x, slice(2), 1.0), assign(x, x > 0, 1.0), x.new_full((2,), 1.0)),
    "indices": lambda x: x[x.long()],
    "a type": lambda x: torch.as_tensor(x, dtype=torch.float64, device=x.device).to(x),
    "pinned": lambda x: x + torch.ones(3).pin_memory().to(x.device, non_blocking=True),
    "to pinned": lambda x: x.to("cpu", non_blocking=True),
    "the CPU's own": lambda x: torch.ones(3)[[0, 1]].tolist(),
}


@pytest.mark.parametrize("case", REFUSED)
def test_it_refuses_what_cuda_does(case, gpu):
    with pytest.raises((RuntimeError, TypeError), match=r"device|RNG state"):
        REFUSED[case](torch.ones(3, device="cuda"))


@pytest.mark.parametrize("case", WAITING)
def test_it_counts_each_kind_of_wait_and_can_refuse_it(case, gpu):
    WAITING[case](torch.ones(3, device="cuda"))
    assert gpu.waits.total() == 1
    torch.cuda.set_sync_debug_mode("error")
    with pytest.raises(RuntimeError, match="synchronizing"):
        WAITING[case](torch.ones(3, device="cuda"))


@pytest.mark.parametrize("case", FREE)
def test_it_counts_no_wait_where_cuda_has_none(case, gpu):
    FREE[case](torch.ones(3, device="cuda"))
    assert not gpu.waits


def test_waits_are_counted_by_line(gpu):
    line = sys._getframe().f_lineno + 1
    assert [float(number) for number in torch.arange(3, device="cuda")] == [0, 1, 2]
    assert gpu.waits == {f"{__name__}:{line}": 3}


def test_results_and_gradients_stay_where_they_were_made(gpu):
    layer = torch.nn.Linear(3, 1).to("cuda:1")
    layer(torch.ones(3, device="cuda:1")).backward()
    assert layer.weight.grad.device == torch.device("cuda:1")
    assert layer.weight.grad.cpu().numpy().tolist() == [[1, 1, 1]] and layer.weight.grad.is_cuda


def test_each_device_has_a_random_stream_of_its_own(gpu):
    torch.manual_seed(1)
    on_cpu, first, second = torch.get_rng_state(), torch.rand(3, device="cuda"), torch.rand(3, device="cuda")
    assert torch.equal(torch.get_rng_state(), on_cpu) and not torch.equal(first, second)
    torch.manual_seed(1)
    torch.rand(3), torch.rand(3, device="cuda:1")
    assert torch.equal(torch.rand_like(first), first)


def test_it_leaves_nothing_behind_even_after_an_error():
    def installed():
        cuda = {name: value for name, value in vars(torch.cuda).items() if callable(value)}
        return (
            cuda,
            torch.cuda.default_generators,
            torch.Generator,
            process.Launch,
            torch._C._len_torch_function_stack(),
        )

    before = installed()
    with pytest.raises(ZeroDivisionError), pretend_gpu():
        tensor = torch.ones(3, device="cuda")
        raise ZeroDivisionError
    assert installed() == before and (tensor + torch.ones(3)).numpy().tolist() == [2, 2, 2]
