"""A list of parameters as one flat vector."""

from collections.abc import Callable, Mapping
from functools import cached_property, reduce

import torch
from torch import Tensor

from hetnet.ops.clipping import clip_gradient
from hetnet.system.devices import send_to

GradientHooks = Mapping[int, Callable[[Tensor], Tensor | None]]  # as `Tensor.register_hook` keeps them


class FlatParameters:
    def __init__(self, params: list[Tensor]) -> None:
        self.params = params
        self.sizes = [param.numel() for param in params]
        self.size = sum(self.sizes)
        self.dtype = reduce(torch.promote_types, (param.dtype for param in params), torch.float32)
        self.device = params[0].device
        # The flat gradient, then one flag for each parameter that says whether it got any.
        self.row = torch.zeros(self.size + len(params), dtype=self.dtype, device=self.device)
        self._viewed: tuple[Tensor, list[Tensor]] | None = None

    @torch.no_grad()
    def read(self) -> Tensor:
        return torch.cat([param.reshape(-1) for param in self.params]).to(self.dtype)

    @torch.no_grad()
    def read_into(self, vector: Tensor) -> None:
        if vector.device == self.device:
            torch._foreach_copy_(self._views_of(vector), self.params)
        else:  # one copy, and not one for each parameter
            vector.copy_(self.read())

    @torch.no_grad()
    def write(self, vector: Tensor) -> None:
        torch._foreach_copy_(self.params, self._views_of(vector.to(self.device)))

    def _views_of(self, vector: Tensor) -> list[Tensor]:
        if self._viewed is None or self._viewed[0] is not vector:  # mostly the same shared buffer, so keep its views
            self._viewed = vector, self._shaped(vector)
        return self._viewed[1]

    def clear_gradients(self) -> None:
        for param in self.params:
            param.grad = None

    @torch.no_grad()
    def gather_gradients(self) -> tuple[bool, ...]:
        """Move the parameters' gradients into the row. Returns which of them had one."""
        touched = tuple(param.grad is not None for param in self.params)
        for param, part in zip(self.params, self.gradients, strict=True):
            if param.grad is None:
                part.zero_()
            else:
                part.copy_(param.grad.to_dense())
        self.row[self.size :] = send_to(self.device, torch.tensor(touched))
        self.clear_gradients()
        return touched

    def apply_hooks(self, param: Tensor, hooks: GradientHooks, steps: float) -> None:
        """Pass a parameter's part of the row through hooks, which see the mean over the steps."""
        part = next(part for known, part in zip(self.params, self.gradients, strict=True) if known is param)
        mean = part / steps
        for hook in list(hooks.values()):
            mean = mean if (changed := hook(mean)) is None else changed
        part.copy_(mean * steps)

    def set_gradients(self, steps: float, max_norm: float) -> float:
        """Divide the row by `steps`, clip it, and make it the parameters' gradients. Returns the unclipped norm."""
        norm = clip_gradient(self.row[: self.size], steps, max_norm)
        for param, part, touched in zip(self.params, self.gradients, self.row[self.size :].tolist(), strict=True):
            # To an optimizer with momentum or decay, zeros are not the same as no gradient.
            if not touched:
                param.grad = None
            elif param.grad is not part:  # fused optimizers need a gradient laid out like its parameter
                param.grad = part.to(param) if param.is_contiguous() else torch.empty_like(param).copy_(part)
        return norm

    @cached_property
    def gradients(self) -> list[Tensor]:
        """Each parameter's part of the row."""
        return self._shaped(self.row[: self.size])

    def _shaped(self, vector: Tensor) -> list[Tensor]:
        return [part.view(param.shape) for part, param in zip(vector.split(self.sizes), self.params, strict=True)]
