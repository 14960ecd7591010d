"""Whether a probe is anybody in the gallery. A distance that means so for one camera does not for another.

What carries over is the lead: how much nearer the best subject is than the next three. The gallery shows what lead
a stranger gets by chance, if each of its sequences is matched with its own subject left out.
"""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

FEWEST_SUBJECTS = 5  # one to leave out, the best of the rest, and three more

type Distances = NDArray[np.floating]


def by_subject(distances: Distances, owners: NDArray[np.intp]) -> Distances:
    """(probes, sequences) → (probes, subjects), by each subject's nearest sequence."""
    order = owners.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(owners[order], prepend=-1))
    return np.minimum.reduceat(distances[:, order], starts, axis=1)


def lead(distances: Distances) -> Distances:
    """(probes, subjects) → (probes,)"""
    nearest = np.sort(distances, axis=1)[:, :4]
    return np.asarray(nearest[:, 1:].mean(1) - nearest[:, 0])


def least_lead(distances: Distances, owners: NDArray[np.intp], false_accepts: float) -> float:
    """The lead that this share of strangers pass. `distances` are from sequences of `owners` to every subject."""
    strangers = distances.copy()
    strangers[np.arange(len(owners)), owners] = np.inf
    roots = np.sqrt(lead(strangers))  # leads have a long tail, and their roots are about normal
    subjects = len(set(owners.tolist()))
    quantile = NormalDist().inv_cdf(1 - false_accepts) * (1 + 3 / subjects)  # few subjects give a poor estimate
    return float(roots.mean() + quantile * roots.std(ddof=1)) ** 2
