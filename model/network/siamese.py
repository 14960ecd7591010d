"""The feature map pooling network (Chen et al., 2017), section 2."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import Network
from .distances import weighted_l1
from .layers import Conv, max_pool
from .losses import spread
from .set_pooling import SetPooling

SIZE = 126
MAPS = (64, 27, 27)


def band(channels: int) -> Tensor:
    """The matrix that sums each channel's five neighbours, times LRN's alpha / size."""
    index = torch.arange(channels)
    return ((index[:, None] - index).abs() <= 2) * (1e-4 / 5)


class _Normalise(torch.autograd.Function):
    """ReLU, then LRN with size 5, alpha 1e-4, beta 0.75 and k 2, on (..., channels).

    The caller must zero the gradient wherever the result is zero. That is cheaper after the max pool.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, neighbours: Tensor) -> Tensor:
        x = x.relu()
        root = ((x * x) @ neighbours).add_(2).rsqrt_()
        ctx.save_for_backward(x, root, neighbours)
        return root.sqrt().mul_(root).mul_(x)  # roots are much faster than a power of -0.75

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        x, root, neighbours = ctx.saved_tensors
        direct = root.sqrt().mul_(root).mul_(grad)
        through_sum = (direct * x).mul_(root).mul_(root) @ neighbours
        return direct.addcmul_(x, through_sum, value=-1.5), None


def normalise_and_pool(x: Tensor, neighbours: Tensor) -> Tensor:
    if x.is_cpu and x.dtype == torch.bfloat16:
        # In bf16, LRN's k + alpha · mean(x²) rounds to k while x stays under 8, so all it does is scale.
        pooled = max_pool(x).relu_()
        if pooled.detach().permute(0, 2, 3, 1).amax() < 8:
            root = x.new_tensor(2).rsqrt()
            return pooled * (root.sqrt() * root)
    x = _Normalise.apply(x.permute(0, 2, 3, 1), neighbours.to(x.dtype))  # type: ignore[no-untyped-call]
    return max_pool(x.permute(0, 3, 1, 2)).relu_()


class Siamese(Network):
    window = 2  # a frame, and the one filmed before it
    cpu_piece = 8
    frame_layers = "fcnn"

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self.fcnn = nn.ModuleList([Conv(2, 16, 7), Conv(16, 64, 7)])
        for name, weight in self.fcnn.named_parameters():
            (nn.init.kaiming_normal_ if name.endswith("weight") else nn.init.zeros_)(weight)
        self.poolings = nn.ModuleList([SetPooling(settings["set_pooling"], MAPS[0])])
        self.mcnn = Conv(64, 256, 7)
        self.classifier = nn.Linear(256 * 21 * 21, 2)  # 0: different people, 1: the same
        if settings["pairs"] == "all":  # or the distance would first have to unlearn 46,656 random weights
            self.classifier.weight.data *= 0.01
        self.bands = nn.ParameterList(nn.Parameter(band(n), requires_grad=False) for n in (16, 64))

    def saved_values(self, frame: Tensor) -> float:
        return 1.1e6

    def frame_maps(self, frames: Tensor) -> list[Tensor]:
        x = frames.float() / 255
        x[:, 1] = x[:, 0] - x[:, 1]
        x = F.interpolate(x, (SIZE, SIZE), mode="bilinear").to(self.dtype, memory_format=torch.channels_last)
        for conv, neighbours in zip(self.fcnn, self.bands, strict=True):
            x = normalise_and_pool(conv(x), neighbours)
        return [x]

    def set_features(self, pooled: list[Tensor]) -> Tensor:
        return pooled[0].flatten(1).float()

    def logits(self, a: Tensor, b: Tensor) -> Tensor:
        """Section 2.3, layer by layer, for pairs of rows."""
        x = (a - b).abs().unflatten(1, MAPS).to(self.dtype, memory_format=torch.channels_last)
        x = F.dropout(self.mcnn(x).flatten(1).float(), self.settings["dropout"], self.training)
        return self.classifier(x)  # type: ignore[no-any-return]

    def distances(self, a: Tensor, b: Tensor) -> Tensor:
        """The log-odds of two different people.

        Without dropout nothing but linear layers follows |a − b|, so they fold into one weight for each value.
        """
        row = (self.classifier.weight[0] - self.classifier.weight[1]).view(1, -1, 21, 21)
        assert self.mcnn.bias is not None
        offset = self.classifier.bias[0] - self.classifier.bias[1] + row.sum((0, 2, 3)) @ self.mcnn.bias
        weight = F.conv_transpose2d(row, self.mcnn.weight).flatten()
        return weighted_l1(a, b, weight) + offset

    def loss(self, features: Tensor, labels: Tensor, stage: str) -> dict[str, Tensor]:
        """Equation 3 or, for `all` pairs, a softmax that picks each set's subject out of every other place."""
        p, k = self.settings["batch_size"]
        if self.settings["pairs"] == "all":  # the subjects' sets in one place share their view, as a gallery's do
            odds = self.distances(features, features).view(p, k, p, k).permute(1, 3, 0, 2)  # place, place, subjects
            logits = -odds.flatten(0, 1)[1:].unflatten(0, (-1, k + 1))[:, :k].flatten(0, 2)  # without the diagonal
            wanted = torch.arange(p, device=odds.device).repeat(k * (k - 1))
        else:  # a subject's first K/2 sets are probes; each meets one of its own gallery and one of another's
            probes, gallery = features.unflatten(0, (p, 2, -1)).unbind(1)
            left, right = torch.cat([probes, probes]), torch.cat([gallery, gallery.roll(1, 0)])
            logits = self.logits(left.flatten(0, 1), right.flatten(0, 1))
            wanted = (torch.arange(p * k, device=logits.device) < p * k // 2).long()
        accuracy = (logits.argmax(1) == wanted).float().mean()
        return {"loss": F.cross_entropy(logits, wanted), "accuracy": accuracy, "distance": spread(features[None])}
