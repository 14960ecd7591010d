"""Distances from each row of `a` to each row of `b`."""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

FEW = 8  # rows that are subtracted directly, which is exact near zero


def euclidean(a: Tensor, b: Tensor) -> Tensor:
    if len(a) <= FEW:
        return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")
    if not a.is_cpu:
        return torch.cdist(a, b)
    # The products a·b as 1×1 convolutions, in cache-sized blocks. On AMD CPUs that is over twice as fast as `@`.
    columns = [part.contiguous()[None, :, None].permute(0, 3, 1, 2) for part in a.split(512, 1)]
    blocks = []
    for rows in b.split(512):
        kernels = (-2 * part[:, :, None, None] for part in rows.split(512, 1))
        parts = map(F.conv2d, columns, kernels, strict=True)
        blocks.append(reduce(Tensor.add_, parts)[0, :, :, 0].T.add_(rows.norm(dim=1) ** 2))
    squares = torch.cat(blocks, 1) if len(blocks) > 1 else blocks[0]
    return squares.add_(a.norm(dim=1, keepdim=True) ** 2).clamp_(min=0).sqrt_()


def mean_euclidean(a: Tensor, b: Tensor, parts: int) -> Tensor:
    """The mean of the distances between equal parts of the rows."""
    x, y = (rows.unflatten(1, (parts, -1)).transpose(0, 1) for rows in (a, b))
    if len(a) > FEW and parts * len(a) * len(b) <= 2**22:  # a call for each part would cost more than its arithmetic
        return torch.cdist(x, y).mean(0)
    return reduce(Tensor.add_, map(euclidean, x, y, strict=True)) / parts


def l1(a: Tensor, b: Tensor) -> Tensor:
    if a.is_cuda or (a.requires_grad and not a.is_mps):  # MPS has no backward pass for it
        return torch.cdist(a, b, p=1)
    # |x − y| = 2 max(x, y) − x − y, and the CPU's max and sum are vectorised where its cdist is not.
    larger = a.new_empty(len(a), len(b))
    step = max(1, 2048 // len(b))
    for i in range(0, len(a), step):
        larger[i : i + step] = torch.maximum(a[i : i + step, None], b).sum(2)
    return 2 * larger - a.sum(1, keepdim=True) - b.sum(1)


def weighted_l1(a: Tensor, b: Tensor, weight: Tensor) -> Tensor:
    """Σ w·|x − y|, for weights of either sign."""
    total = a.new_zeros(len(a), len(b))
    for x, y, w in zip(a.split(1458, 1), b.split(1458, 1), weight.split(1458), strict=True):  # cache-sized
        x, y, up = x * w, y * w, w > 0
        if a.is_cpu or not a.requires_grad:
            total = total + l1(x[:, up], y[:, up]) - l1(x[:, ~up], y[:, ~up])
        else:  # picking columns would make a training step wait for the GPU to count them
            total = total + l1(x * up, y * up) - l1(x * ~up, y * ~up)
    return total
