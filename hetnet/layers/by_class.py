"""Weights that belong to classes. They are keyed by name, so that they load into a team of another size."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar, cast
from urllib.parse import quote

import torch
from torch import Tensor, nn

from hetnet_envs.team import AgentClass, Team

Part = TypeVar("Part", bound=nn.Module)


class ByClass(nn.Module, Generic[Part]):
    """One module for each class, in the team's order."""

    def __init__(self, team: Team, make: Callable[[AgentClass], Part]) -> None:
        super().__init__()
        for kind in team.classes:
            # A module's name may hold no dot, and must not hide an attribute such as `type`.
            self.add_module(f"[{quote(kind.name).replace('.', '%2E')}]", make(kind))

    def __iter__(self) -> Iterator[Part]:
        return cast(Iterator[Part], iter(self._modules.values()))

    def __getitem__(self, class_index: int) -> Part:
        return cast(Part, [*self._modules.values()][class_index])

    def forward(self, *inputs: Sequence[object]) -> list[Tensor]:
        return [part(*arguments) for part, *arguments in zip(self, *inputs, strict=True)]


class Layers(nn.ModuleList, Generic[Part]):
    """A `ModuleList` whose items keep their type."""

    if TYPE_CHECKING:

        def __init__(self, layers: Sequence[Part]) -> None: ...

        def __getitem__(self, index: int) -> Part: ...  # type: ignore[override]

        def __iter__(self) -> Iterator[Part]: ...


def join(parts: Sequence[Tensor], dim: int = 2) -> Tensor:
    """The classes side by side on the agents axis."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim)


def split(whole: Tensor, team: Team, dim: int = 2) -> list[Tensor]:
    return [whole] if len(team.classes) == 1 else list(whole.split(team.counts, dim))


def by_agent(by_class: Tensor, team: Team) -> Tensor:
    """From `[..., classes]` to `[..., agents]`."""
    columns = zip(by_class.split(1, -1), team.counts, strict=True)
    return join([column.expand(*column.shape[:-1], count) for column, count in columns], -1)
