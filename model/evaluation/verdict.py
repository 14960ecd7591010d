"""Whether a probe is anybody in the gallery. A distance that means so for one camera does not for another.

The gallery itself shows how near a stranger comes by chance, if each of its sequences is matched with its own subject
left out. A probe is named if it comes nearer than all but a few of those strangers would.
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
    """(probes, subjects) → (probes,): how near the best subject is, and in part how much nearer than the next three.

    Distance alone misses people in other clothes or on another camera, who are far from everyone.
    """
    nearest = np.sort(distances, axis=1)[:, :4]
    return np.asarray(0.5 * nearest[:, 1:].mean(1) - nearest[:, 0])


def least_lead(distances: Distances, owners: NDArray[np.intp], false_accepts: float) -> float:
    """The lead that this share of strangers pass. `distances` are from sequences of `owners` to every subject."""
    others = np.arange(distances.shape[1]) != owners[:, None]
    strangers = distances[others].reshape(len(owners), -1)
    leads = lead(strangers)
    # A small gallery has too few leads to show their spread, and many more distances, whose spread is much the same.
    subjects = len(set(owners.tolist()))
    variance = np.average([leads.var(ddof=1), strangers.var(1, ddof=1).mean()], weights=[subjects, 30])
    quantile = NormalDist().inv_cdf(1 - false_accepts) * (1.15 + 1.5 / subjects)  # widened for the long tail
    return float(np.median(leads) + quantile * np.sqrt(variance))
