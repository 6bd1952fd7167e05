"""`Channel`: the adapter for methods that override `communicate` or `forward`, and read the others' tensors."""

from collections.abc import Iterator

import torch
from torch import Tensor

from hetnet.communication.links import Links
from hetnet.communication.messages import BITS_PER_NUMBER
from hetnet.communication.noise import Choice, Noise, Tape
from hetnet.communication.tracing import RoundTrace
from hetnet.communication.traffic import no_traffic
from hetnet.communication.transport import bit_flips, lose_messages
from hetnet_envs.support.records import map_tensors


class Channel:
    """Tensors are `[time, envs, agents, ...]`, and `shape` is those three sizes.

    Masks, such as `links`, are `[time, envs, receivers, senders]`, with 1 for time and envs where nothing varies.
    """

    def __init__(
        self, links: Links, shape: torch.Size, complete: bool, tape: Tape, noiseless: bool, tracing: bool
    ) -> None:
        self.links = links.open if links.arrivals is None else links.arrivals[..., 0]  # one fate for the whole step
        self.shape, self.complete, self.tracing = shape, complete and links.arrivals is None, tracing
        self._links, self._tape, self._noise = links, tape, Noise(tape, noiseless)
        self._flat = map_tensors(lambda whole: whole.flatten(0, 1), links)
        self._traffic = no_traffic(self._flat)
        self._trace: list[RoundTrace] = []

    def send(self, messages: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Offer one round of real-valued messages, over the `wanted` links if given. Returns the links that deliver."""
        links = self.open(BITS_PER_NUMBER * messages.shape[-1], wanted)
        if self.tracing:
            self._trace.append(RoundTrace(messages[0], links.expand(*self.shape, -1)[0, ..., None].float()))
        return links

    def open(self, bits: int, wanted: Tensor | None = None) -> Tensor:
        """As `send`, for a message of that many bits that is delivered whole or not at all."""
        self._count(bits, self._links.open if wanted is None else self._links.open & wanted)
        carried = self.links if wanted is None else self.links & wanted
        if self._flat.loss is None:
            return carried
        return carried & self._by_step(lose_messages(self._flat.open, self._flat.loss, self._tape))

    def send_bits(self, bits: Tensor) -> Tensor:
        """Offer messages of ±1. Returns them as they arrive: `[time, envs, receivers or 1, senders, bits]`."""
        self._count(bits.shape[-1], self._links.open)
        received = bits.unsqueeze(2)
        if self._flat.loss is None:
            return received
        return torch.where(self._by_step(bit_flips(self._flat.loss, bits.shape[-1], self._tape)), -received, received)

    def show_attention(self, attention: Tensor) -> None:
        """Record the `[time, envs, receivers, senders]` weights that the last `send` was heard with."""
        if self.tracing:
            self._trace[-1] = self._trace[-1]._replace(attention=attention.expand(*self.shape, -1)[0, ..., None])

    def binarize(self, logits: Tensor, noisy: bool = True) -> Tensor:
        """0 or 1, with a straight-through gradient."""
        return self._by_step(self._noise.binarize(logits.flatten(0, 1), noisy))

    def choose(self, logits: Tensor) -> Tensor:
        """An extra yes-or-no action for each agent, trained by the policy gradient."""
        return self._by_step(self._noise.choose(logits.flatten(0, 1), delayed=True))

    def steps(self) -> Iterator["Channel"]:
        """The channel of each step in turn, for a method whose messages feed its memory. Run it to its end."""
        if not self._tape.replays:  # acting takes one step at a time
            yield self
            return
        pending, steps = [self._by_step(draw) for draw in self._tape.draws[self._tape.position :]], []
        for time in range(self.shape[0]):
            tape = Tape(self.shape[1], [draw[time] for draw in pending])
            steps.append(
                Channel(self._links.at(time), torch.Size([1, *self.shape[1:]]), self.complete, tape, False, False)
            )
            yield steps[-1]
        self._tape.position += steps[0]._tape.position
        for choices in zip(*(step._noise.choices for step in steps), strict=True):
            log_probs, entropies, _ = zip(*choices, strict=True)
            self._noise.choices.append(Choice(torch.cat(log_probs), torch.cat(entropies), delayed=True))

    def _by_step(self, flat: Tensor) -> Tensor:
        return torch.unflatten(flat, 0, self.shape[:2])

    def _count(self, bits: int, offered: Tensor) -> None:
        if not self._tape.replays:
            self._traffic = self._traffic.plus(bits * offered[0].any(1), offered[0])
