"""Late messages: what each agent sent in the last steps, and the newest of it that each receiver has."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Sent(NamedTuple):
    """One round's messages over the last `max_age` steps, oldest first."""

    parts: list[Tensor]  # [envs, max_age, senders, width]: one, or one for each class of receivers
    spoke: Tensor  # [envs, max_age, senders]: 0 where the sender kept silent


class Delayed(NamedTuple):
    """The hidden state of a team whose messages may be late."""

    memory: Any  # the method's
    history: list[Sent]  # by round


class Timeline:
    """One round's messages from before a stretch of steps to its end. Gradients reach back to a message's own step."""

    def __init__(self, before: Sent, parts: list[Tensor], spoke: Tensor, arrivals: Tensor) -> None:
        """The others are `[batch, ...]`, where the batch counts the copies of one step after those of another."""
        envs, max_age, agents = before.spoke.shape

        def extend(earlier: Tensor, now: Tensor) -> Tensor:
            return torch.cat([earlier, torch.unflatten(now, 0, (-1, envs)).transpose(0, 1)], 1)

        self._parts, spoke = list(map(extend, before.parts, parts)), extend(before.spoke, spoke.to(before.spoke))
        steps, device = len(arrivals) // envs, arrivals.device
        self.after = Sent([part[:, steps:] for part in self._parts], spoke[:, steps:])

        spoke_by_age = torch.stack([spoke[:, max_age - age :][:, :steps] > 0 for age in range(max_age + 1)], -1)
        readable = arrivals & spoke_by_age.transpose(0, 1).flatten(0, 1)[:, None]
        freshness = (readable * (max_age + 1 - torch.arange(max_age + 1, device=device))).amax(-1)
        # Both are [batch, receivers, senders].
        self.mask, self.age = freshness > 0, max_age + 1 - freshness.clamp(min=1)

        copy, time, sender = (torch.arange(size, device=device) for size in (envs, steps, agents))
        present = (copy * (max_age + steps) + max_age + time[:, None]).view(-1, 1, 1)
        self._rows = (present - self.age) * agents + sender

    def newest(self, group: int, receivers: slice, senders: slice) -> Tensor:
        """`[batch, receivers, senders, width]`; meaningless outside `mask`."""
        part, rows = self._parts[group if len(self._parts) > 1 else 0], self._rows[:, receivers, senders]
        return part.flatten(0, 2).index_select(0, rows.flatten()).view(*rows.shape, -1)
