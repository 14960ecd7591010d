"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), for CPUs on which arithmetic is the limit.

A 4×4 tile of the output is Aᵀ[(G kernel) ⊙ (Bᵀ input)]: 36 products for each pair of channels, where the direct way
takes 144. That is an identity, so only the rounding differs.
"""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

PIXELS = 12_000  # at a time, so that their tiles stay in the cache


def pays(x: Tensor) -> bool:
    """Only where it was measured to. With few channels for each thread, the transforms cost what the products save."""
    narrow = x.dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return narrow and len(x) >= 4 and x.shape[1] >= 32 * torch.get_num_threads()


def _values(terms: int) -> Tensor:
    """A polynomial's coefficients → its values at five points that keep the rounding small, and at infinity."""
    points = torch.tensor([0, 0.625, -0.625, 1.5, -1.5], dtype=torch.float64)
    return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])


A, B = _values(4).float(), _values(6).inverse().T.float()
G = torch.kron(_values(3), _values(3)).float()


@lru_cache(maxsize=1024)
def _sparse(side: int, lines: int, length: int, back: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Cutting lines into windows of `side` and transforming each, as a CSR matrix; or its transpose."""
    matrix, edge = (B, 1) if side == 6 else (A, 0)
    padded = F.pad(torch.arange(lines * length).view(lines, length), (edge, edge + -length % 4), value=-1)
    windows = padded.unfold(1, side, 4).reshape(-1, side)
    weights = matrix[:, None] * (windows >= 0)  # (6, windows, side)
    place, window, tap = (weights.abs() > 1e-9).nonzero().T
    rows, columns, values = place * len(windows) + window, windows[window, tap], weights[place, window, tap]
    if back:
        (rows, order), columns = columns.int().sort(stable=True), rows
        columns, values = columns[order], values[order]
    counts = rows.bincount(minlength=lines * length if back else 6 * len(windows))
    return columns.int(), (counts.cumsum(0) - counts).int(), values


def _transform(x: Tensor, side: int, shape: torch.Size, back: bool = False) -> Tensor:
    """Maps → (36, tiles, channels), down the columns and then along the rows; or back."""
    frames, _, height, width = shape
    x = x if back else x.permute(0, 2, 3, 1)
    channels = x.shape[-1]
    passes = [(frames, height, width * channels), (6 * frames * -(-height // 4), width, channels)]
    for lines, length, size in passes[:: -1 if back else 1]:  # embedding_bag is torch's fastest sparse product
        columns, starts, values = _sparse(side, lines, length, back)
        x = F.embedding_bag(columns, x.reshape(-1, size), starts, mode="sum", per_sample_weights=values)
    return x.view(frames, height, width, channels).permute(0, 3, 1, 2) if back else x.view(36, -1, channels)


def _kernels(weight: Tensor) -> Tensor:
    """(36, inputs, outputs)"""
    return (G @ weight.permute(3, 2, 1, 0).reshape(9, -1)).view(36, -1, len(weight))


def _parts(x: Tensor) -> tuple[Tensor, ...]:
    return x.detach().chunk(1 + x[:, 0].numel() // PIXELS)


def _join(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0].detach()  # autograd forbids changing a view of ours


class Winograd(torch.autograd.Function):
    """F.conv2d(x, weight, padding=1). Every step is linear, so the backward pass is their transposes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        kernels = _kernels(weight)
        return _join([_transform(_transform(p, 6, p.shape) @ kernels, 4, p.shape, back=True) for p in _parts(x)])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        kernels, x_grads = _kernels(weight), []
        total = torch.zeros_like(kernels)
        for part, given in zip(_parts(x), _parts(grad), strict=True):
            tiles = _transform(given, 4, part.shape)
            total.baddbmm_(_transform(part, 6, part.shape).mT, tiles)
            x_grads.append(_transform(tiles @ kernels.mT, 6, part.shape, back=True))
        return _join(x_grads), (G.T @ total.flatten(1)).view(weight.shape[::-1]).permute(3, 2, 1, 0)


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    result: Tensor = Winograd.apply(x, weight)
    return result
