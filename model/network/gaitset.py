"""GaitSet (Chao et al., TPAMI 2021), figure 2."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import Network
from .distances import euclidean, mean_euclidean
from .layers import Conv, max_pool
from .losses import cosine_cross_entropy, cross_entropy, spread, triplet_loss
from .set_pooling import SetPooling


def xavier(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))


class Block(nn.Module):
    """Two convolutions, each with a LeakyReLU, and perhaps a 2×2 max pool."""

    def __init__(self, inputs: int, outputs: int, pool: bool, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.first = Conv(inputs, outputs, kernel + stride - 1, stride, padding=kernel // 2, bias=False)
        self.second = Conv(outputs, outputs, 3, padding=1, bias=False)
        self.pool = pool
        nn.init.xavier_uniform_(self.first.weight)
        nn.init.xavier_uniform_(self.second.weight)

    def forward(self, x: Tensor, activate: bool = True) -> Tensor:
        x = self.second(F.leaky_relu_(self.first(x)))
        x = max_pool(x) if self.pool else x
        return F.leaky_relu_(x) if activate else x  # LeakyReLU is monotone, so it can follow any max


class GaitSet(Network):
    frame_layers = "blocks"

    def __init__(self, settings: dict[str, Any], classes: int = 0) -> None:
        super().__init__(settings)
        a, b, c = settings["channels"]
        mgp, dim, stride = settings["mgp"], settings["hidden_dim"], settings["stride"]
        pool = stride == 1  # a stride in C1 takes the place of the second pool, so the last maps keep their size
        self.cpu_piece *= stride
        self.blocks = nn.ModuleList([Block(1, a, True, 5, stride), Block(a, b, pool), Block(b, c, False)])
        self.mgp = nn.ModuleList([Block(a, b, pool), Block(b, c, False)] if mgp else [])
        self.poolings = nn.ModuleList(SetPooling(settings["set_pooling"], n) for n in ((a, b, c) if mgp else (c,)))
        self.branches = 2 if mgp else 1
        self.scales = [2**scale for scale in range(settings["hpm_scales"])][0 if settings["pyramid"] else -1 :]
        self.strips = self.branches * sum(self.scales)
        self.norm = nn.BatchNorm1d(self.strips * c) if settings["batch_norm"] else nn.Identity()
        self.hpm = xavier(self.branches if settings["hpm_shared"] else self.strips, c, dim)
        self.neck = nn.BatchNorm1d(self.strips * dim, affine=False) if settings["neck"] else None
        self.classifier = nn.Parameter(torch.randn(self.strips, dim, classes) / dim**0.5) if classes else None
        self.reduction = xavier(self.strips * dim, settings["reduce_dim"]) if settings["reduce_dim"] else None

    def begin(self, stage: str, reduce_dim: int = 0) -> None:
        self.train(stage != "reduce")
        if stage == "reduce" or (stage == "triplet" and not self.neck):
            self.classifier = None
        if stage == "reduce":  # section 3.7: one more linear layer, on the frozen network
            self.requires_grad_(False)
            if self.reduction is None:
                self.reduction = xavier(self.strips * self.settings["hidden_dim"], reduce_dim)
                self.settings = self.settings | {"reduce_dim": reduce_dim}
            self.to(self.hpm.device).reduction.requires_grad_()  # type: ignore[union-attr]

    def saved_values(self, frame: Tensor) -> float:
        a, b, c = self.settings["channels"]
        per_pixel = (1.4 * a + 0.35 * b) / self.settings["stride"] ** 2 + 0.0625 * c
        return float(frame.numel() * per_pixel * (1 if self.ignores_repeats else 2.2))

    def frame_maps(self, frames: Tensor) -> list[Tensor]:
        maps = [frames.to(self.dtype) / 255]
        for block, activate in zip(self.blocks, (True, True, not self.ignores_repeats), strict=True):
            maps.append(block(maps[-1], activate))
        return maps[-len(self.poolings) :]

    def set_features(self, pooled: list[Tensor]) -> Tensor:
        """MGP (section 3.4), then the pooling half of HPM (section 3.3): (sets, strips, channels)."""
        branches = [F.leaky_relu(pooled[-1]) if self.ignores_repeats else pooled[-1]]  # C6's, after the set's max
        if self.mgp:
            branches.append(self.mgp[1](self.mgp[0](pooled[0]) + pooled[1]) + branches[0])
        strips = []
        for branch in branches:
            x = branch.permute(0, 2, 3, 1).float()
            means, peaks = x.mean(2), x.amax(2)  # of each row, once for all scales
            strips += [means.unflatten(1, (n, -1)).mean(2) + peaks.unflatten(1, (n, -1)).amax(2) for n in self.scales]
        return torch.cat(strips, 1)

    def map_strips(self, features: Tensor) -> Tensor:
        """The mapping half of HPM: (strips, sets, hidden_dim)."""
        x = self.norm(features.flatten(1)).view_as(features)
        x = F.dropout(x, self.settings["dropout"], self.training).transpose(0, 1)
        shared = self.settings["hpm_shared"]
        return x @ (self.hpm.repeat_interleave(self.strips // self.branches, 0) if shared else self.hpm)

    def directions(self, strips: Tensor) -> Tensor:
        """The neck (Luo et al., 2019): BatchNorm, and then each strip at length 1. (sets, strips, hidden_dim)"""
        x = strips.transpose(0, 1)
        return F.normalize(self.neck(x.flatten(1)).view_as(x), dim=2) if self.neck else x

    def head(self, features: Tensor) -> Tensor:
        embeddings = self.directions(self.map_strips(features)).flatten(1)
        return embeddings if self.reduction is None else embeddings @ self.reduction

    def loss(self, features: Tensor, labels: Tensor, stage: str) -> dict[str, Tensor]:
        strips = self.head(features)[None] if stage == "reduce" else self.map_strips(features)
        hard = self.settings["hard_or_full_trip"] == "hard"
        figures = {} if stage == "ce" else triplet_loss(strips, labels, self.settings["margin"], hard)
        if self.classifier is not None:  # with a neck, it stays beside the triplet loss
            classify = cosine_cross_entropy if self.neck else cross_entropy
            found = classify(self.directions(strips).transpose(0, 1), self.classifier, labels)
            figures |= found | {"loss": figures.get("loss", 0) + found["loss"]}
        return figures | {"distance": spread(strips)}

    def describe(self) -> str:
        reduced = self.settings["reduce_dim"]
        return f"distance on {reduced} reduced values" if reduced else f"{self.settings['distance']} distance"

    def distances(self, a: Tensor, b: Tensor) -> Tensor:
        """Euclidean on the whole embedding (section 3.6), or the mean over strips as in OpenGait."""
        by_strip = self.settings["distance"] == "strip" and self.reduction is None
        return mean_euclidean(a, b, self.strips) if by_strip else euclidean(a, b)
