"""Action distributions: a categorical for each discrete choice and a Gaussian for each Box number.

A sample has the columns of `ActionLayout`, with its Box numbers still unclipped and scaled so that the bounds are ±1.
"""

import torch
from torch import Tensor, nn

from hetnet.layers.by_class import join
from hetnet.layers.scalars import Plugin
from hetnet.ops import Linear, draw, score_categorical, score_gaussian
from hetnet_envs.spaces import ActionLayout, Space
from hetnet_envs.support.records import one_hot

FORBIDDEN = -1e9  # finite, so that a mask of all zeros gives a uniform choice and no NaN
HUGE = 1e30  # a bound beyond this stands for no bound


class ActionHead(Plugin):
    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor
    bounded: Tensor  # 1 for each Box number that has both bounds

    def __init__(self, space: Space, feature_size: int, uniform: bool = False) -> None:
        super().__init__()
        layout = ActionLayout(space)
        self.choices, self.numbers, self.uniform = layout.choices, len(layout.low), uniform
        self.size, self.encoded_size, self.points = layout.size, layout.encoded_size, layout.pointed > 0
        # Of a `Pointer`, the last output is added to the logit of each entity, which comes from `Pointing`.
        self.linear = Linear(feature_size, self.encoded_size, exact=True)
        # Small, so that the first policy is close to uniform.
        nn.init.orthogonal_(self.linear.weight, gain=0.01)
        nn.init.zeros_(self.linear.bias)
        self.log_deviation = nn.Parameter(torch.full((self.numbers,), -0.5)) if self.numbers else None
        low, high = torch.tensor(layout.low), torch.tensor(layout.high)
        bounded = (low > -HUGE) & (high < HUGE)
        centre = torch.where(bounded, (low + high) / 2, torch.zeros_like(low).clamp(low, high))
        radius = torch.where(bounded, (high - low) / 2, 1)
        buffers = {"low": low, "high": high, "centre": centre, "radius": radius, "bounded": bounded.float()}
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """The distribution's parameters: every choice's logits, then the means."""
        outputs: Tensor = self.linear(features)
        outputs = outputs * 0 if self.uniform else outputs
        if mask is None or not self.choices:
            return outputs
        return outputs.masked_fill(nn.functional.pad(~mask, (0, self.numbers)), FORBIDDEN)

    def _parts(self, outputs: Tensor) -> tuple[list[Tensor], Tensor]:
        if len(self.choices) == 1 and not self.numbers:
            return [outputs], outputs[..., :0]
        if not self.choices:
            return [], outputs
        *logits, means = outputs.split([*self.choices, self.numbers], -1)
        return logits, means

    @torch.no_grad()
    def sample(self, outputs: Tensor, greedy: bool) -> Tensor:
        greedy = greedy and not self.uniform
        logits, means = self._parts(outputs)
        columns = [(choice.argmax(-1) if greedy else draw(choice))[..., None] for choice in logits]
        if self.log_deviation is not None:
            if self.uniform:
                noise = 2 * torch.rand_like(means) - 1
            else:
                noise = torch.randn_like(means) * self.log_deviation.exp()
            columns.append(means if greedy else means + noise)
        return columns[0] if len(columns) == 1 else torch.cat(columns, -1)

    def sample_with(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """`sample` as a plain function, for export. `[..., size]` noise is Gumbel for options and normal for numbers.

        A subclass that does not override this acts only greedily once exported.
        """
        deviation = torch.ones(0) if self.log_deviation is None else self.log_deviation.exp()
        return self.sample(outputs + torch.cat([torch.ones(sum(self.choices)), deviation]) * noise, greedy=True)

    def score(self, outputs: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        """The sample's log probability and the distribution's entropy, each summed over the columns."""
        logits, means = self._parts(outputs)
        scores = [score_categorical(choice, sample[..., column]) for column, choice in enumerate(logits)]
        if self.log_deviation is not None:
            scores.append(score_gaussian(means, self.log_deviation, sample[..., len(logits) :]))
        log_prob, entropy = (sum(others, first) for first, *others in zip(*scores, strict=True))
        return log_prob, entropy

    def overshoot(self, columns: Tensor) -> Tensor:
        """How far each Box number lies beyond its bounds, from a sample or from the outputs, which end in means."""
        return (columns[..., columns.shape[-1] - self.numbers :].abs() - 1).relu() * self.bounded

    def to_env(self, sample: Tensor) -> Tensor:
        """Box numbers in their own units and within their bounds."""
        if not self.numbers:
            return sample
        indices, numbers = sample.split([len(self.choices), self.numbers], -1)
        return torch.cat([indices, (self.centre + self.radius * numbers).clamp(self.low, self.high)], -1)

    def from_env(self, action: Tensor) -> Tensor:
        """The inverse of `to_env`."""
        if not self.numbers:
            return action.long()
        indices, numbers = action.float().split([len(self.choices), self.numbers], -1)
        scaled = (numbers.clamp(self.low, self.high) - self.centre) / torch.where(self.radius > 0, self.radius, 1)
        return torch.cat([indices, scaled], -1)

    def encode(self, sample: Tensor) -> Tensor:
        """As an input for the next step: one-hot choices, then the numbers."""
        if self.points:
            return one_hot(sample[..., 0].long().clamp(max=self.encoded_size - 1), self.encoded_size)
        parts = [one_hot(sample[..., column].long(), options) for column, options in enumerate(self.choices)]
        if self.numbers:
            parts.append(sample[..., len(parts) :].float().clamp(-1, 1))
        return join(parts, -1)
