"""How a network runs on its device. The network itself knows nothing of this."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from . import Settings, devices, fast
from .fast.pieces import join, split
from .fast.proof import prove
from .network.base import Network, pool_frames


class Runner(nn.Module):
    """Frames → fp32 features, under autocast. It moves `net` to `device`.

    A CPU takes the fast path. A GPU, and a CPU with model.fast_path=False, run the plain network on the whole batch.
    """

    def __init__(self, net: Network, device: torch.device, dtype: torch.dtype, settings: Settings) -> None:
        super().__init__()
        self.net, self.device, self.dtype = net.to(device), device, dtype
        self.memory: float = settings["memory"] * 1e9 or devices.spare_memory(device)
        self.fast = device.type == "cpu" and settings["fast_path"]
        self.plain = torch.compile(pool_frames) if settings["compile"] and not self.fast else pool_frames
        # cuDNN gains from channels-last only in half precision, and MPS is unmeasured.
        self.channels_last = device.type == "cpu" or (device.type == "cuda" and dtype != torch.float32)
        devices.reuse_memory()

    def forward(self, frames: Tensor, lengths: list[int]) -> Tensor:
        half = self.dtype != torch.float32
        self.net.pool_frames = self.pool_frames
        try:
            with torch.autocast(self.device.type, self.dtype if half else None, enabled=half):
                features: Tensor = self.net(frames.to(self.device), lengths)
        finally:
            self.net.pool_frames = pool_frames
        return features.to(torch.promote_types(features.dtype, torch.float32))

    def pool_frames(self, x: Tensor, lengths: list[int], layers: Sequence[nn.Module]) -> list[Tensor]:
        """Layers that are not proven to treat each frame alone run just as they are written."""
        proof = prove(x, layers)
        if proof is None:
            return self.plain(x, lengths, layers)
        if self.fast:
            return fast.pool_frames(x, lengths, layers, proof, self.memory)
        if self.channels_last:
            x = x.to(memory_format=torch.channels_last)
        if len(x) * proof.bytes <= self.memory:
            return self.plain(x, lengths, layers)
        # Memory is short, so parts of the batch keep no activations, and run again in the backward pass.
        sets = [list(range(start, end)) for start, end in pairwise([0, *accumulate(lengths)])]
        pooled = []
        for rows, sizes in split(sets, limit=int(self.memory / proof.bytes)):
            part = x[rows[0] : rows[-1] + 1].clone()  # MPS mishandles views with an offset
            pooled.append(checkpoint(self.plain, part, sizes, layers, use_reentrant=False))
        return join(pooled)
