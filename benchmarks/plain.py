"""Both papers and the alignment recipe as they read, with no shortcuts, for the tests and the benchmarks.

The networks take the product's weights by name, and a batch of equal sets: (sets, frames, window, H, W) in uint8.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

Weights = dict[str, Tensor]


def align(frame: NDArray[Any], height: int = 64) -> NDArray[Any] | None:
    if frame.sum() <= 10000:
        return None
    filled = np.flatnonzero(frame.sum(1))
    frame = frame[filled[0] : filled[-1] + 1]
    frame = cv2.resize(frame, (int(height * (frame.shape[1] / frame.shape[0])), height), interpolation=cv2.INTER_CUBIC)
    running = frame.sum(0).cumsum()
    centre, half = int(np.argmax(running > running[-1] / 2)), height * 22 // 64
    return np.pad(frame, ((0, 0), (half, half)))[:, centre : centre + 2 * half]


def set_pool(v: Tensor, kind: str, weight: Tensor | None) -> Tensor:
    """Section 3.2: (sets, frames, C, H, W) → (sets, C, H, W)."""
    basic: dict[str, Callable[[], Tensor]] = {
        "max": lambda: v.max(1).values,
        "mean": lambda: v.mean(1),
        "median": lambda: v.median(1).values,
    }
    if kind in basic:
        return basic[kind]()
    if kind == "sum":
        return basic["max"]() + basic["mean"]() + basic["median"]()
    assert weight is not None
    if kind == "frame":
        attention = F.linear(v.flatten(3).max(3).values, weight).softmax(1)
        return (attention[..., None, None] * v).sum(1)
    statistics = torch.cat([statistic() for statistic in basic.values()], 1)
    if kind == "conv":
        return F.conv2d(statistics, weight[..., None, None])
    joined = torch.cat([v, statistics[:, None].expand(-1, v.shape[1], -1, -1, -1)], 2)
    attention = F.conv2d(joined.flatten(0, 1), weight[..., None, None]).sigmoid().view_as(v)
    return (v * attention + v).max(1).values


def gaitset(w: Weights, sets: Tensor, settings: dict[str, Any], training: bool = False) -> Tensor:
    """Figure 2, without dropout or neck: (sets, strips, hidden_dim)."""

    def block(name: str, x: Tensor, pool: bool) -> Tensor:
        for layer in (w[f"{name}.first.weight"], w[f"{name}.second.weight"]):
            stride, padding = {3: (1, 1), 5: (1, 2), 6: (2, 2)}[layer.shape[-1]]
            x = F.leaky_relu(F.conv2d(x, layer, None, stride, padding), inplace=True)
        return F.max_pool2d(x, 2) if pool else x

    x = sets.to(w["hpm"].dtype) / 255
    x = (x.mean(1, keepdim=True) if settings["gei"] else x).flatten(0, 1)
    pooled: list[Tensor] = []
    pools = (True, settings["stride"] == 1, False)
    for i in range(3):
        x = block(f"blocks.{i}", x, pools[i])
        if settings["mgp"] or i == 2:
            weight = w.get(f"poolings.{len(pooled)}.weight")
            pooled.append(set_pool(x.unflatten(0, (len(sets), -1)), settings["set_pooling"], weight))
    maps = [pooled[-1]]
    if settings["mgp"]:
        maps.append(block("mgp.1", block("mgp.0", pooled[0], pools[1]) + pooled[1], False) + pooled[2])
    scales = range(0 if settings["pyramid"] else settings["hpm_scales"] - 1, settings["hpm_scales"])
    parts = [(g, z.flatten(2)) for g, m in enumerate(maps) for s in scales for z in m.chunk(2**s, 2)]
    f = torch.stack([z.max(2).values + z.mean(2) for _, z in parts], 1)
    if settings["batch_norm"]:
        mean, variance = (None, None) if training else (w["norm.running_mean"], w["norm.running_var"])
        f = F.batch_norm(f.flatten(1), mean, variance, w["norm.weight"], w["norm.bias"], training).view_as(f)
    matrices = w["hpm"][[g for g, _ in parts]] if settings["hpm_shared"] else w["hpm"]
    return torch.einsum("nsc,scd->nsd", f, matrices)


def triplet(embeddings: Tensor, labels: Tensor, margin: float, hard: bool = False) -> Tensor:
    """Equation 5 for every triplet of every strip. Each subject has as many sets."""
    x = embeddings.transpose(0, 1)
    distance = torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist")
    same = labels[:, None] == labels
    positive = distance[:, same].view(len(x), len(labels), -1, 1)
    negative = distance[:, ~same].view(len(x), len(labels), 1, -1)
    if hard:
        return F.relu(margin + positive.max(2).values - negative.min(3).values).mean()
    terms = F.relu(margin + positive - negative).flatten(1)
    return (terms.sum(1) / (terms > 0).sum(1).clamp(min=1)).mean()


def fused_maps(w: Weights, sets: Tensor, pooling: str = "max") -> Tensor:
    """Feature map pooling, sections 2.1 and 2.2: (sets, 64, 27, 27)."""
    x = F.interpolate(sets.flatten(0, 1).to(w["mcnn.weight"].dtype) / 255, (126, 126), mode="bilinear")
    x = torch.stack([x[:, 0], x[:, 0] - x[:, 1]], 1)
    for name in ("fcnn.0", "fcnn.1"):
        x = F.relu(F.conv2d(x, w[f"{name}.weight"], w[f"{name}.bias"]))
        x = F.max_pool2d(F.local_response_norm(x, 5, 1e-4, 0.75, 2), 2)
    return set_pool(x.unflatten(0, (len(sets), -1)), pooling, None)


def pair_head(w: Weights, a: Tensor, b: Tensor) -> Tensor:
    """Section 2.3, without dropout: the log-probabilities of different and same."""
    x = F.conv2d((a - b).abs(), w["mcnn.weight"], w["mcnn.bias"])
    return F.linear(x.flatten(1), w["classifier.weight"], w["classifier.bias"]).log_softmax(1)


def rank_accuracy(distances: NDArray[Any], probes: list[str], gallery: list[str], rank: int) -> float:
    """The percentage of probes whose subject is among the `rank` nearest entries."""
    nearest = [[gallery[i] for i in np.argsort(row)[:rank]] for row in distances]
    return 100 * sum(subject in found for subject, found in zip(probes, nearest, strict=True)) / len(probes)
