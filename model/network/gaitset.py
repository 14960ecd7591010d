"""GaitSet (Chao et al., TPAMI 2021), figure 2. Shapes are the paper's, for frames of 64×44."""

import torch
from torch import Tensor, nn

from .. import Settings
from .set_pooling import SetPooling
from .strips import StripNetwork


def block(inputs: int, outputs: int, pool: bool, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Two convolutions, each with a LeakyReLU, and perhaps a 2×2 max pool."""
    first = nn.Conv2d(inputs, outputs, kernel + stride - 1, stride, padding=kernel // 2, bias=False)
    second = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
    nn.init.xavier_uniform_(first.weight)
    nn.init.xavier_uniform_(second.weight)
    layers = nn.Sequential()
    layers.add_module("first", first)
    layers.add_module("first_activation", nn.LeakyReLU(inplace=True))
    layers.add_module("second", second)
    layers.add_module("second_activation", nn.LeakyReLU(inplace=True))
    if pool:
        layers.add_module("pool", nn.MaxPool2d(2))
    return layers


class GaitSet(StripNetwork):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        a, b, c = settings["channels"]
        stride = settings["stride"]
        pool = stride == 1  # a stride in C1 takes the place of the second pool, so the last maps keep their size
        self.blocks = nn.ModuleList([block(1, a, True, 5, stride), block(a, b, pool), block(b, c, False)])
        self.mgp = nn.ModuleList([block(a, b, pool), block(b, c, False)] if settings["mgp"] else [])
        pooled_channels = (a, b, c) if self.mgp else (c,)
        self.poolings = nn.ModuleList(SetPooling(settings["set_pooling"], n) for n in pooled_channels)
        self.gei = SetPooling("mean") if settings["gei"] else None

        scales = [2**scale for scale in range(settings["hpm_scales"])]  # 1, 2, 4, 8 and 16 strips
        self.scales = scales if settings["pyramid"] else scales[-1:]
        pipelines = 2 if self.mgp else 1
        self.add_head(pipelines * sum(self.scales), c, matrices=pipelines if settings["hpm_shared"] else 0)

    def forward(self, frames: Tensor, lengths: list[int]) -> Tensor:
        x = frames / 255  # (frames, 1, 64, 44)
        if self.gei:  # Table 4's baseline: a set is one gait energy image
            x = self.gei(x, lengths)
            lengths = [1] * len(lengths)
        if not self.mgp:
            (s3,) = self.pool_frames(x, lengths, [*self.blocks, self.poolings[0]])
            return self.pyramid(s3)

        main_pipeline = [
            self.blocks[0],  # C1, C2, pool: (frames, 32, 32, 22)
            self.poolings[0],  # s1: (sets, 32, 32, 22)
            self.blocks[1],  # C3, C4, pool: (frames, 64, 16, 11)
            self.poolings[1],  # s2: (sets, 64, 16, 11)
            self.blocks[2],  # C5, C6: (frames, 128, 16, 11)
            self.poolings[2],  # s3: (sets, 128, 16, 11)
        ]
        s1, s2, s3 = self.pool_frames(x, lengths, main_pipeline)

        # The multilayer global pipeline, MGP (section 3.4)
        g = self.mgp[0](s1) + s2  # (sets, 64, 16, 11)
        g = self.mgp[1](g) + s3  # (sets, 128, 16, 11)
        return torch.cat([self.pyramid(s3), self.pyramid(g)], 1)  # (sets, 62, 128)

    def pyramid(self, maps: Tensor) -> Tensor:
        """The pooling half of HPM (section 3.3): the mean plus the max of each strip, at each scale."""
        x = maps.permute(0, 2, 3, 1).float()  # (sets, 16, 11, 128)
        means, peaks = x.mean(2), x.amax(2)  # of each row: (sets, 16, 128)
        strips = [means.unflatten(1, (n, -1)).mean(2) + peaks.unflatten(1, (n, -1)).amax(2) for n in self.scales]
        return torch.cat(strips, 1)  # (sets, 31, 128)
