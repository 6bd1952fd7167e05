"""The base of all communication methods."""

from typing import Any, NamedTuple

from torch import Tensor

from hetnet.communication.messages import Inbox, Message
from hetnet.communication.noise import Noise
from hetnet.layers.by_class import ByClass, join, split
from hetnet.layers.cells import CELLS, Cell
from hetnet.layers.scalars import Plugin, Scalars
from hetnet.settings.groups import ModelSettings
from hetnet.system.errors import BadInputError
from hetnet_envs.team import Team


class Context(NamedTuple):
    """What an agent knows beside its features. Tensors are `[batch, agents, ...]`."""

    round: int  # from 0
    class_index: int  # in `team.classes`; 0 for a method with `shared_calls`
    observation: Tensor | None  # flat and unscaled; None for a method with `shared_calls`
    encoded: Tensor  # the observation and the last action, after the encoder
    progress: Tensor | float  # the share of the run's steps that is done; a tensor if the method is recordable
    noise: Noise
    scalars: Scalars


class Method(Plugin):
    """On each step an agent calls `begin`, then `emit` and `absorb` for each round, then `read_out`.

    Each is a function of one agent, run on `[batch, agents, ...]` tensors that hold many agents of one class. The
    features start as the output of the agent's recurrent cell, and may become any tensor or named tuple of tensors.
    """

    shared_cell = False  # one recurrent cell for all classes
    shared_calls = False  # no weights belong to a class, not even a cell, so one call serves the whole team
    feeds_memory = False  # the features start as the memory and end as the new memory; `absorb` runs the cell
    adds_age = False  # with `--age_input`, a learned vector that grows with a message's age is added to it
    adds_offset = False  # with `--comm_offsets`, each message passes through an `OffsetReader`

    def __init__(self, team: Team, settings: ModelSettings) -> None:
        super().__init__()
        if hasattr(self, "communicate") or type(self).forward is not Method.forward:
            raise BadInputError(
                f"{type(self).__name__} defines communicate or forward, which nothing calls; write it as emit and "
                "absorb, as CHANGELOG.md shows, and its saved runs will load"
            )
        self.team = team
        self.hid_size = settings.hid_size
        self.rounds = 0 if type(self).emit is Method.emit else settings.comm_passes
        self.output_size = settings.hid_size  # of `read_out`
        make = CELLS[settings.memory]
        self.shared_cell |= self.shared_calls
        if self.shared_cell:
            self.cell = make(self.hid_size)
        else:
            self.cells = ByClass(team, lambda _: make(self.hid_size))
        self.memory_size = (self.cell if self.shared_cell else self.cells[0]).state_size

    def begin(self, features: Any, context: Context) -> Any:
        return features

    def emit(self, features: Any, context: Context) -> Message | Tensor:
        """A tensor stands for `Message(tensor)`."""
        raise NotImplementedError("a method with rounds of messages must define emit")

    def absorb(self, features: Any, inbox: Inbox, context: Context) -> Any:
        """The new features, alone or as `Absorbed`."""
        raise NotImplementedError("a method that defines emit must define absorb too")

    def read_out(self, features: Any) -> Tensor:
        """What the action heads and the critic read: `[batch, agents, output_size]`."""
        output: Tensor = features[..., : self.hid_size] if self.feeds_memory else features
        return output

    def initial_memory(self, zeros: Tensor) -> Any:
        """Given `[envs, agents, memory_size]` zeros, return them; or with `feeds_memory`, a named tuple of zeros."""
        return zeros

    @classmethod
    def pair_size(cls, settings: ModelSettings) -> int:
        """About how many numbers a round holds for each pair of agents, for the estimate of memory."""
        return 5 * settings.num_heads

    def remember(self, encoded: list[Tensor], memory: Tensor, keep: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each class's hidden states over a segment, and the memory after it. See `cells` for the shapes."""
        if self.shared_cell:
            hidden, memory = self.cell(join(encoded), memory, keep)
            return split(hidden, self.team), memory
        parts = zip(self.cells, encoded, split(memory, self.team, 1), split(keep, self.team), strict=True)
        outputs, states = zip(*(cell(*inputs) for cell, *inputs in parts), strict=True)
        return list(outputs), join(states, 1)


def reads_memory(method: Method) -> bool:
    if method.feeds_memory or type(method).remember is not Method.remember:
        return True
    return type(method.cell if method.shared_cell else method.cells[0]) is not Cell
