"""(seed, step) → which sequences and frames. No state is kept, so a resumed run sees the same batches."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .align import Pixels
from .augment import augment
from .files import DataError
from .store import Sequence, Store

Rows = NDArray[np.intp]


def members(length: int, breaks: list[int], window: int) -> Rows:
    """A row for each member of a sequence's set: its frame and, for a window of 2, the one filmed before it.

    A frame with no predecessor is left out. If none has one, each stands with itself, for a difference of zero.
    """
    frames = np.arange(length)
    if window == 1:
        return frames[:, None]
    later = np.setdiff1d(frames[1:], breaks)
    return np.stack([later, later - 1] if len(later) else [frames, frames], 1)


def whole_set(store: Store, sequence: Sequence, window: int, limit: int = 0) -> Pixels:
    """(members, window, H, W): all of a sequence, or at most `limit` members, evenly spaced."""
    rows = members(sequence.length, sequence.breaks, window)
    if 0 < limit < len(rows):
        rows = rows[np.arange(limit) * len(rows) // limit]
    return store.read(sequence)[rows]


class Batch(NamedTuple):
    frames: Pixels  # of this process's sets
    lengths: list[int]
    labels: Rows  # of the whole batch


class Sampler:
    """Batches for each stage of training (GaitSet section 3.6; feature map pooling section 3.2)."""

    def __init__(
        self, store: Store, sequences: list[Sequence], gallery: tuple[str, ...], model: dict[str, Any]
    ) -> None:
        self.store, self.gallery, self.model = store, gallery, model
        self.ranks = model["network"] == "siamese" and model["pairs"] == "all"
        groups: dict[str, list[Sequence]] = {}
        for sequence in sequences:
            groups.setdefault(sequence.subject, []).append(sequence)
        self.subjects = list(groups.values())
        self.labelled = [(label, s) for label, group in enumerate(self.subjects) for s in group]
        if len(groups) < model["batch_size"][0]:
            raise DataError(
                f"A batch takes {model['batch_size'][0]} subjects, but the store has {len(groups)} for training. "
                "Lower the first number of model.batch_size, or check data.pid_num and data.partition."
            )

    def _draw(self, rng: np.random.Generator, count: int, size: int) -> Rows:
        return rng.choice(count, size, replace=self.model["with_replacement"] or count < size)

    def sequences(self, rng: np.random.Generator, stage: str) -> list[tuple[int, Sequence]]:
        p, k = self.model["batch_size"]
        if stage == "ce":
            return [self.labelled[i] for i in self._draw(rng, len(self.labelled), p * k)]
        chosen = []
        places = [self.labelled[i][1][1:3] for i in self._draw(rng, len(self.labelled), k)] if self.ranks else []
        for label in rng.choice(len(self.subjects), p, replace=False):
            pools = [own := self.subjects[label]]
            if self.ranks:  # every subject in the same K conditions and views
                pools = [[s for s in own if s[1:3] == place] or own for place in places]
            elif stage == "pairs":  # probes, then gallery sequences
                pools = [[s for s in own if (s.condition in self.gallery) == side] or own for side in (False, True)]
            chosen += [(int(label), pool[i]) for pool in pools for i in self._draw(rng, len(pool), k // len(pools))]
        return chosen

    def batch(self, step: int, stage: str, share: slice, window: int, distinct: bool) -> Batch:
        """Every process draws the same batch and reads its `share`. `distinct` drops frames that were drawn twice."""
        rng = np.random.default_rng([self.model["seed"], step])
        labels, sequences = zip(*self.sequences(rng, stage), strict=True)
        picks = [members(s.length, s.breaks, window) for s in sequences]
        if count := self.model["frame_num"] << sum(step >= at for at in self.model["frame_steps"]):
            drawn = [self._draw(rng, len(rows), count) for rows in picks]
            picks = [rows[np.unique(i) if distinct else i] for rows, i in zip(picks, drawn, strict=True)]
        sets = [self.store.read(s)[rows] for s, rows in zip(sequences[share], picks[share], strict=True)]
        if self.model["augment"]:
            seeds = rng.integers(2**63, size=len(labels))[share]
            sets = [augment(frames, np.random.default_rng(seed)) for frames, seed in zip(sets, seeds, strict=True)]
        return Batch(np.concatenate(sets), [len(frames) for frames in sets], np.array(labels))
