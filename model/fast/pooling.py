"""Maxima and medians, where the CPU's own kernels are slow or keep too much."""

from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..network.set_pooling import SetPooling


class MaxPool(torch.autograd.Function):
    """PyTorch keeps the input and int64 indices for the backward pass. Short indices alone are enough."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: tuple[int, int]) -> Tensor:
        y, where = F.max_pool2d_with_indices(x, kernel)
        ctx.shape, ctx.kernel = x.shape, kernel
        ctx.save_for_backward(where.to(torch.int16 if x.shape[2] * x.shape[3] <= 2**15 else torch.int32))
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (where,) = ctx.saved_tensors
        x = torch.empty(ctx.shape, dtype=grad.dtype, memory_format=torch.channels_last)
        unpool = torch.ops.aten.max_pool2d_with_indices_backward  # reads only the shape and layout of x
        return unpool(grad, x, ctx.kernel, ctx.kernel, 0, 1, False, where.long()), None


def max_pool(x: Tensor) -> Tensor:
    """2×2."""
    if x.requires_grad:
        pooled: Tensor = MaxPool.apply(x, (2, 2))
        return pooled
    x = torch.maximum(x[:, :, 0:-1:2], x[:, :, 1::2])  # the CPU's kernel finds indices even when nobody wants them
    return torch.maximum(x[..., 0:-1:2], x[..., 1::2])


def maximum(x: Tensor) -> Tensor:
    """Over axis 1. Seen as an image with a row for each frame, it is a max pool, whose backward pass is faster."""
    if not x.requires_grad:
        return x.amax(1)
    image = x.flatten(2, -2).permute(0, 3, 1, 2)  # (sets, C, frames, pixels)
    pooled: Tensor = MaxPool.apply(image, (x.shape[1], 1))
    return pooled.permute(0, 2, 3, 1).reshape(len(x), *x.shape[2:])


def bitonic_median(x: Tensor) -> Tensor:
    """Batcher's sorting network, which needs only the minima and maxima of whole maps."""
    count = x.shape[1]
    levels = (count - 1).bit_length()
    below = (2**levels - 1) // 2 - (count - 1) // 2  # padding that leaves the median in the middle
    low = x.new_full((len(x), 2**levels - count, *x.shape[2:]), -torch.inf)
    x = torch.cat([low[:, :below], x, -low[:, below:]], 1)
    y = torch.empty_like(x)
    for level in range(levels - 1):  # sort one half upwards, and the other downwards
        for gap in range(level, -1, -1):
            old, new = (z.unflatten(1, (-1, 2, 2 ** (level - gap), 2, 2**gap)) for z in (x, y))
            for down in (0, 1):
                torch.minimum(*old[:, :, down].unbind(3), out=new[:, :, down, :, down])
                torch.maximum(*old[:, :, down].unbind(3), out=new[:, :, down, :, 1 - down])
            x, y = y, x
    return torch.minimum(*x.chunk(2, 1)).amax(1)


def median(x: Tensor) -> Tensor:
    """Over axis 1. The CPU's own median is not vectorised."""
    if not 1 < x.shape[1] <= 128:
        return x.median(1).values
    middle = bitonic_median(x.detach())
    if not x.requires_grad:
        return middle
    return maximum(x.sub((x.detach() - middle[:, None]).relu_(), alpha=4))  # with larger values folded below it


def pool_sets(pooling: SetPooling, maps: Tensor, lengths: list[int]) -> Tensor:
    """pooling(maps, lengths). Neighbouring sets of one size are pooled together."""
    runs = [(len(list(sets)), length) for length, sets in groupby(lengths)]
    x = maps.permute(0, 2, 3, 1)
    parts = x.split([sets * length for sets, length in runs]) if len(runs) > 1 else [x]
    pooled = [pooling.pool(part.unflatten(0, run), maximum, median) for part, run in zip(parts, runs, strict=True)]
    return torch.cat(pooled).permute(0, 3, 1, 2)
