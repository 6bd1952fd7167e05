"""A pretend GPU, on which the code for CUDA runs with real values where there is none.

Tensors stay on the CPU, and a table says which of them count as on `cuda:N`. Each torch call made from Python is held
to CUDA's rules on mixing devices, generators and `numpy()`, and each one that would make the host wait is counted.

It knows nothing of CUDA's kernels, rounding, memory, speed or NCCL. It does not see inside a torch function, a backward
pass or another thread, and a tensor that is pickled comes back on the CPU.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hetnet.distributed import process
from hetnet.distributed.forkserver import Launch

CPU, MEMORY = torch.device("cpu"), 80 * 2**30
RealGenerator = torch.Generator

# Torch's functions, by name.
MOVES = {"to", "cuda", "cpu", "type_as"}
COPIES = {"copy_", "_foreach_copy_"}
FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
IGNORE_DEVICES = {"view_as", "expand_as", "reshape_as", "result_type", "backward", "untyped_storage", "__reduce_ex__"}
IGNORE_DEVICES |= {"device", "_parse_to", "_has_compatible_shallow_copy_type", "__set__", "set_"}
# Other functions take a CPU tensor with no axes as a plain number.
TAKE_NO_CPU_NUMBER = {"cat", "stack", "matmul", "__matmul__", "linear", "gather", "index_select", "scatter", "scatter_"}
READ_VALUES = {"item", "tolist", "equal", "allclose", "__bool__", "__float__", "__int__", "__index__", "__contains__"}
READ_VALUES |= {"__format__", "__repr__", "is_nonzero"}
SHAPED_BY_VALUES = {"nonzero", "argwhere", "unique", "unique_consecutive", "masked_select", "bincount", "to_sparse"}
CHECK_VALUES = {"one_hot", "linalg_eigh", "linalg_svd", "linalg_inv", "linalg_solve", "linalg_cholesky"}
ALWAYS_WAIT = READ_VALUES | SHAPED_BY_VALUES | CHECK_VALUES
# Where these want a plain number, they read a tensor's value.
NUMBER_POSITIONS = {"full": 1, "full_like": 1, "new_full": 2, "masked_fill": 2, "masked_fill_": 2, "arange": 0}
NUMBER_KEYWORDS = ("alpha", "value", "fill_value")
DRAWS = {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "normal", "bernoulli"}
DRAWS |= {"multinomial", "dropout", "gumbel_softmax", "uniform_", "normal_", "bernoulli_", "exponential_", "random_"}

# By storage, so that views share their place. They outlast each use of the pretend GPU, as tensors in caches do.
_gpus, _pinned = WeakKeyDictionary(), WeakSet()


def _storage(tensor):
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _device_of(tensor):
    return _gpus.get(_storage(tensor), CPU)


def _tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)


def _placed(result, device):
    if device.type == "cuda":
        for tensor in _tensors_in([result]):
            _gpus[_storage(tensor)] = device
    return result


def _named(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def _real(device):
    return CPU if device.type == "cuda" else device


def _mixed(name, *devices):
    return RuntimeError(f"Expected all tensors to be on the same device, but {name} got {sorted(map(str, devices))}")


def _calling_line():
    """The nearest line outside torch, this file, and the helpers that map over records."""
    frame, passed_over = sys._getframe(), ("torch.", __name__, "hetnet_envs.support.records")
    while frame.f_globals["__name__"].startswith(passed_over):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}"


class GpuGenerator(RealGenerator):
    """Its state has one more byte, since the states of a CPU's and a GPU's generator do not fit each other."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls) if _named(device).type == "cuda" else RealGenerator(device)

    def __init__(self, device):
        self._device = _named(device)

    @property
    def device(self):
        return self._device

    def get_state(self):
        return torch.cat([super().get_state(), torch.zeros(1, dtype=torch.uint8)])

    def set_state(self, state):
        return super().set_state(state[:-1].clone())


