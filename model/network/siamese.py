"""The feature map pooling network (Chen et al., 2017), section 2."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ModelError, Settings
from .base import Figures, Network
from .distances import weighted_l1
from .losses import spread
from .set_pooling import SetPooling


class Siamese(Network):
    window = (0, -1)  # a frame, and the one filmed before it
    whole_windows = True
    stage = "pairs"
    draw = "pairs"
    full_report = True  # the paper's Tables 1 and 2
    adam_only = ("mcnn", "classifier")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.stretch = nn.Upsample((126, 126), mode="bilinear")
        self.fcnn = nn.ModuleList([nn.Conv2d(2, 16, 7), nn.Conv2d(16, 64, 7)])
        for name, weight in self.fcnn.named_parameters():
            (nn.init.kaiming_normal_ if name.endswith("weight") else nn.init.zeros_)(weight)
        self.shrink = nn.Sequential(nn.ReLU(), nn.LocalResponseNorm(5, alpha=1e-4, beta=0.75, k=2), nn.MaxPool2d(2))
        self.poolings = nn.ModuleList([SetPooling(settings["set_pooling"], 64)])
        self.mcnn = nn.Conv2d(64, 256, 7)
        self.classifier = nn.Linear(256 * 21 * 21, 2)  # 0: different people, 1: the same

    def forward(self, frames: Tensor, lengths: list[int]) -> Tensor:
        """Sections 2.1 and 2.2."""
        now, before = (frames / 255).unbind(1)
        x = torch.stack([now, now - before], 1)  # (frames, 2, H, W)
        layers = [
            self.stretch,  # (frames, 2, 126, 126)
            self.fcnn[0],
            self.shrink,  # (frames, 16, 60, 60)
            self.fcnn[1],
            self.shrink,  # (frames, 64, 27, 27)
            self.poolings[0],  # (sets, 64, 27, 27)
        ]
        (fused,) = self.pool_frames(x, lengths, layers)
        return fused.flatten(1)

    def logits(self, a: Tensor, b: Tensor) -> Tensor:
        """Section 2.3, for pairs of rows."""
        x = (a - b).abs().unflatten(1, (64, 27, 27))
        x = self.mcnn(x).flatten(1)  # (pairs, 256 × 21 × 21)
        logits: Tensor = self.classifier(F.dropout(x, self.settings["dropout"], self.training))
        return logits

    def distances(self, a: Tensor, b: Tensor) -> Tensor:
        """The log-odds of two different people, for all pairs.

        Without dropout nothing but linear layers follows |a − b|, so they fold into one weight for each value.
        """
        row = (self.classifier.weight[0] - self.classifier.weight[1]).view(1, 256, 21, 21)
        assert self.mcnn.bias is not None
        offset = self.classifier.bias[0] - self.classifier.bias[1] + row.sum((0, 2, 3)) @ self.mcnn.bias
        weight = F.conv_transpose2d(row, self.mcnn.weight).flatten()
        return weighted_l1(a, b, weight) + offset

    def loss(self, features: Tensor, labels: Tensor, stage: str) -> Figures:
        p, k = self.settings["batch_size"]
        if self.settings["pairs"] == "all":
            # A softmax picks each set's subject out of every other place, as a test does with a gallery's view.
            odds = self.distances(features, features).view(p, k, p, k).permute(1, 3, 0, 2)  # (K, K, P, P)
            other_places = [(i, j) for i in range(k) for j in range(k) if i != j]
            logits = -torch.cat([odds[pair] for pair in other_places])  # (K (K − 1) P, P)
            wanted = torch.arange(p, device=odds.device).repeat(len(other_places))
        else:
            # Equation 3. A subject's first K/2 sets are probes; each meets one of its own gallery, and another's.
            probes, gallery = features.unflatten(0, (p, 2, -1)).unbind(1)  # (P, K/2, values)
            left = torch.cat([probes, probes]).flatten(0, 1)
            right = torch.cat([gallery, gallery.roll(1, 0)]).flatten(0, 1)
            logits = self.logits(left, right)  # (P K, 2)
            wanted = (torch.arange(p * k, device=logits.device) < p * k // 2).long()
        accuracy = (logits.argmax(1) == wanted).float().mean()
        return {"loss": F.cross_entropy(logits, wanted), "accuracy": accuracy, "distance": spread(features[None])}

    def prepare_training(self, subjects: int) -> None:
        settings = self.settings
        if settings["ce_iter"] or settings["reduce_dim"] or settings["gei"] or settings["batch_size"][1] % 2:
            raise ModelError("This network needs an even K in model.batch_size, and no ce_iter, reduce_dim or gei.")
        if settings["pairs"] == "all":
            if settings["dropout"]:
                raise ModelError("model.pairs=all trains through the folded head, which needs model.dropout=0.")
            self.draw = "places"
            self.classifier.weight.data *= 0.01  # or the distance would first have to unlearn 46,656 random weights
