"""(seed, step) → which sequences and frames. No state is kept, so a resumed run sees the same batches."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .augment import augment, retime
from .files import DataError, Settings
from .raw.align import Pixels
from .store import Sequence, Store

type Rows = NDArray[np.intp]


class Wants(Protocol):
    """What a network asks of its input. model/network/base.py explains each."""

    window: tuple[int, ...]
    whole_windows: bool
    draw: str


def members(length: int, breaks: list[int], wants: Wants, tempo: float = 1) -> Rows:
    """(members, window): the frames of each member of a sequence's set. No window reaches across a break."""
    frames = np.arange(length)
    edges = np.array([0, *breaks, length])
    run = edges.searchsorted(frames, "right")[:, None]  # each frame's run of unbroken frames, counted from 1
    wanted = frames[:, None] + np.rint(tempo * np.array(wants.window)).astype(np.intp)
    rows = wanted.clip(edges[run - 1], edges[run] - 1)
    whole = (rows == wanted).all(1)
    return np.asarray(rows[whole] if wants.whole_windows and whole.any() else rows)


def whole_set(frames: Pixels, breaks: list[int], wants: Wants, limit: int = 0) -> Pixels:
    """(members, window, H, W): all of a sequence, or at most `limit` members, evenly spaced."""
    rows = members(len(frames), breaks, wants)
    if 0 < limit < len(rows):
        rows = rows[np.arange(limit) * len(rows) // limit]
    return frames[rows]


class Batch(NamedTuple):
    frames: Pixels  # of this process's sets
    lengths: list[int]
    labels: Rows  # of the whole batch


class Sampler:
    """Batches for each stage of training (GaitSet section 3.6; feature map pooling section 3.2)."""

    def __init__(
        self, store: Store, sequences: list[Sequence], gallery: tuple[str, ...], wants: Wants, settings: Settings
    ) -> None:
        self.store, self.gallery, self.wants, self.settings = store, gallery, wants, settings
        groups: dict[str, list[Sequence]] = {}
        for sequence in sequences:
            groups.setdefault(sequence.subject, []).append(sequence)
        self.subjects = list(groups.values())
        self.labelled = [(label, s) for label, group in enumerate(self.subjects) for s in group]
        if len(groups) < settings["batch_size"][0]:
            raise DataError(
                f"A batch takes {settings['batch_size'][0]} subjects, but the store has {len(groups)} for training. "
                "Lower the first number of model.batch_size, or check data.pid_num and data.partition."
            )

    def choose(self, rng: np.random.Generator, count: int, size: int) -> Rows:
        return rng.choice(count, size, replace=self.settings["with_replacement"] or count < size)

    def sequences(self, rng: np.random.Generator, stage: str) -> list[tuple[int, Sequence]]:
        """P × K sequences, with their labels."""
        p, k = self.settings["batch_size"]
        if stage == "ce":
            return [self.labelled[i] for i in self.choose(rng, len(self.labelled), p * k)]
        places = []
        if self.wants.draw == "places":
            places = [self.labelled[i][1].name[1:] for i in self.choose(rng, len(self.labelled), k)]
        chosen = []
        for label in rng.choice(len(self.subjects), p, replace=False):
            own = self.subjects[label]
            pools = [own]
            if self.wants.draw == "places":  # every subject in the same K conditions and views
                pools = [[s for s in own if s.name[1:] == place] or own for place in places]
            elif self.wants.draw == "pairs":  # probes, then gallery sequences
                pools = [[s for s in own if (s.condition in self.gallery) == side] or own for side in (False, True)]
            for pool in pools:
                chosen += [(int(label), pool[i]) for i in self.choose(rng, len(pool), k // len(pools))]
        return chosen

    def batch(self, stage: str, share: slice, step: int) -> Batch:
        """Every process draws the same batch, and reads its `share`."""
        rng = np.random.default_rng([self.settings["seed"], step])
        labels, sequences = zip(*self.sequences(rng, stage), strict=True)
        tempos = retime(len(labels), rng) if self.settings["retime"] else [1.0] * len(labels)
        picks = [members(s.length, s.breaks, self.wants, tempo) for s, tempo in zip(sequences, tempos, strict=True)]
        doublings = sum(step >= at for at in self.settings["frame_steps"])
        if count := self.settings["frame_num"] * 2**doublings:
            picks = [rows[self.choose(rng, len(rows), count)] for rows in picks]
        sets = [self.store.read(s)[rows] for s, rows in zip(sequences[share], picks[share], strict=True)]
        if self.settings["augment"]:
            seeds = rng.integers(2**63, size=len(labels))[share]
            sets = [augment(frames, np.random.default_rng(seed)) for frames, seed in zip(sets, seeds, strict=True)]
        return Batch(np.concatenate(sets), [len(frames) for frames in sets], np.array(labels))
