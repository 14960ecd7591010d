"""Identification and verification figures from distances."""

from bisect import bisect_left
from typing import Literal

import numpy as np
from numpy.typing import NDArray

type Scores = NDArray[np.floating]


def places(distances: Scores, same: NDArray[np.bool_]) -> NDArray[np.intp]:
    """For each probe, how many wrong entries come before the first right one. A tie counts against the probe."""
    best = distances.min(1, where=same, initial=np.inf, keepdims=True)
    return np.asarray(np.count_nonzero(~(distances > best) & ~same, axis=1))


def rates(
    genuine: Scores, impostor: Scores, threshold: float, side: Literal["left", "right"] = "right"
) -> tuple[float, float]:
    """False accepts and false rejects, if distances up to `threshold` are accepted. Both arrays are sorted."""
    accepts = impostor.searchsorted(threshold, side) / len(impostor)
    return float(accepts), float(1 - genuine.searchsorted(threshold, side) / len(genuine))


def equal_error(genuine: Scores, impostor: Scores) -> tuple[float, float]:
    """Where the ROC, with straight lines between its points, has equal error rates; and the threshold there."""
    if not len(genuine) or not len(impostor):
        return np.nan, np.nan

    def past(threshold: float) -> bool:
        accepts, rejects = rates(genuine, impostor, threshold)
        return accepts >= rejects

    firsts = [(scores, bisect_left(scores, True, key=past)) for scores in (genuine, impostor)]
    threshold = min(scores[i] for scores, i in firsts if i < len(scores))
    accepts0, rejects0 = rates(genuine, impostor, threshold, "left")
    accepts1, rejects1 = rates(genuine, impostor, threshold, "right")
    along = (rejects0 - accepts0) / (accepts1 - accepts0 + rejects0 - rejects1)
    return float(accepts0 + along * (accepts1 - accepts0)), float(threshold)


def threshold_at(impostor: Scores, false_accepts: float) -> float:
    """The largest threshold that accepts at most that share of the sorted `impostor` distances."""
    return float(np.nextafter(impostor[int(false_accepts * len(impostor))], -np.inf)) if len(impostor) else np.nan
