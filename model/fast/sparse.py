"""A 3×3 convolution and then the max over one set. At each place and channel, only one frame gets a gradient."""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

FEWEST_FRAMES = 16  # with fewer, the dense backward pass is as quick. In bf16 it always is


class ConvThenMax(torch.autograd.Function):
    """convolve(x).amax(0), for a padding of 1. The backward pass sums over the maxima alone, with embedding_bag."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, convolve: Callable[[Tensor], Tensor]) -> Tensor:
        y = convolve(x)
        frames, outputs, height, width = y.shape
        image = y.permute(0, 2, 3, 1).reshape(1, frames, -1, outputs).permute(0, 3, 1, 2)  # a row for each frame
        peaks, where = F.max_pool2d_with_indices(image, (frames, 1))
        ctx.save_for_backward(x, weight, where[0, :, 0].int())  # (outputs, pixels): frame × pixels + pixel
        maps: Tensor = peaks.unflatten(3, (height, width))[:, :, 0]
        return maps

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, where = ctx.saved_tensors
        frames, inputs, height, width = x.shape
        pixels = height * width
        grad = grad.reshape(-1, pixels).contiguous()  # (outputs, pixels)
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))  # (frames, H + 2, W + 2, inputs)
        places = torch.arange(padded[..., 0].numel(), dtype=torch.int32).view(padded.shape[:3])
        corners = places[:, :height, :width].flatten()[where]  # of each maximum's 3×3 patch
        patches = (corners[:, None] + places[0, :3, :3].reshape(9, 1)).flatten(0, 1)  # (outputs × 9, pixels)
        sums = F.embedding_bag(
            patches, padded.view(-1, inputs), mode="sum", per_sample_weights=grad.repeat_interleave(9, 0)
        )
        weight_grad = sums.view(-1, 3, 3, inputs).permute(0, 3, 1, 2)

        targets, order = where.flatten().sort(stable=True)
        starts = torch.searchsorted(targets, torch.arange(frames * pixels, dtype=torch.int32))
        channels, values = order // pixels, grad.flatten()[order]
        padded.zero_()
        for row, column in product(range(3), repeat=2):
            tap = weight[:, :, row, column].contiguous()
            shares = F.embedding_bag(channels, tap, starts, mode="sum", per_sample_weights=values)
            padded[:, row : row + height, column : column + width] += shares.view(frames, height, width, inputs)
        return padded[:, 1:-1, 1:-1].permute(0, 3, 1, 2), weight_grad, None