class PretendGpu(TorchFunctionMode):
    def __init__(self, count):
        super().__init__()
        self.waits = Counter()  # by `module:line`
        self.refuses_waits = False
        self.generators = tuple(GpuGenerator(f"cuda:{index}") for index in range(count))

    def wait(self, cause):
        self.waits[line := _calling_line()] += 1
        if self.refuses_waits:
            raise RuntimeError(f"called a synchronizing CUDA operation: {cause} at {line}")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name in IGNORE_DEVICES:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in MOVES:
            return self._move(name, *args, **kwargs)
        if name in COPIES:
            for target, source in zip(_tensors_in(args[:1]), _tensors_in(args[1:2]), strict=True):
                self._transfer(source, target, kwargs.get("non_blocking"))
            return function(*args, **kwargs)
        if name in FROM_DATA:
            return self._from_data(function, args, kwargs)
        if name in ("numpy", "__array__"):
            return function(self._for_numpy(args[0], kwargs.get("force")), *args[1:], **kwargs)
        if name in ("__getitem__", "__setitem__"):
            self._check_indexing(*args)
            return _placed(function(*args), _device_of(args[0]))
        if name == "pin_memory":
            return self._pin(args[0])
        return self._compute(function, name, args, kwargs)

    def _attribute(self, getter, tensor):
        name, device = getattr(getter.__self__, "__name__", ""), _device_of(tensor)
        if device != CPU and name in ("device", "is_cuda", "is_cpu"):
            return {"device": device, "is_cuda": True, "is_cpu": False}[name]
        return _placed(getter(tensor), device) if name in ("grad", "_grad") else getter(tensor)

    def _pin(self, tensor):
        if _device_of(tensor) != CPU:
            raise RuntimeError("only CPU tensors can be pinned")
        _pinned.add(_storage(pinned := tensor.clone()))
        return pinned

    def _transfer(self, source, target, non_blocking):
        """A copy leaves the host free if it is asked not to block, and the host's end of it is pinned."""
        on_host = [tensor for tensor in (source, target) if _device_of(tensor) == CPU]
        if len(on_host) == 1 and not (non_blocking and _storage(on_host[0]) in _pinned):
            self.wait(f"a copy to {_device_of(target)}")

    def _move(self, name, tensor, *args, device=None, **kwargs):
        if name in ("cpu", "cuda"):
            device, args = device or next(iter(args), name), ()
        elif args and isinstance(args[0], Tensor):
            device, args = _device_of(args[0]), (args[0].dtype, *args[1:])
        elif args and not isinstance(args[0], torch.dtype):
            device, *args = args
        if device is None:
            return _placed(tensor.to(*args, **kwargs), _device_of(tensor))
        device, non_blocking = _named(device), kwargs.get("non_blocking")
        moved = tensor.to(_real(device), *args, **kwargs)
        moved = _placed(moved.clone() if moved is tensor and device != _device_of(tensor) else moved, device)
        if non_blocking and device == CPU != _device_of(tensor):  # torch makes such a copy in pinned memory
            _pinned.add(_storage(moved))
        self._transfer(tensor, moved, non_blocking)
        return moved

    def _from_data(self, function, args, kwargs):
        data, is_method = args[-1], function.__name__ == "new_tensor"
        source = _device_of(data) if isinstance(data, Tensor) else CPU
        device = _device_of(args[0]) if is_method else source
        if kwargs.get("device") is not None:
            device = _named(kwargs["device"])
            kwargs["device"] = _real(device)
        if isinstance(data, list | tuple) and any(_device_of(part) != CPU for part in _tensors_in(data)):
            self.wait("a list of tensors")
        if (source.type == "cuda") == (device.type == "cuda"):
            return _placed(function(*args, **kwargs), device)
        self.wait(function.__name__)
        return _placed(function(*args, **kwargs).clone(), device)

    def _for_numpy(self, tensor, force):
        if (device := _device_of(tensor)) == CPU:
            return tensor
        if not force:
            raise TypeError(f"can't convert {device} device type tensor to numpy. Use Tensor.cpu() first.")
        self.wait("numpy")
        return tensor.clone()

    def _check_indexing(self, tensor, index, value=None):
        device, parts = _device_of(tensor), index if isinstance(index, tuple) else (index,)
        arrays = [part for part in parts if isinstance(part, list | tuple) or getattr(part, "ndim", 0)]
        places = [_device_of(array) if isinstance(array, Tensor) else CPU for array in arrays]
        if set(places) - {CPU, device}:
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        bounds = [(part.start, part.stop) if isinstance(part, slice) else part for part in parts]
        if any(not bound.dim() and _device_of(bound) != CPU for bound in _tensors_in(bounds)):
            self.wait("a tensor as a single index")
        has_mask = any(array.dtype == torch.bool for array in _tensors_in(arrays))
        source = _device_of(value) if isinstance(value, Tensor) else CPU
        is_number = value is not None and source == CPU and not getattr(value, "ndim", 0)
        if is_number and ((has_mask and places == [device]) if arrays else tensor[index].dim()):
            return  # torch fills the mask or the slice, and copies nothing
        if device != CPU and (has_mask or CPU in places):
            self.wait("a mask, or indices from the host")
        if value is not None and source != device:
            if arrays and not is_number:
                raise _mixed("index_put", device, source)
            self.wait("assigning from another device")

    def _compute(self, function, name, args, kwargs):
        device = self._common_device(name, list(_tensors_in([*args, *kwargs.values()])))
        if device != CPU and self._reads_values(name, args, kwargs):
            self.wait(name)
        if kwargs.get("device") is not None:
            device = _named(kwargs["device"])
            kwargs["device"] = _real(device)
        if (generator := kwargs.get("generator")) is not None:
            if generator.device.type != device.type:
                raise RuntimeError(f"Expected a '{device.type}' device type for generator but found {generator.device}")
        elif device.type == "cuda" and name in DRAWS:
            with self._drawing_from(self.generators[device.index]):
                return _placed(function(*args, **kwargs), device)
        return _placed(function(*args, **kwargs), device)

    def _common_device(self, name, tensors):
        devices = list(map(_device_of, tensors))
        if len(distinct := set(devices)) < 2:
            return devices[0] if devices else CPU
        in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        only_numbers = not any(tensor.dim() for tensor, device in zip(tensors, devices, strict=True) if device == CPU)
        gpus = distinct - {CPU}
        if len(gpus) > 1 or not only_numbers or name in TAKE_NO_CPU_NUMBER or (in_place and devices[0] == CPU):
            raise _mixed(name, *distinct)
        return gpus.pop()

    def _reads_values(self, name, args, kwargs):
        if name in ALWAYS_WAIT or (name == "where" and len(args) + len(kwargs) == 1):
            return True
        if name == "repeat_interleave":
            return isinstance(kwargs.get("repeats", args[:2][-1]), Tensor) and "output_size" not in kwargs
        numbers = [*args[NUMBER_POSITIONS.get(name, len(args)) :], *map(kwargs.get, NUMBER_KEYWORDS)]
        return any(not number.dim() and _device_of(number) != CPU for number in _tensors_in(numbers))

    @contextmanager
    def _drawing_from(self, generator):
        """Not every function that draws takes a generator, so the CPU's own stands in for it."""
        on_cpu = torch.get_rng_state()
        torch.set_rng_state(RealGenerator.get_state(generator))
        try:
            yield
        finally:
            RealGenerator.set_state(generator, torch.get_rng_state())
            torch.set_rng_state(on_cpu)

    def cuda_functions(self):
        """What takes the place of `torch.cuda`'s own."""

        def generator(device):
            return self.generators[device if isinstance(device, int) else _named(device).index]

        return {
            "is_available": lambda: True,
            "is_initialized": lambda: True,
            "init": lambda: None,
            "device_count": lambda: len(self.generators),
            "get_device_properties": lambda device=0: SimpleNamespace(total_memory=MEMORY),
            "max_memory_allocated": lambda device=0: 2**20,
            "reset_peak_memory_stats": lambda device=0: None,
            "is_current_stream_capturing": lambda: False,
            "synchronize": lambda device=0: self.wait("synchronize"),
            "set_sync_debug_mode": lambda mode: setattr(self, "refuses_waits", mode == "error"),
            "default_generators": self.generators,
            "manual_seed_all": lambda seed: [each.manual_seed(seed) for each in self.generators],
            "get_rng_state": lambda device=0: generator(device).get_state(),
            "set_rng_state": lambda state, device=0: generator(device).set_state(state),
            "get_rng_state_all": lambda: [each.get_state() for each in self.generators],
            "set_rng_state_all": lambda states: list(map(GpuGenerator.set_state, self.generators, states)),
        }


@contextmanager
def pretend_gpu(count=1):
    """Inside, this thread has `count` GPUs, and so has each worker that hetnet starts. Yields the `PretendGpu`."""
    gpu = PretendGpu(count)

    def launch(target, *surroundings):
        return Launch(partial(_in_subprocess, count, target), *surroundings)

    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **gpu.cuda_functions()))
        stack.enter_context(patch.object(torch, "Generator", GpuGenerator))
        stack.enter_context(patch.object(process, "Launch", launch))
        yield stack.enter_context(gpu)


def _in_subprocess(count, target, *arguments):
    with pretend_gpu(count):
        target(*arguments)
