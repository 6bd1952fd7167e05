"""Late messages: what each agent sent in the last steps, and the newest of it that each receiver has."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.communication.neighbors import of_senders
from hetnet_envs.support.records import map_tensors


class Sent(NamedTuple):
    """One round's messages over the last `max_age` steps, oldest first."""

    parts: list[Tensor]  # [envs, max_age, senders, width]: one, or one for each class of receivers
    spoke: Tensor  # [envs, max_age, senders]: 0 where the sender kept silent
    positions: Tensor | None = None  # [envs, max_age, senders, COORDINATES], with `--comm_offsets`


class Delayed(NamedTuple):
    """The hidden state of a team whose messages may be late."""

    memory: Any  # the method's
    history: list[Sent]  # by round


class Timeline:
    """One round's messages, before and during a segment. Gradients reach back to the step that sent a message."""

    def __init__(self, before: Sent, now: Sent, arrivals: Tensor, senders: Tensor | None = None) -> None:
        """`now`, `arrivals` and `senders` are `[batch, ...]`, where the batch is `[time, envs]` flattened.

        `senders` are the sparse transport's neighbour lists.
        """
        envs, max_age, agents = before.spoke.shape

        def extend(earlier: Tensor, later: Tensor) -> Tensor:
            return torch.cat([earlier, torch.unflatten(later.to(earlier), 0, (-1, envs)).transpose(0, 1)], 1)

        self.sent = map_tensors(extend, before, now)
        steps, device = len(arrivals) // envs, arrivals.device
        self.after = map_tensors(lambda whole: whole[:, steps:], self.sent)

        by_age = [self.sent.spoke[:, max_age - age :][:, :steps] > 0 for age in range(max_age + 1)]
        spoke = torch.stack(by_age, -1).transpose(0, 1).flatten(0, 1)
        readable = arrivals & (spoke[:, None] if senders is None else of_senders(spoke, senders))
        freshness = (readable * (max_age + 1 - torch.arange(max_age + 1, device=device))).amax(-1)
        # Both are [batch, receivers, places].
        self.mask, self.age = freshness > 0, max_age + 1 - freshness.clamp(min=1)

        env, time, everyone = (torch.arange(size, device=device) for size in (envs, steps, agents))
        present = (env * (max_age + steps) + max_age + time[:, None]).view(-1, 1, 1)
        self._rows = (present - self.age) * agents + (everyone if senders is None else senders)

    def newest(self, group: int, receivers: slice, places: slice) -> Tensor:
        """The newest message on each link, `[batch, receivers, places, width]`; meaningless outside `mask`."""
        return self.pick(self.sent.parts[group if len(self.sent.parts) > 1 else 0], receivers, places)

    def pick(self, whole: Tensor, receivers: slice = slice(None), places: slice = slice(None)) -> Tensor:
        """From any tensor of `sent`, the entries that go with each link's newest message."""
        rows = self._rows[:, receivers, places]
        return whole.flatten(0, 2).index_select(0, rows.flatten()).view(*rows.shape, -1)
