"""The alignment, the triplet loss and rank-k as they read, with no shortcuts, for the tests and the benchmarks."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from cv2.typing import MatLike
from numpy.typing import NDArray
from torch import Tensor


def align(frame: MatLike, height: int = 64) -> MatLike | None:
    if frame.sum() <= 10000:
        return None
    filled = np.flatnonzero(frame.sum(1))
    frame = frame[filled[0] : filled[-1] + 1]
    frame = cv2.resize(frame, (int(height * (frame.shape[1] / frame.shape[0])), height), interpolation=cv2.INTER_CUBIC)
    running = frame.sum(0).cumsum()
    centre, half = int(np.argmax(running > running[-1] / 2)), height * 22 // 64
    return np.pad(frame, ((0, 0), (half, half)))[:, centre : centre + 2 * half]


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


def rank_accuracy(distances: NDArray[np.floating], probes: list[str], gallery: list[str], rank: int) -> float:
    """The percentage of probes whose subject is among the `rank` nearest entries."""
    nearest = [[gallery[i] for i in np.argsort(row)[:rank]] for row in distances]
    return 100 * sum(subject in found for subject, found in zip(probes, nearest, strict=True)) / len(probes)
