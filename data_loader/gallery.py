"""Saved embeddings. docs/formats.md describes the file."""

import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .files import DataError, Output, atomic, locked, parsing

VERSION = 2

type Embeddings = NDArray[np.float32]  # (sequences, values)


def subject_of(name: str) -> str:
    return name.split("/")[0]


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def changing(path: Path) -> AbstractContextManager[None]:
    """One change to a gallery at a time. Readers need no turn, as the file is replaced whole."""
    path = path.resolve()
    return locked(path.parent, f".{path.name}.lock", wait=True)


class Gallery(NamedTuple):
    names: list[str]  # each sequence's path; its first folder is the subject
    embeddings: Embeddings  # of the sequences as they were filmed
    weights: str  # the fingerprint of the network that made them
    mirrored: Embeddings | None = None  # of their mirror images. Version 1 has none

    @property
    def subjects(self) -> list[str]:
        return [subject_of(name) for name in self.names]

    def without(self, subject: str) -> Gallery:
        if subject not in self.subjects:
            raise DataError(f"The gallery has nobody called {subject}.")
        rows = [i for i, other in enumerate(self.subjects) if other != subject]
        mirrored = None if self.mirrored is None else self.mirrored[rows]
        return Gallery([self.names[i] for i in rows], self.embeddings[rows], self.weights, mirrored)

    def joined(self, new: Gallery) -> Gallery:
        """With the sequences of `new` that their subjects do not have yet. None replaces another."""
        names, rows = list(self.names), []
        for i, (name, embedding) in enumerate(zip(new.names, new.embeddings, strict=True)):
            same = np.linalg.norm(self.embeddings - embedding, axis=1) < 1e-4 * np.linalg.norm(embedding)
            twins = [self.names[row] for row in np.flatnonzero(same)]
            if subject_of(name) not in map(subject_of, twins):
                if twins:
                    print(f"{name} is the same clip as {twins[0]}. Is it the right person?", file=sys.stderr)
                names.append(f"{name}/{len(names) + 1}" if name in names else name)
                rows.append(i)
        both = self.mirrored is not None and new.mirrored is not None
        mirrored = np.vstack([self.mirrored, new.mirrored[rows]]) if both else None  # type: ignore[index,list-item]
        return Gallery(names, np.vstack([self.embeddings, new.embeddings[rows]]), self.weights, mirrored)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Without `overwrite`, it replaces a gallery only if that loses no sequence."""
        path = Output(Path(path), "gallery").path
        if not overwrite and has_content(path) and (lost := sorted(set(Gallery.load(path).names) - set(self.names))):
            raise DataError(
                f"{path} would lose {len(lost)} of its sequences, such as {lost[0]}. Choose another name, add to it "
                "with `enroll` and its own weights, or replace it with --overwrite (in Python, overwrite=True)."
            )
        arrays = {"names": np.array(self.names, str), "embeddings": self.embeddings, "weights": np.array(self.weights)}
        if self.mirrored is not None:
            arrays["mirrored"] = self.mirrored
        with atomic(path) as file:
            np.savez(file, version=1 if self.mirrored is None else VERSION, allow_pickle=False, **arrays)

    @staticmethod
    def load(path: str | Path) -> Gallery:
        if not Path(path).is_file():
            raise DataError(f"There is no gallery at {Path(path).resolve()}.")
        with parsing(DataError(f"{path} is damaged, or was not written by infer.py.")), np.load(path) as arrays:
            if arrays["version"] > VERSION:
                raise DataError(f"{path} has format version {arrays['version']}. Update GaitSet to read it.")
            names, embeddings = arrays["names"].tolist(), arrays["embeddings"]
            mirrored = arrays["mirrored"] if arrays["version"] > 1 else None
            rows, values = embeddings.shape
            if rows != len(names) or (mirrored is not None and mirrored.shape != (rows, values)):
                raise ValueError
            return Gallery(names, embeddings, str(arrays["weights"]), mirrored)
