"""ReLU, local response normalisation (size 5, beta 0.75) and a 2×2 max pool, in one."""

from typing import Any

import torch
from torch import Tensor, nn

from .pooling import max_pool


class Normalise(torch.autograd.Function):
    """ReLU and LRN on (..., channels). The matrix `neighbours` sums each channel's five, times alpha / size.

    The caller must zero the gradient wherever the result is zero. That is cheaper after the max pool.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, neighbours: Tensor, k: float) -> Tensor:
        x = x.relu()
        root = ((x * x) @ neighbours).add_(k).rsqrt_()
        ctx.save_for_backward(x, root, neighbours)
        return root.sqrt().mul_(root).mul_(x)  # roots are much faster than a power of -0.75

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x, root, neighbours = ctx.saved_tensors
        direct = root.sqrt().mul_(root).mul_(grad)
        through_sum = (direct * x).mul_(root).mul_(root) @ neighbours
        return direct.addcmul_(x, through_sum, value=-1.5), None, None


def normalise_and_pool(norm: nn.LocalResponseNorm, x: Tensor) -> Tensor:
    if x.dtype == torch.bfloat16 and (norm.k, norm.alpha) == (2, 1e-4):
        # In bf16, k + alpha · mean(x²) rounds to k while x stays under 8, so all that LRN does is scale.
        pooled = max_pool(x).relu_()
        if pooled.detach().permute(0, 2, 3, 1).amax() < 8:
            root = x.new_tensor(norm.k).rsqrt()
            return pooled * (root.sqrt() * root)
    channels = torch.arange(x.shape[1])
    neighbours = ((channels[:, None] - channels).abs() <= 2).to(x.dtype) * (norm.alpha / 5)
    x = Normalise.apply(x.permute(0, 2, 3, 1), neighbours, norm.k)
    return max_pool(x.permute(0, 3, 1, 2)).relu_()
