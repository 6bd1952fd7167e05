"""The heads of the algorithms that learn action values."""

import math

import torch
from torch import Tensor, nn

from hetnet.layers.by_class import join
from hetnet.networks.heads import FORBIDDEN, ActionHead
from hetnet.ops import Linear, draw
from hetnet.ops.distributions import LOG_SQRT_2PI
from hetnet_envs.spaces import Space

LOG_DEVIATIONS = -5.0, 2.0  # the least and the most


class ExploringHead(ActionHead):
    """It explores as much as the scalar `epsilon` says, which is 0 in a saved policy."""

    def __init__(self, space: Space, feature_size: int, uniform: bool = False) -> None:
        super().__init__(space, feature_size, uniform)
        self.log_deviation = None


class QHead(ExploringHead):
    """A value for each option of each choice. An action's value is the sum over its choices (Tavakoli et al., 2018)."""

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        return super().forward(nn.functional.layer_norm(features, features.shape[-1:]), mask)

    def greedy(self, values: Tensor) -> Tensor:
        return join([options.argmax(-1, keepdim=True) for options in self._parts(values)[0]], -1)

    def value(self, values: Tensor, action: Tensor) -> Tensor:
        """Q(a), `[...]`. Where a mask allows nothing, it is 0."""
        by_choice = zip(self._parts(values)[0], action.split(1, -1), strict=True)
        chosen = join([options.gather(-1, index) for options, index in by_choice], -1)
        return torch.where(chosen > FORBIDDEN, chosen, 0).sum(-1)

    @torch.no_grad()
    def sample(self, outputs: Tensor, greedy: bool) -> Tensor:
        """Each choice is the best, or with the chance `epsilon` any that is allowed."""
        if greedy and not self.uniform:
            return self.greedy(outputs)
        allowed = self._parts(torch.where(outputs > FORBIDDEN, 0, outputs))[0]
        at_random = join([draw(logits)[..., None] for logits in allowed], -1)
        explores = torch.rand(at_random.shape, device=outputs.device) < self.scalars["epsilon"]
        return at_random if self.uniform else torch.where(explores, at_random, self.greedy(outputs))

    def sample_with(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self.greedy(outputs + self.scalars["epsilon"] * noise)


class DeterministicHead(ExploringHead):
    """a = tanh(output), and while exploring, normal noise of the deviation `epsilon`."""

    @torch.no_grad()
    def sample(self, outputs: Tensor, greedy: bool) -> Tensor:
        if self.uniform:
            return 2 * torch.rand_like(outputs) - 1
        return outputs.tanh() if greedy else self.sample_with(outputs, torch.randn_like(outputs))

    def sample_with(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return (outputs.tanh() + self.scalars["epsilon"] * noise).clamp(-1, 1)


class SquashedGaussianHead(ActionHead):
    """a = tanh(u), with u ~ N(mean, deviation). Its outputs are the means, then what sets the deviations."""

    def __init__(self, space: Space, feature_size: int, uniform: bool = False) -> None:
        super().__init__(space, feature_size, uniform)
        self.log_deviation = None
        self.linear = Linear(feature_size, 2 * self.numbers, exact=True)
        nn.init.orthogonal_(self.linear.weight, gain=0.01)
        nn.init.zeros_(self.linear.bias)

    def _gaussian(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The means and the log deviations, which start near 0."""
        (means, raw), (least, most) = outputs.split(self.numbers, -1), LOG_DEVIATIONS
        return means, least + (most - least) * (raw + math.log(-least / most)).sigmoid()

    def rsample(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A sample that carries a gradient, and its log density (Haarnoja et al., 2018, equation 21):

        log pi(a) = sum of log N(u) - log(1 - tanh(u)^2), where the last term is 2 (log 2 - u - softplus(-2 u)).
        """
        means, log_deviation = self._gaussian(outputs)
        u = means + log_deviation.exp() * noise
        log_normal = -noise.square() / 2 - log_deviation - LOG_SQRT_2PI
        return u.tanh(), (log_normal - 2 * (math.log(2) - u - nn.functional.softplus(-2 * u))).sum(-1)

    @torch.no_grad()
    def sample(self, outputs: Tensor, greedy: bool) -> Tensor:
        means = outputs[..., : self.numbers]
        if self.uniform:
            return 2 * torch.rand_like(means) - 1
        return means.tanh() if greedy else self.sample_with(outputs, torch.randn_like(means))

    def sample_with(self, outputs: Tensor, noise: Tensor) -> Tensor:
        means, log_deviation = self._gaussian(outputs)
        return (means + log_deviation.exp() * noise).tanh()
