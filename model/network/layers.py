"""Convolution and max pooling on channels-last maps, in the number format of their input."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import winograd


class Conv(nn.Conv2d):
    """Weights stay fp32 and are cast at each call, so the gradients of a batch's pieces add up in fp32."""

    def forward(self, x: Tensor) -> Tensor:
        if self.kernel_size == (3, 3) and self.padding == (1, 1) and self.bias is None and winograd.pays(x):
            return winograd.Winograd.apply(x, self.weight)  # type: ignore[no-untyped-call,no-any-return]
        bias = None if self.bias is None else self.bias.to(x.dtype)
        weight = self.weight.to(x.dtype, memory_format=torch.channels_last)
        return F.conv2d(x, weight, bias, self.stride, self.padding)


class _MaxPool(torch.autograd.Function):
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
        x = torch.empty(ctx.shape, dtype=grad.dtype, device=grad.device, memory_format=torch.channels_last)
        unpool = torch.ops.aten.max_pool2d_with_indices_backward  # reads only the shape and layout of x
        return unpool(grad, x, ctx.kernel, ctx.kernel, 0, 1, False, where.long()), None


def max_pool(x: Tensor, kernel: tuple[int, int] = (2, 2)) -> Tensor:
    if x.requires_grad and not x.is_mps:  # the backward pass of MPS finds the maxima again in the input
        return _MaxPool.apply(x, kernel)  # type: ignore[no-untyped-call,no-any-return]
    if kernel == (2, 2) and x.is_cpu:  # the CPU's kernel finds indices even when nobody wants them
        x = torch.maximum(x[:, :, 0:-1:2], x[:, :, 1::2])
        return torch.maximum(x[..., 0:-1:2], x[..., 1::2])
    return F.max_pool2d(x, kernel)
