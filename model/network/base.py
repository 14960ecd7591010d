"""What the two networks share: equation 1 of GaitSet, f = H(G(F(x1), ..., F(xn))), run in pieces."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from .pieces import InPieces, each, join, split


class Network(nn.Module):
    """A batch of sets is a run of uint8 frames (frames, window, H, W) and the length of each set."""

    window = 1  # how many frames, the newest first, make one member of a set
    cpu_piece = 32  # frames whose activations stay in a CPU's cache
    frame_layers: str  # the name of the module that holds the weights of F
    poolings: nn.ModuleList

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self.settings = settings
        self.dtype = torch.float32  # of the convolutions; embeddings and losses are always fp32
        self.memory = 2.4e9  # bytes of activations kept for the backward pass; the rest is computed again
        self.ignores_repeats = settings["set_pooling"] == "max" and not settings["gei"]

    def frame_maps(self, frames: Tensor) -> list[Tensor]:
        """F: the maps of each frame, one tensor for each set pooling."""
        raise NotImplementedError

    def set_features(self, pooled: list[Tensor]) -> Tensor:
        """What follows set pooling and still treats each set alone."""
        raise NotImplementedError

    def saved_values(self, frame: Tensor) -> float:
        """About how many values the backward pass needs for one frame."""
        raise NotImplementedError

    def loss(self, features: Tensor, labels: Tensor, stage: str) -> dict[str, Tensor]:
        """The `loss` of a whole batch, the `distance` between its sets, and other figures for the log."""
        raise NotImplementedError

    def distances(self, a: Tensor, b: Tensor) -> Tensor:
        """A row for each embedding of `a`, a column for each of `b`. Less is more alike."""
        raise NotImplementedError

    def describe(self) -> str:
        """The distance, in words."""
        return "learnt distance"

    def head(self, features: Tensor) -> Tensor:
        """Features → embeddings (sets, values)."""
        return features.flatten(1)

    def begin(self, stage: str, reduce_dim: int = 0) -> None:
        """Choose what trains in this stage."""
        self.train()

    def forward(self, frames: Tensor, lengths: list[int]) -> Tensor:
        return self.head(self.features(frames, lengths))

    def features(self, frames: Tensor, lengths: list[int]) -> Tensor:
        if self.settings["gei"]:
            frames = torch.stack([part.float().mean(0) for part in frames.split(lengths)])
            lengths = [1] * len(lengths)
        limit = self._piece(frames)
        cuts = [-(-length // limit) if self.ignores_repeats else 1 for length in lengths]
        pieces = split(frames, [(n + i) // c for n, c in zip(lengths, cuts, strict=True) for i in range(c)], limit)
        weights = [*getattr(self, self.frame_layers).parameters(), *self.poolings.parameters()]
        weights = [weight for weight in weights if weight.requires_grad and torch.is_grad_enabled()]
        room = self.memory / (self.saved_values(frames[0]) * self.dtype.itemsize) if weights else 0
        kept = sum(end <= room for end in accumulate(len(part) for part, _ in pieces))
        pooled = InPieces.apply(self._pooled, pieces, kept, *weights)  # type: ignore[no-untyped-call]
        if max(cuts) > 1:  # a long set's max is the max of its parts' maxima
            pooled = [pool(m, cuts) for pool, m in zip(self.poolings, pooled, strict=True)]
        return self._sets(pooled)

    def subset_features(self, frames: Tensor, subsets: list[Tensor]) -> Tensor:
        """Features of sets that share `frames`, each a list of row numbers. A frame passes through F once."""
        if self.settings["gei"]:
            return self.features(frames[torch.cat(subsets)], [len(rows) for rows in subsets])
        cores = torch.get_num_threads() if frames.is_cpu else 1
        parts = frames.chunk(cores * -(-len(frames) // (cores * self._piece(frames))))  # as many for each core
        maps = [m.permute(0, 2, 3, 1) for m in join(each(self.frame_maps, parts, frames.is_cpu))]

        def pooled(rows: Tensor) -> list[Tensor]:
            layers = zip(self.poolings, maps, strict=True)
            return [pool(m.index_select(0, rows).permute(0, 3, 1, 2), [len(rows)]) for pool, m in layers]

        return self._sets(join(each(pooled, subsets, frames.is_cpu)))

    def _piece(self, frames: Tensor) -> int:
        return self.cpu_piece if frames.is_cpu else 16 * self.cpu_piece

    def _pooled(self, frames: Tensor, lengths: list[int]) -> list[Tensor]:
        maps = join([self.frame_maps(part) for part in frames.split(self._piece(frames))])
        return [pool(m, lengths) for pool, m in zip(self.poolings, maps, strict=True)]

    def _sets(self, pooled: list[Tensor]) -> Tensor:
        parts = zip(*(maps.split(self._piece(maps)) for maps in pooled), strict=True)
        return torch.cat([self.set_features(list(part)) for part in parts])
