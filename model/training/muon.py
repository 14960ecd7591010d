"""Muon (Jordan et al., 2024) for the convolutions that see frames, and AdamW for everything else."""

import torch
from torch import Tensor
from torch.nn import Parameter


def orthogonalise(x: Tensor) -> Tensor:
    """Push every singular value towards 1, by five Newton-Schulz steps."""
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        square = x @ x.T
        x = 3.4445 * x + (2.0315 * square @ square - 4.775 * square) @ x
    return x


class Muon(torch.optim.AdamW):
    """torch.optim.Muon takes only matrices, and would need a second optimiser beside it."""

    def __init__(self, weights: list[Parameter], kernels: list[Parameter], gain: float, weight_decay: float) -> None:
        super().__init__(weights, betas=(0.9, 0.95), weight_decay=weight_decay)
        self.kernels, self.gain = kernels, gain  # Muon's learning rate is `gain` times AdamW's

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        with torch.no_grad():
            for kernel in self.kernels:
                if (grad := kernel.grad) is None:
                    continue
                kernel.grad = None  # so that AdamW passes over it
                state = self.state[kernel] = self.state[kernel] or {"step": torch.zeros(()), "momentum": 0 * grad}
                direction = grad.lerp(state["momentum"].lerp_(grad, 0.1), 0.9)  # Nesterov's
                rate = self.gain * self.param_groups[0]["lr"]
                kernel.sub_(orthogonalise(direction.flatten(1)).view_as(kernel), alpha=rate)
        super().step()
