"""The channel: everything that crosses between agents, and all noise that shapes an action, goes through it.

That is what lets it count the bits, and lets PPO score an action again under the very same noise.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from hetnet.policies.links import Links
from hetnet_envs.support.records import map_tensors

BITS_PER_NUMBER = 32


class Round(NamedTuple):
    """One round of messages, kept for study."""

    messages: Tensor  # [time, envs, senders, ...]
    attention: Tensor  # [time, envs, receivers, senders, heads]


class Channel:
    """The links of a stretch of steps. Tensors are `[time, envs, agents, ...]`, and `links` is a mask.

    Its shape is `[time, envs, receivers, senders]`, with 1 for time and envs where nothing varies.
    """

    def __init__(
        self,
        links: Links,
        shape: torch.Size,
        complete: bool,
        replay: Sequence[Tensor] | None = None,
        greedy: bool = False,
        tracing: bool = False,
    ) -> None:
        self.links = links.open
        self.complete = complete  # everyone hears everyone else, so masks can be skipped
        self.tracing = tracing
        self.rounds: list[Round] = []
        self.draws: list[Tensor] = [] if replay is None else list(replay)
        self.used = torch.zeros_like(links.open)
        self.bits: Tensor | float = 0.0
        self.log_prob: Tensor | float = 0.0  # of the extra actions taken through `choose`
        self.entropy: Tensor | float = 0.0
        self.shape = shape  # [time, envs, agents]
        self._links, self._greedy = links, greedy
        self._replaying = replay is not None
        self._next_draw = 0

    def send(self, messages: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Offer one round of real-valued messages, over the `wanted` links if given. Returns the links that deliver."""
        links = self.open(BITS_PER_NUMBER * messages.shape[-1], wanted)
        if self.tracing:
            self.rounds.append(Round(messages, links.expand(*self.shape, -1)[..., None].float()))
        return links

    def open(self, bits: int, wanted: Tensor | None = None) -> Tensor:
        """As `send`, for a message of that many bits that is delivered whole or not at all."""
        links = self.links if wanted is None else self.links & wanted
        self._count(bits, links)
        if (loss := self._links.loss) is None:
            return links
        return links & (self._draw(lambda: torch.rand_like(loss)) >= loss)

    def send_bits(self, bits: Tensor) -> Tensor:
        """Offer messages of ±1. Returns them as they arrive: `[time, envs, receivers or 1, senders, bits]`."""
        self._count(bits.shape[-1], self.links)
        received = bits.unsqueeze(2)
        if self._links.loss is None:
            return received
        chance = self._links.loss[..., None].expand(*self.shape, *bits.shape[2:])
        return torch.where(self._draw(lambda: torch.rand_like(chance) < chance), -received, received)

    def show_attention(self, attention: Tensor) -> None:
        """Record the `[time, envs, receivers, senders]` weights that the last `send` was heard with."""
        if self.tracing:
            self.rounds[-1] = self.rounds[-1]._replace(attention=attention.expand(*self.shape, -1)[..., None])

    def binarize(self, logits: Tensor, noisy: bool = True) -> Tensor:
        """0 or 1, with a sigmoid's gradient: the straight-through Gumbel-softmax over two values, or a threshold."""
        if noisy and not self._greedy:
            logits = logits + self._draw(lambda: torch.rand_like(logits).logit_(1e-6))  # two Gumbels' difference
        soft = logits.sigmoid()
        return (logits > 0) + (soft - soft.detach())

    def choose(self, logits: Tensor) -> Tensor:
        """An extra yes-or-no action for each agent, trained by the policy gradient."""
        choice = self._draw(lambda: logits > 0 if self._greedy else torch.rand_like(logits) < logits.sigmoid())
        yes, no = logsigmoid(logits), logsigmoid(-logits)
        self.log_prob = self.log_prob + torch.where(choice, yes, no)
        self.entropy = self.entropy - yes.exp() * yes - no.exp() * no
        return choice

    def steps(self) -> Iterator["Channel"]:
        """The channel of each step in turn, for a method whose messages feed its memory."""
        if not self._replaying:  # acting takes one step at a time
            yield self
            return
        pending = [draw.split(1) for draw in self.draws[self._next_draw :]]
        shape, steps = torch.Size([1, *self.shape[1:]]), []
        for time in range(self.shape[0]):
            links = map_tensors(lambda own, t=time: own[t : t + 1] if len(own) > 1 else own, self._links)
            steps.append(Channel(links, shape, self.complete, [draw[time] for draw in pending]))
            yield steps[-1]
        self._next_draw += steps[0]._next_draw
        if isinstance(steps[0].log_prob, Tensor):
            self.log_prob = self.log_prob + torch.cat([torch.as_tensor(step.log_prob) for step in steps])
            self.entropy = self.entropy + torch.cat([torch.as_tensor(step.entropy) for step in steps])

    def traffic(self) -> Tensor:
        """For each copy at the one step acted: bits sent, links in use, and links possible. `[envs, 3]`"""
        bits = self.bits if isinstance(self.bits, Tensor) else self.used.new_zeros(1, 1)
        totals = bits.float(), self.used.sum((2, 3)).float(), self._links.possible.sum((2, 3)).float()
        return torch.stack([total[0].expand(self.shape[1]) for total in totals], -1)

    def _count(self, bits: int, links: Tensor) -> None:
        if not self._replaying:
            self.bits = self.bits + bits * links.any(-2).sum(-1)
            self.used = self.used | links

    def _draw(self, draw: Callable[[], Tensor]) -> Tensor:
        if not self._replaying:
            with torch.no_grad():
                self.draws.append(draw())
        self._next_draw += 1
        return self.draws[self._next_draw - 1]
