"""A list of parameters as one flat vector."""

from functools import reduce

import torch
from torch import Tensor


class FlatParameters:
    """A gradient row holds the flat gradient, then one flag for each parameter that says whether it got any."""

    def __init__(self, params: list[Tensor]) -> None:
        self.params = params
        self.sizes = [param.numel() for param in params]
        self.size = sum(self.sizes)
        self.row_size = self.size + len(params)
        self.dtype = reduce(torch.promote_types, (param.dtype for param in params), torch.float32)
        self.device = params[0].device

    @torch.no_grad()
    def read(self) -> Tensor:
        return torch.cat([param.reshape(-1) for param in self.params]).to(self.dtype)

    @torch.no_grad()
    def write(self, vector: Tensor) -> None:
        torch._foreach_copy_(self.params, self._shaped(vector.to(self.device)))

    def clear_gradients(self) -> None:
        for param in self.params:
            param.grad = None

    def gradient_row(self) -> Tensor:
        """Read afresh each time: `zero_grad` and `backward` replace the tensors behind `.grad`."""
        zero = torch.zeros(1, dtype=self.dtype, device=self.device)
        parts = [
            zero.expand(size) if param.grad is None else param.grad.detach().to_dense().reshape(-1)
            for param, size in zip(self.params, self.sizes, strict=True)
        ]
        touched = torch.tensor([param.grad is not None for param in self.params], dtype=self.dtype, device=self.device)
        return torch.cat([*parts, touched])

    def set_gradients(self, row: Tensor, steps: float, max_norm: float) -> float:
        """Divide the row by `steps`, clip it, and make it the parameters' gradients. Returns the unclipped norm."""
        gradient = row[: self.size].div_(steps)
        norm = float(torch.linalg.vector_norm(gradient, dtype=torch.float64))
        if 0 < max_norm < norm:
            gradient.mul_(max_norm / norm)
        for param, part, touched in zip(self.params, self._shaped(gradient), row[self.size :].tolist(), strict=True):
            # To an optimizer with momentum or decay, zeros are not the same as no gradient.
            if not touched:
                param.grad = None
            else:  # fused optimizers need a gradient laid out like its parameter
                param.grad = part.to(param) if param.is_contiguous() else torch.empty_like(param).copy_(part)
        return norm

    def _shaped(self, vector: Tensor) -> list[Tensor]:
        return [part.view(param.shape) for part, param in zip(vector.split(self.sizes), self.params, strict=True)]
