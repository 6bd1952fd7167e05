"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient statistics.

For a matrix with gradient G, where Q_L and Q_R hold the eigenvectors of the running means of G G^T and G^T G:

    G' = Q_L^T G Q_R,    W <- W - lrate Q_L adam(G') Q_R^T

Weak but steady directions of the gradient are then learned as fast as strong ones.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hetnet.algorithms.optimizers import Uncompiled
from hetnet.algorithms.optimizers.sharing import share_out
from hetnet.ops import library

MAX_SIDE = 512  # a longer side keeps its own axes, since eigenvectors cost the cube of it
SIDES = ("left", "right")


def _rotate(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    matrix = state["left_basis"].t() @ matrix if "left" in state else matrix
    return matrix @ state["right_basis"] if "right" in state else matrix


def _rotate_back(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    matrix = state["left_basis"] @ matrix if "left" in state else matrix
    return matrix @ state["right_basis"].t() if "right" in state else matrix


def _for_kernel(param: Any, state: dict[str, Any]) -> list[int] | None:
    """A `SoapState` of `csrc/learning.h`; None if the kernel cannot take this parameter."""
    bases = map(state.get, ("left", "left_basis", "right", "right_basis"))
    tensors = [param, param.grad, state["mean"], state["square"], *bases]
    if not (library.serves(param) and all(tensor is None or tensor.is_contiguous() for tensor in tensors)):
        return None
    shape = param.shape if param.dim() == 2 else (1, param.numel())
    return [*shape, state["step"], *(0 if tensor is None else tensor.data_ptr() for tensor in tensors)]


class Soap(Uncompiled):
    """Parameters that are not matrices get plain Adam. Eigenvectors are found afresh every `refresh` steps."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
        refresh: int = 20,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "refresh": refresh})

    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            costs = [self._begin(param, group) for param in params]
            share_out(partial(self._update_all, group), params, costs, self.threads)
            torch.autograd.graph.increment_version(params)

    def _begin(self, param: Tensor, group: dict[str, Any]) -> int:
        """Count a step, and return about how many multiplications it takes."""
        if not (state := self.state[param]):
            state.update(step=0, mean=torch.zeros_like(param), square=torch.zeros_like(param))
            for side, size in zip(SIDES, param.shape, strict=True) if param.dim() == 2 else ():
                if 1 < size <= MAX_SIDE:
                    state[side] = param.new_zeros(size, size)
                    state[f"{side}_basis"] = torch.eye(size, dtype=param.dtype, device=param.device)
        state["step"] += 1
        sizes = [state[side].shape[0] for side in SIDES if side in state]
        refreshing = 0 if state["step"] % group["refresh"] else sum(5000 * size**2 for size in sizes)
        return 4 * param.numel() * (4 + sum(sizes)) + refreshing

    @torch.no_grad()
    def _update_all(self, group: dict[str, Any], params: list[Any]) -> None:
        rows = []
        for param in params:
            if row := _for_kernel(param, self.state[param]):
                rows.append(row)
            else:
                self._update(param, param.grad, group)
        if rows:
            library.call("soap", len(rows), library.table_of(rows), group["lr"], *group["betas"], group["eps"])
        for state in map(self.state.__getitem__, params):
            for axis, side in enumerate(SIDES):
                if side in state and state["step"] % group["refresh"] == 0:
                    self._refresh(state, side, axis)

    def _update(self, param: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        """The reference for the kernel `soap`."""
        state, (beta1, beta2) = self.state[param], group["betas"]
        step = state["step"]
        mean = _rotate(state["mean"].lerp_(grad, 1 - beta1), state)
        square = state["square"].lerp_(_rotate(grad, state).square(), 1 - beta2)
        unbiased = (1 - beta2**step) ** 0.5
        direction = _rotate_back(mean / square.sqrt().add_(group["eps"] * unbiased), state)
        param.sub_(direction, alpha=group["lr"] * unbiased / (1 - beta1**step))

        for axis, side in enumerate(SIDES):
            if side in state:
                rows = grad.t() if axis else grad
                state[side].addmm_(rows, rows.t(), beta=beta2, alpha=1 - beta2)

    @staticmethod
    def _refresh(state: dict[str, Any], side: str, axis: int) -> None:
        """Recompute the eigenvectors, and carry Adam's second moments over by the overlap of old and new."""
        basis = torch.linalg.eigh(state[side].double()).eigenvectors.to(state[side])
        basis = basis.contiguous()  # as a checkpoint holds it, so that a resumed run rounds alike
        shares = (basis.t() @ state[f"{side}_basis"]).square()
        state["square"] = state["square"] @ shares.t() if axis else shares @ state["square"]
        state[f"{side}_basis"] = basis
