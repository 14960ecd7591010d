"""A set of short windows. It sees motion as feature map pooling does, and pools a set as GaitSet does."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import Settings
from .set_pooling import SetPooling
from .strips import StripNetwork

ROWS = 16
TORSO = slice(2, 10)  # the rows that clothes change most


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int | tuple[int, int] = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False)
    nn.init.xavier_uniform_(layer.weight)
    return layer


class Place(nn.Module):
    """A bias for each channel at each place. Frames are aligned, so a place is a part of the body."""

    def __init__(self, channels: int, columns: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(ROWS * columns, channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bias.view(1, ROWS, -1, x.shape[1]).permute(0, 3, 1, 2).to(x.dtype)


class RowLinear(nn.Module):
    """A 1×1 convolution with weights of its own for each row of the body."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(ROWS, inputs, outputs) / inputs**0.5)

    def forward(self, x: Tensor) -> Tensor:
        return torch.einsum("nchw,hcd->ndhw", x, self.weight)


class Motion(StripNetwork):
    window = (0, -2, 2)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        a, b, c = settings["channels"]
        self.stem = nn.Sequential(conv(3, a, 6, stride=2), nn.LeakyReLU(inplace=True), conv(a, a), nn.MaxPool2d(2))
        self.blocks = nn.Sequential(Place(a, 10), nn.LeakyReLU(inplace=True))
        for layer in (conv(a, b), conv(b, b), conv(b, c, stride=(1, 2)), conv(c, c)):
            self.blocks.extend([layer, nn.LeakyReLU(inplace=True)])
        self.rows = RowLinear(c, 2 * c)
        self.maximum, self.relu, self.mean = SetPooling("max"), nn.ReLU(), SetPooling("mean")
        self.place = Place(2 * c, 5)
        self.add_head(2 * ROWS, 2 * c)

    def forward(self, frames: Tensor, lengths: list[int]) -> Tensor:
        x = frames / 255  # (frames, 3, H, W): frame t, t − 2 and t + 2
        if x.shape[2] != 64:
            x = F.avg_pool2d(x, x.shape[2] // 64)
        x = x[..., 2:42]  # the outermost columns are nearly always blank
        now = x[:, :1]
        x = torch.cat([now, x[:, 1:] - now], 1)  # (frames, 3, 64, 40): the frame, and its two differences
        layers = [
            self.stem,  # (frames, 32, 16, 10)
            self.blocks,  # (frames, 128, 16, 5)
            self.rows,  # (frames, 256, 16, 5)
            self.maximum,  # how far each feature ever goes: (sets, 256, 16, 5)
            self.relu,
            self.mean,  # and how much of the time it is there
        ]
        peaks, means = self.pool_frames(x, lengths, layers)
        peaks = F.leaky_relu(self.place(peaks.float()))
        maps = torch.cat([peaks, means.float()], 2).permute(0, 2, 3, 1)  # (sets, 32, 5, 256)
        return maps.mean(2) + maps.amax(2)  # (sets, 32, 256)

    def embed(self, features: Tensor) -> Tensor:
        """The torso's strips count for less in a distance."""
        embeddings = super().embed(features)
        if self.reduction is not None:
            return embeddings
        weights = features.new_ones(ROWS, 1)
        weights[TORSO] = 0.6
        return (embeddings.view(len(embeddings), -1, ROWS, self.dim) * weights).flatten(1)
