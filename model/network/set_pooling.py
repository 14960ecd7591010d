"""The seven set poolings of GaitSet, section 3.2. Feature map pooling is the first two."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

type Statistic = Callable[[Tensor], Tensor]  # over axis 1


def maximum(x: Tensor) -> Tensor:
    return x.max(1).values


def median(x: Tensor) -> Tensor:
    """Of an even number of values, the lower of the middle two."""
    if torch.compiler.is_exporting():  # ONNX has no median
        return x.sort(1).values.select(1, (x.shape[1] - 1) // 2)
    return x.median(1).values


class SetPooling(nn.Module):
    """The maps of all frames (frames, C, H, W) → one map for each set (sets, C, H, W)."""

    def __init__(self, kind: str = "max", channels: int = 0) -> None:
        super().__init__()
        self.kind = kind
        shapes = {"conv": (channels, 3 * channels), "pixel": (channels, 4 * channels), "frame": (1, channels)}
        if kind in shapes:  # with channels last, a 1×1 convolution is a matrix product
            self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shapes[kind])))

    def forward(self, maps: Tensor, lengths: list[int]) -> Tensor:
        x = maps.permute(0, 2, 3, 1)  # (frames, H, W, C)
        if all(length == lengths[0] for length in lengths[1:]):
            pooled = self.pool(x.unflatten(0, (len(lengths), -1)))
        elif self.kind in ("max", "mean"):  # sets of any sizes at once, so a GPU needs no kernel for each
            owners = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
            owners = owners.to(x.device, non_blocking=True).view(-1, 1, 1, 1).expand_as(x)
            x = x if self.kind == "max" else x.to(torch.promote_types(x.dtype, torch.float32))  # sums need fp32
            reduction = "amax" if self.kind == "max" else "mean"
            pooled = x.new_full((len(lengths), *x.shape[1:]), -torch.inf)
            pooled = pooled.scatter_reduce(0, owners, x, reduction, include_self=False)
        else:
            pooled = torch.cat([self.pool(frames[None]) for frames in x.split(lengths)])
        return pooled.permute(0, 3, 1, 2)

    def pool(self, x: Tensor, maximum: Statistic = maximum, median: Statistic = median) -> Tensor:
        """(sets, frames, H, W, C) → (sets, H, W, C)"""
        if self.kind == "max":
            return maximum(x)
        if self.kind == "mean":
            return x.mean(1)
        if self.kind == "median":
            return median(x)
        if self.kind == "frame":  # figure 3c
            peaks = maximum(x.flatten(2, 3).transpose(1, 2))  # (sets, frames, C)
            attention = (peaks @ self.weight.T).softmax(1)  # (sets, frames, 1)
            return (x * attention[..., None, None]).sum(1)

        statistics = [maximum(x), x.mean(1), median(x)]
        if self.kind == "sum":  # equation 3
            return torch.stack(statistics).sum(0)
        if self.kind == "conv":  # equation 4
            return torch.cat(statistics, -1) @ self.weight.T
        # Figure 3b. The statistics' share of the convolution is the same for every frame.
        own, shared = self.weight.T.tensor_split([x.shape[-1]])
        attention = torch.sigmoid(x @ own + (torch.cat(statistics, -1) @ shared)[:, None])
        return maximum(torch.addcmul(x, x, attention))
