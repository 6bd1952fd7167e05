"""Noise that shapes an action. It is recorded, so that PPO can score the action again under the very same noise."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


class Tape:
    """Records `[batch, ...]` random draws, or returns recorded ones in the same order."""

    def __init__(self, batch: int, recorded: Sequence[Tensor] | None = None) -> None:
        self.batch, self.reuses_draws = batch, recorded is not None
        self.draws = list(recorded or ())
        self.position = 0

    def draw(self, sample: Callable[[], Tensor]) -> Tensor:
        if not self.reuses_draws:
            with torch.no_grad():
                self.draws.append(sample())
            if self.draws[-1].shape[:1] != (self.batch,):
                raise ValueError(
                    f"noise must be [batch, ...] with batch {self.batch}, not {list(self.draws[-1].shape)}"
                )
        self.position += 1
        return self.draws[self.position - 1]


class Choice(NamedTuple):
    """One call of `Noise.choose`. `[batch, agents]`"""

    log_prob: Tensor
    entropy: Tensor
    delayed: bool


class Noise:
    """A method's source of randomness. With `noiseless`, each call gives its median, or its likeliest choice."""

    def __init__(self, tape: Tape, noiseless: bool = False) -> None:
        self._tape, self._noiseless = tape, noiseless
        self.choices: list[Choice] = []

    def uniform(self, like: Tensor) -> Tensor:
        """From 0 to 1, in the shape of `like`."""
        return torch.full_like(like, 0.5) if self._noiseless else self._tape.draw(lambda: self._uniform(like))

    def normal(self, like: Tensor) -> Tensor:
        """Standard normal, in the shape of `like`."""
        return torch.zeros_like(like) if self._noiseless else self._tape.draw(lambda: self._normal(like))

    def binarize(self, logits: Tensor, noisy: bool = True, temperature: Tensor | float | None = None) -> Tensor:
        """0 or 1, with a sigmoid's gradient: the straight-through Gumbel-softmax over two values, or a threshold."""
        if noisy and not self._noiseless:
            logits = logits + self._tape.draw(lambda: self._uniform(logits).logit(1e-6))  # two Gumbels' difference
        soft = (logits if temperature is None else logits / temperature).sigmoid()
        return (logits > 0) + (soft - soft.detach())

    def choose(self, logits: Tensor, delayed: bool = False) -> Tensor:
        """Extra yes-or-no actions, `[batch, agents, ...]`, trained by the policy gradient.

        `delayed` promises that they change nothing before the next step, which saves the critic a second pass.
        """
        choice = self._tape.draw(lambda: logits > 0 if self._noiseless else self._uniform(logits) < logits.sigmoid())
        yes, no = logsigmoid(logits), logsigmoid(-logits)
        log_prob, entropy = torch.where(choice, yes, no), -yes.exp() * yes - no.exp() * no
        by_agent = *logits.shape[:2], -1
        self.choices.append(Choice(log_prob.reshape(by_agent).sum(2), entropy.reshape(by_agent).sum(2), delayed))
        return choice

    def _uniform(self, like: Tensor) -> Tensor:
        return torch.rand_like(like)

    def _normal(self, like: Tensor) -> Tensor:
        return torch.randn_like(like)
