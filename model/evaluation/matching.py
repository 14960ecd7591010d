"""Probes against the gallery, one pair of views at a time (GaitSet section 4.1)."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from .. import ModelError
from . import metrics
from .metrics import Scores

RANKS = 20
POOLED = 10_000_000  # impostor distances kept for the thresholds and the ROC; beyond it, evenly spaced quantiles

type Rows = NDArray[np.intp]
type Distances = Callable[[Tensor, Tensor], Tensor]


class Trial(Protocol):
    """The subject and the view of each embedding, and each probe set's probes and gallery among them."""

    @property
    def subjects(self) -> list[str]: ...
    @property
    def views(self) -> list[str]: ...
    @property
    def sets(self) -> Mapping[str, tuple[Rows, Rows]]: ...


class Results(NamedTuple):
    """`cells` has, by condition × probe_view × gallery_view and in per cent:

    accuracy  by rank, where a probe with no gallery entry is a miss
    enrolled  rank-1, where such a probe is left out
    eer       the equal error rate
    """

    cells: xr.Dataset
    scores: dict[str, tuple[Scores, Scores]]  # each probe set's genuine and impostor distances, sorted
    missed: dict[str, NDArray[np.bool_]]  # each probe set's (probes, gallery views): wrong at rank 1


def block(probes: Tensor, gallery: Tensor, distances: Distances) -> Scores:
    """(probes, gallery)"""
    scores = distances(probes, gallery)
    if not scores.sum().isfinite():
        raise ModelError("Some distances are not finite. Check the checkpoint, or use model.precision=fp32.")
    return scores.numpy()


def match(embeddings: Tensor, trial: Trial, distances: Distances, verify: bool = True) -> Results:
    """Only one block of distances exists at a time. Without `verify`, only ranks are computed."""
    subjects = np.unique(trial.subjects, return_inverse=True)[1]
    views = np.array(trial.views)
    all_probes, all_gallery = (np.unique(np.concatenate(side)) for side in zip(*trial.sets.values(), strict=True))
    probe_views, gallery_views = (
        sorted(set(views[rows].tolist()), key=lambda view: (int(view) if view.isdecimal() else np.inf, view))
        for rows in (all_probes, all_gallery)
    )
    in_view = {view: views == view for view in {*probe_views, *gallery_views}}
    shape = (len(trial.sets), len(probe_views), len(gallery_views))
    accuracy, enrolled, eer = np.full((*shape, RANKS), np.nan), np.full(shape, np.nan), np.full(shape, np.nan)
    missed = {name: np.zeros((len(probes), shape[2]), bool) for name, (probes, _) in trial.sets.items()}
    stride = 1 + len(all_probes) * len(all_gallery) // POOLED
    kept: dict[str, tuple[list[Scores], list[Scores]]] = {}

    for p, g in tqdm(list(product(range(shape[1]), range(shape[2]))), "Matching", mininterval=1, delay=2):
        is_probe, is_gallery = in_view[probe_views[p]], in_view[gallery_views[g]]
        rows, columns = all_probes[is_probe[all_probes]], all_gallery[is_gallery[all_gallery]]
        whole = block(embeddings[rows], embeddings[columns], distances)  # for all probe sets at once, which is faster
        for c, (name, (own_probes, own_gallery)) in enumerate(trial.sets.items()):
            probes, gallery = own_probes[is_probe[own_probes]], own_gallery[is_gallery[own_gallery]]
            if not len(probes) or not len(gallery):
                continue
            scores = whole[rows.searchsorted(probes)].take(columns.searchsorted(gallery), 1)  # (probes, gallery)
            same = subjects[probes, None] == subjects[gallery]
            known = same.any(1)
            hits = known[:, None] & (metrics.places(scores, same)[:, None] < np.arange(1, RANKS + 1))  # (probes, ranks)
            accuracy[c, p, g] = 100 * hits.sum(0) / len(probes)
            enrolled[c, p, g] = 100 * hits[:, 0].sum() / known.sum() if known.any() else np.nan
            missed[name][is_probe[own_probes], g] = ~hits[:, 0]
            if verify:
                genuine, impostor = np.sort(scores[same]), np.sort(scores[~same])
                eer[c, p, g] = 100 * metrics.equal_error(genuine, impostor)[0]
                genuines, impostors = kept.setdefault(name, ([], []))
                genuines.append(genuine)
                impostors.append(impostor[stride // 2 :: stride].copy())

    dims = ("condition", "probe_view", "gallery_view")
    coords = dict(zip(dims, (list(trial.sets), probe_views, gallery_views), strict=True))
    cells = {"accuracy": ((*dims, "rank"), accuracy), "enrolled": (dims, enrolled), "eer": (dims, eer)}
    merged = {name: (np.sort(np.concatenate(a)), np.sort(np.concatenate(b))) for name, (a, b) in kept.items()}
    return Results(xr.Dataset(cells, coords | {"rank": range(1, RANKS + 1)}), merged, missed)
