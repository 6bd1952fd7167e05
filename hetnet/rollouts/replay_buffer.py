"""`ReplayBuffer`: one worker's share of the latest segments."""

import zlib
from typing import Any, TypeVar

import torch
from torch import Tensor

from hetnet.distributed.shared_memory import Allocate, Layout, map_buffers, memory_file
from hetnet.system.devices import send_to
from hetnet.system.errors import warn
from hetnet_envs.support.records import refill, tensors_of

State = dict[str, Any]
Segment = TypeVar("Segment")  # a record of `[time, envs, ...]` tensors


def _private_memory(layout: Layout) -> dict[str, Tensor]:
    with memory_file() as file:  # its pages cost nothing until they are filled
        return map_buffers(layout, file.fileno())


def _form(fields: list[Tensor]) -> list[object]:
    return [(len(field), field.shape[2:], field.dtype) for field in fields]


class ReplayBuffer:
    """A ring of `capacity` segments, each from one environment. It lies in the CPU's memory, whatever the device."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.allocate: Allocate = _private_memory
        self._fields: list[Tensor] = []  # [time, capacity, ...]
        self._added, self._played_under = torch.zeros((), dtype=torch.long), torch.zeros((), dtype=torch.long)
        self.conditions = 0  # a checksum of the reset options that callbacks have set; a change empties the buffer
        self._arriving: tuple[list[Tensor], Tensor, int] | None = None  # from a GPU: the arguments of `_store`
        self._warnings: set[str] = set()

    def size(self) -> Tensor:
        self._store_arrivals()
        return self._added.clamp(max=self.capacity)

    def add(self, segment: object, finite: Tensor) -> None:
        """Store each environment's segment. Those that are not `finite` are left out, or they would spoil updates."""
        self._store_arrivals()
        fields = tensors_of(segment)
        if finite.is_cuda:  # the copies only start here, and the host waits for them when it next uses the buffer
            self._arriving = [field.to("cpu", non_blocking=True) for field in fields], finite, self.conditions
        else:
            self._store(fields, finite, self.conditions)

    def _store_arrivals(self) -> None:
        if self._arriving:
            (fields, finite, conditions), self._arriving = self._arriving, None
            # This last copy blocks. A GPU works in order, so the fields have arrived once it has.
            self._store(fields, finite.cpu(), conditions)

    def _store(self, fields: list[Tensor], finite: Tensor, conditions: int) -> None:
        if not finite.all():
            self._warn_once("the replay buffer leaves out steps that hold NaN or infinity")
            fields = [field[:, finite] for field in fields]
        fields = [field[:, -self.capacity :] for field in fields]
        if _form(fields) != _form(self._fields):
            if self._fields:
                self._warn_once("the saved replay buffer does not fit these settings, so it starts empty")
            self._open(fields)
        if self._played_under != conditions:
            self._added.zero_()
            self._played_under.fill_(conditions)
        places = (self._added + torch.arange(fields[0].shape[1])) % self.capacity
        for stored, new in zip(self._fields, fields, strict=True):
            stored.index_copy_(1, places, new)
        self._added += len(places)  # last, so that the next worker overwrites whatever a killed one left half written

    def sample(self, count: int, like: Segment) -> Segment:
        """Draw `count` segments uniformly, with replacement. `like` gives the structure and the device."""
        chosen = (torch.rand(count, dtype=torch.float64) * self.size()).long()
        device = tensors_of(like)[0].device
        return refill(like, [send_to(device, stored.index_select(1, chosen)) for stored in self._fields])

    def state_dict(self) -> State:
        self._store_arrivals()
        fields = [stored[:, : int(self.size())] for stored in self._fields]
        return {"fields": fields, "added": int(self._added), "conditions": int(self._played_under)}

    def load_state_dict(self, state: State) -> None:
        self._store_arrivals()
        if not (fields := state["fields"]):
            return
        count, conditions = fields[0].shape[1], state.get("conditions", self.conditions)
        if count != min(state["added"], self.capacity):  # the capacity has changed
            fields = [field[:, -self.capacity :] for field in _oldest_first(state)]
            state, count = {"added": fields[0].shape[1]}, fields[0].shape[1]
        self._open(fields)
        for stored, saved in zip(self._fields, fields, strict=True):
            stored[:, :count] = saved
        self._added.fill_(state["added"])
        self._played_under.fill_(conditions)

    def _open(self, like: list[Tensor]) -> None:
        shapes = [((len(field), self.capacity, *field.shape[2:]), field.dtype) for field in like]
        layout = {str(index): shape for index, shape in enumerate(shapes)}
        header = dict.fromkeys(["signature", "added", "conditions"], ((), torch.long))
        signature, self._added, self._played_under, *self._fields = self.allocate({**header, **layout}).values()
        if signature != (expected := zlib.crc32(repr(layout).encode())):  # what an earlier worker left is of no use
            self._added.zero_()
            signature.fill_(expected)

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            warn(text)


def share_out(states: list[State], count: int) -> list[State | None]:
    """Deal the segments in some workers' saved buffers out to `count` workers."""
    if not (held := [_oldest_first(state) for state in states if state["fields"]]):
        return [None] * count
    shares: list[State | None] = []
    conditions = {name: value for name, value in states[0].items() if name == "conditions"}
    for rank in range(count):
        parts = [[field[:, rank::count] for field in fields] for fields in held]
        joined = [torch.cat(by_worker, 1) for by_worker in zip(*parts, strict=True)]
        shares.append({"fields": joined, "added": joined[0].shape[1], **conditions})
    return shares


def _oldest_first(state: State) -> list[Tensor]:
    return [field.roll(-state["added"], 1) for field in state["fields"]]
