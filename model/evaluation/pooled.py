"""Probes against one pooled gallery, as the outdoor data sets have it: rank-k, mAP and mINP."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from .matching import RANKS, Distances, Rows, block
from .metrics import Scores

BLOCK = 2**24  # values of the probes' embeddings in one block of distances
ENTRIES = 256  # of the gallery in that block, so that it stays in the cache


class Ranking(NamedTuple):
    """A row for each probe. One with no true match in the gallery has NaN in the first three."""

    rank: NDArray[np.float64]  # of its nearest true match, from 1. A tie counts against it
    precision: NDArray[np.float64]  # AP: the mean, over its true matches, of the precision at each one's rank
    penalty: NDArray[np.float64]  # INP: the number of true matches over the rank of the last
    nearest: Rows  # (probes, up to RANKS): rows of the gallery's nearest entries
    distance: NDArray[np.float64]  # to the first of them

    def figures(self) -> dict[str, float | None]:
        """In per cent, over the probes that have a true match."""
        known = ~np.isnan(self.rank)
        columns = {f"rank{k}": self.rank <= k for k in (1, 5, 10, 20)} | {"mAP": self.precision, "mINP": self.penalty}
        return {name: 100 * float(x[known].mean()) if known.any() else None for name, x in columns.items()}

    def cmc(self) -> list[float]:
        known = self.rank[~np.isnan(self.rank)]
        return [100 * float((known <= k).mean()) for k in range(1, RANKS + 1) if len(known)]


def each_probe(embeddings: Tensor, probes: Rows, gallery: Rows, distances: Distances) -> Iterator[Scores]:
    """Its distances to the gallery, in memory that a later probe's will take."""
    step = max(1, min(2048, BLOCK // embeddings.shape[1]))
    scores = embeddings.new_empty(min(step, len(probes)), len(gallery)).numpy()
    probe_buffer, gallery_buffer = (embeddings.new_empty(n, embeddings.shape[1]) for n in (len(scores), ENTRIES))

    def take(rows: Rows, buffer: Tensor) -> Tensor:
        return torch.index_select(embeddings, 0, torch.as_tensor(rows), out=buffer[: len(rows)])

    for start in tqdm(range(0, len(probes), step), "Matching", mininterval=1, delay=2):
        asked = take(probes[start : start + step], probe_buffer)
        for i in range(0, len(gallery), ENTRIES):
            part = take(gallery[i : i + ENTRIES], gallery_buffer)
            scores[: len(asked), i : i + ENTRIES] = block(asked, part, distances)
        yield from scores[: len(asked)]


def rank(
    embeddings: Tensor, subjects: list[str], groups: Sequence[str], probes: Rows, gallery: Rows, distances: Distances
) -> Ranking:
    """A probe is not compared with entries of its own group, such as itself, or its subject in its own camera."""
    subject, group = (np.unique(names, return_inverse=True)[1] for names in (subjects, groups))
    ranks, precisions, penalties, least = np.full((4, len(probes)), np.nan)
    nearest = np.zeros((len(probes), min(RANKS, len(gallery))), np.intp)
    for i, (probe, scores) in enumerate(zip(probes, each_probe(embeddings, probes, gallery, distances), strict=True)):
        compared = group[gallery] != group[probe]
        scores[~compared] = np.inf
        ordered = np.sort(scores)
        close = np.flatnonzero(scores <= ordered[nearest.shape[1] - 1])
        nearest[i] = gallery[close[scores[close].argsort(kind="stable")[: nearest.shape[1]]]]
        least[i] = ordered[0]
        true = np.sort(scores[compared & (subject[gallery] == subject[probe])])
        if len(true):
            found = np.arange(1, len(true) + 1)  # true matches so far
            places = found + ordered.searchsorted(true, "right") - true.searchsorted(true, "right")
            ranks[i], precisions[i], penalties[i] = places[0], (found / places).mean(), len(true) / places[-1]
    return Ranking(ranks, precisions, penalties, nearest, least)
