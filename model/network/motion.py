"""A set of short windows. It sees motion as feature map pooling does, and pools a set as GaitSet does."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import Settings
from .set_pooling import SetPooling
from .strips import StripNetwork

ROWS = 16
STREAMS = ((1, 3), (3, 4), (3, 2))  # for each, its `inputs` and its `reach`


def conv(inputs: int, outputs: int, kernel: tuple[int, int], stride: tuple[int, int] = (1, 1)) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, ((kernel[0] - 1) // 2, (kernel[1] - 1) // 2), bias=False)
    nn.init.xavier_uniform_(layer.weight)
    return layer


class RowLinear(nn.Module):
    """A 1×1 convolution with weights of its own for each row of the body."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(ROWS, inputs, outputs) / inputs**0.5)

    def forward(self, x: Tensor) -> Tensor:
        return torch.einsum("ncwh,hcd->ndwh", x, self.weight)


def stream(inputs: int, reach: int, channels: tuple[int, int, int]) -> nn.Sequential:
    """It sees a frame alone or with its differences. Only its first `reach` 3×3 kernels span rows; the rest are 3×1."""
    a, b, c = channels
    kernels = [(3, 3 if i < reach else 1) for i in range(4)]  # across, and down
    layers = [
        conv(inputs, a, (6, 6), stride=(2, 2)),
        nn.MaxPool2d(2),  # (frames, 48, 10, 16)
    ]
    for layer in (
        conv(a, b, kernels[0]),
        conv(b, b, kernels[1]),
        conv(b, c, kernels[2], (2, 1)),
        conv(c, c, kernels[3]),
    ):
        layers += [nn.LeakyReLU(inplace=True), layer]
    return nn.Sequential(*layers, nn.LeakyReLU(inplace=True), RowLinear(c, 2 * c))  # (frames, 192, 5, 16)


class Motion(StripNetwork):
    """Its streams share nothing but their input, so they make different mistakes, and a distance averages them."""

    window = (0, -2, 2)
    logit_scale, smoothing = 6, 0

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.streams = nn.ModuleList(stream(inputs, reach, settings["channels"]) for inputs, reach in STREAMS)
        self.maximum = SetPooling("max")
        self.add_head(len(STREAMS) * ROWS, 2 * settings["channels"][2])

    def forward(self, frames: Tensor, lengths: list[int]) -> Tensor:
        x = frames / 255  # (frames, 3, H, W): frame t, t − 2 and t + 2
        if x.shape[2] != 64:
            x = F.avg_pool2d(x, x.shape[2] // 64)
        x = x[..., 2:42].mT  # the outermost columns are nearly always blank, and convolutions like a long last axis
        now = x[:, :1]
        x = torch.cat([now, x[:, 1:] - now], 1)  # (frames, 3, 40, 64): the frame, and its two differences
        peaks = []
        for (inputs, _), layers in zip(STREAMS, self.streams, strict=True):
            peaks += self.pool_frames(x[:, :inputs], lengths, [layers, self.maximum])  # (sets, 192, 5, 16)
        maps = F.leaky_relu(torch.cat(peaks, 3).float()).permute(0, 3, 2, 1)  # (sets, 48, 5, 192)
        return maps.mean(2) + maps.amax(2)  # (sets, 48, 192)
