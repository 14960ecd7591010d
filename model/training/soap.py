"""SOAP (Vyas et al., 2024): AdamW in the eigenvectors of the gradients' covariance along each axis of a weight."""

import torch
from torch import Tensor
from torch.nn import Parameter

BETAS = 0.9, 0.95


def rotate(x: Tensor, bases: list[Tensor]) -> Tensor:
    """Multiply each axis of `x` but the first by its basis. Each product moves its axis to the end."""
    for basis in bases:
        x = (x.flatten(2).mT @ basis).view(len(x), *x.shape[2:], -1)
    return x


def eigenvectors(covariance: Tensor) -> Tensor:
    x = (covariance / covariance.amax((1, 2), keepdim=True)).nan_to_num().cpu()  # MPS has no eigh
    return torch.linalg.eigh(x + 1e-7 * torch.eye(x.shape[1]))[1].to(covariance.device)  # type: ignore[no-any-return]


class Soap(torch.optim.Optimizer):
    """Only `rotated` are rotated: kernels by output, input and place, and each strip's matrix by row and column."""

    def __init__(self, weights: list[Parameter], rotated: list[Parameter], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 1e-3, "weight_decay": weight_decay})
        self.rotated = set(rotated)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            grad = weight.grad.flatten(2)[None] if weight.dim() == 4 else weight.grad
            state = self.state[weight] = self.state[weight] or {
                "count": 0,
                "mean": torch.zeros_like(grad),
                "square": torch.zeros_like(grad),
                "covariances": [grad.new_zeros(len(grad), n, n) for n in grad.shape[1:] if weight in self.rotated],
            }
            for axis, covariance in enumerate(state["covariances"], 1):
                rows = grad.movedim(axis, 1).flatten(2)
                covariance.baddbmm_(rows, rows.mT, beta=BETAS[1], alpha=1 - BETAS[1])
            count = state["count"] = state["count"] + 1
            if count % 20 == 1 or count in (3, 6, 11):  # they turn slowly, once under way
                state["bases"] = [eigenvectors(covariance) for covariance in state["covariances"]]
            bases = state["bases"]
            mean = state["mean"].lerp_(grad, 1 - BETAS[0])
            square = state["square"].lerp_(rotate(grad, bases).square(), 1 - BETAS[1])
            if count > 1:  # in its own eigenvectors, most of the first gradient is rounding error
                update = rotate(rotate(mean, bases) / (square.sqrt() + 1e-12), [basis.mT for basis in bases])
                rate = group["lr"] * (1 - BETAS[1] ** count) ** 0.5 / (1 - BETAS[0] ** count)
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.view_as(weight), alpha=rate)
