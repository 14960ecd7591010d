"""The head of a network that ends in horizontal strips: GaitSet's sections 3.3 and 3.5 to 3.7."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import Figures, Network
from .distances import euclidean, mean_euclidean
from .losses import cosine_cross_entropy, cross_entropy, spread, triplet_loss


def xavier(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))


class StripNetwork(Network):
    """A subclass calls `add_head`, and its `forward` gives (sets, strips, channels)."""

    logit_scale: float = 10  # of the neck's cross-entropy
    smoothing: float = 0.1  # of its labels

    def add_head(self, strips: int, channels: int, matrices: int = 0) -> None:
        """With fewer `matrices` than strips, neighbouring strips share one."""
        self.strips = strips
        self.dim: int = self.settings["hidden_dim"]
        self.hpm = xavier(matrices or strips, channels, self.dim)
        self.norm = nn.BatchNorm1d(strips * channels) if self.settings["batch_norm"] else nn.Identity()
        self.neck = nn.BatchNorm1d(strips * self.dim, affine=False) if self.settings["neck"] else None
        self.classifier: nn.Parameter | None = None
        self.reduction: nn.Parameter | None = None

    def map_strips(self, features: Tensor) -> Tensor:
        """The mapping half of HPM: a matrix for each strip."""
        x = self.norm(features.flatten(1)).view(features.shape)
        x = F.dropout(x, self.settings["dropout"], self.training)  # (sets, strips, channels)
        matrices = self.hpm.repeat_interleave(self.strips // len(self.hpm), 0)  # (strips, channels, dim)
        return x.transpose(0, 1) @ matrices  # (strips, sets, dim)

    def directions(self, strips: Tensor) -> Tensor:
        """The neck (Luo et al., 2019), if there is one: BatchNorm, and then each strip at length 1."""
        x = strips.transpose(0, 1)  # (sets, strips, dim)
        if self.neck is None:
            return x
        return F.normalize(self.neck(x.flatten(1)).view(x.shape), dim=2)

    def embed(self, features: Tensor) -> Tensor:
        embeddings = self.directions(self.map_strips(features)).flatten(1)  # (sets, strips × dim)
        return embeddings if self.reduction is None else embeddings @ self.reduction

    def loss(self, features: Tensor, labels: Tensor, stage: str) -> Figures:
        strips = self.embed(features)[None] if stage == "reduce" else self.map_strips(features)
        figures: Figures = {}
        if stage != "ce":
            hard = self.settings["hard_or_full_trip"] == "hard"
            figures = triplet_loss(strips, labels, self.settings["margin"], hard)
            figures["loss"] = self.settings["triplet_weight"] * figures["loss"]
        if self.classifier is not None:  # with a neck, it stays beside the triplet loss
            cosine = partial(cosine_cross_entropy, scale=self.logit_scale, smoothing=self.smoothing)
            classify = cross_entropy if self.neck is None else cosine
            loss, figures["accuracy"] = classify(self.directions(strips).transpose(0, 1), self.classifier, labels)
            figures["loss"] = figures.get("loss", 0) + loss
        return figures | {"distance": spread(strips)}

    def distances(self, a: Tensor, b: Tensor) -> Tensor:
        """Euclidean on the whole embedding (section 3.6), or the mean over strips as in OpenGait."""
        if self.settings["distance"] == "strip" and self.reduction is None:
            return mean_euclidean(a, b, self.strips)
        return euclidean(a, b)

    def describe(self) -> str:
        if self.reduction is None:
            return f"{self.settings['distance']} distance"
        return f"distance on {self.reduction.shape[1]} reduced values"

    def prepare_training(self, subjects: int) -> None:
        if self.settings["ce_iter"] or self.neck:
            self.classifier = nn.Parameter(torch.randn(self.strips, self.dim, subjects) / self.dim**0.5)

    def add_reduction(self, values: int) -> nn.Parameter:
        """Section 3.7: one more linear layer."""
        if self.reduction is None:
            self.reduction = nn.Parameter(xavier(self.strips * self.dim, values).detach().to(self.hpm.device))
        return self.reduction

    def begin(self, stage: str) -> None:
        self.train(stage != "reduce")
        if stage == "reduce" or (stage == "triplet" and self.neck is None):
            self.classifier = None
        if stage == "reduce":  # only the new layer trains
            self.requires_grad_(False)
            self.add_reduction(self.settings["reduce_dim"]).requires_grad_()
