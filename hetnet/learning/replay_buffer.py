"""`ReplayBuffer`: one worker's share of the latest segments."""

import logging
from typing import Any

import torch
from torch import Tensor

from hetnet.learning.segments import Segment
from hetnet.parallel.shared_memory import Allocate, Layout
from hetnet_envs.support.records import refill, tensors_of

State = dict[str, Any]


def _private_memory(layout: Layout) -> dict[str, Tensor]:
    return {name: torch.zeros(shape, dtype=dtype) for name, (shape, dtype) in layout.items()}


def _form(fields: list[Tensor]) -> list[object]:
    return [(len(it), it.shape[2:], it.dtype) for it in fields]


class ReplayBuffer:
    """A ring of `capacity` segments of one copy each. It lies in the CPU's memory, whatever the device."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.allocate: Allocate = _private_memory
        self._fields: list[Tensor] = []  # [time, capacity, ...]
        self._added = torch.zeros((), dtype=torch.long)

    def size(self) -> Tensor:
        return self._added.clamp(max=self.capacity)

    def add(self, segment: Segment) -> None:
        fields = [it[:, -self.capacity :] for it in tensors_of(segment)]
        if not self._fields:
            self._open(fields)
        elif _form(fields) != _form(self._fields):
            logging.getLogger("hetnet").warning(
                "warning: the saved replay does not fit these settings, so it starts empty"
            )
            self._open(fields)
            self._added.zero_()
        places = (self._added + torch.arange(fields[0].shape[1])) % self.capacity
        for stored, new in zip(self._fields, fields, strict=True):
            stored.index_copy_(1, places, new.cpu())
        self._added += len(places)  # last, so that the next worker overwrites whatever a killed one left half written

    def sample(self, count: int, like: Segment) -> Segment:
        """Uniformly, with replacement. `like` gives the structure and the device."""
        chosen = (torch.rand(count, dtype=torch.float64) * self.size()).long()
        return refill(like, [stored.index_select(1, chosen) for stored in self._fields])

    def state_dict(self) -> State:
        return {"fields": [stored[:, : int(self.size())] for stored in self._fields], "added": int(self._added)}

    def load_state_dict(self, state: State) -> None:
        if not (fields := state["fields"]):
            return
        count = fields[0].shape[1]
        if count != min(state["added"], self.capacity):  # the capacity has changed
            fields = [it[:, -self.capacity :] for it in _oldest_first(state)]
            state, count = {"added": fields[0].shape[1]}, fields[0].shape[1]
        self._open(fields)
        for stored, saved in zip(self._fields, fields, strict=True):
            stored[:, :count] = saved
        self._added.fill_(state["added"])

    def _open(self, like: list[Tensor]) -> None:
        layout = {str(place): ((len(it), self.capacity, *it.shape[2:]), it.dtype) for place, it in enumerate(like)}
        self._added, *self._fields = self.allocate({"added": ((), torch.long), **layout}).values()


def share_out(states: list[State], count: int) -> list[State | None]:
    """Some workers' buffers as those of `count` others."""
    if not (held := [_oldest_first(state) for state in states if state["fields"]]):
        return [None] * count
    shares: list[State | None] = []
    for rank in range(count):
        parts = [[it[:, rank::count] for it in fields] for fields in held]
        joined = [torch.cat(by_worker, 1) for by_worker in zip(*parts, strict=True)]
        shares.append({"fields": joined, "added": joined[0].shape[1]})
    return shares


def _oldest_first(state: State) -> list[Tensor]:
    return [it.roll(-state["added"], 1) for it in state["fields"]]
