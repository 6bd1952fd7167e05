"""Named scalars as the networks see them, and the base of the classes that users extend."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from hetnet.compiler import is_recordable, is_tracing
from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import suggest


class Scalars(nn.Module):
    """`scalars[name]` is a tensor of one number. It changes in place, so a recorded program reads its present value."""

    unit: Tensor

    def __init__(self, numbers: Mapping[str, float]) -> None:
        super().__init__()
        self.register_buffer("unit", torch.ones(()), persistent=False)
        self.numbers: dict[str, float] = {}
        self.read: set[str] = set()  # the names that have been asked for
        self._stands_in = False
        self.update({"progress": 0.0, **numbers})

    def update(self, numbers: Mapping[str, float]) -> None:
        for name, value in numbers.items():
            if name not in self.numbers:
                self.register_buffer(_key(name), self.unit * value, persistent=False)
            elif value != self.numbers[name]:
                getattr(self, _key(name)).fill_(value)
            self.numbers[name] = value

    def __getitem__(self, name: str) -> Tensor:
        self.read.add(name)
        if name in self.numbers:
            return self.get_buffer(_key(name)).clone()  # so that `weight *= 2` leaves the scalar as it is
        if self._stands_in:
            return self.unit / 2
        raise BadInputError(
            f"the scalar {name} has no value; give it one with --schedule {name}=START:END, or with "
            f"run.set({name}=...) in a callback's on_start{suggest(name, self.numbers)}"
        )

    def number(self, name: str) -> float:
        """The scalar as a Python number, for code that is never recorded."""
        if is_tracing():
            raise RuntimeError(f"scalars.number({name!r}) cannot be recorded; use scalars[{name!r}]")
        self.read.add(name)
        return self.numbers[name]

    def progress_for(self, reader: object) -> Tensor | float:
        """A class that is never recorded gets a plain number, so that it may branch on it."""
        return self["progress"] if is_recordable(reader) else self.numbers["progress"]

    @contextmanager
    def standing_in(self, wanted: bool = True) -> Iterator[None]:
        """For a trial before the callbacks have run: inside, a name that has no value yet reads as 0.5."""
        before, self._stands_in = self._stands_in, wanted
        try:
            yield
        finally:
            self._stands_in = before

    def __deepcopy__(self, memo: object) -> "Scalars":
        return self  # a copy of a network, such as a target network, must follow the run too

    def attach(self, network: nn.Module) -> None:
        """Become `self.scalars` of each plug-in in the network, unless it uses that name itself."""
        for module in network.modules():
            if isinstance(module, Plugin) and not hasattr(module, "scalars"):
                vars(module)["scalars"] = self  # not as a submodule, which the plug-in's own loops would meet


class Plugin(nn.Module):
    """A method, encoder, head, critic, algorithm or reward term. It has `scalars` once it has been built."""

    scalars: Scalars


def _key(name: str) -> str:
    return f"[{name.replace('.', '/')}]"  # a buffer's name may hold no dot, and must not hide an attribute
