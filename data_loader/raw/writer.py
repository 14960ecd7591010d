"""Writing a store so that it survives being stopped at any moment.

Frames are only ever appended, and a journal records each finished sequence. The index, written last and
atomically, names the sequences that count.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..files import DataError, atomic
from ..store import INDEX, JOURNAL, Index, Name, Sequence, digest, in_order
from .align import Pixels, Recipe, width_at
from .sources import is_litter


def existing(folder: Path) -> Index | None:
    """The finished store in `folder`. A folder that holds anything else is refused."""
    if (folder / INDEX).exists():
        index = Index.read(folder)
        return index if index.sequences else None
    names = [path.name for path in folder.glob("*") if not is_litter(path.name) and path.name != f"{INDEX}.partial"]
    if names:
        raise DataError(f"{folder} is not a store, and holds {names[0]}. Choose a new or empty --output_path.")
    return None


class Writer:
    """Use inside `files.locked(folder)`."""

    def __init__(self, folder: Path, recipe: Recipe) -> None:
        self.folder, self.recipe = folder, recipe
        self.row_size = recipe.height * width_at(recipe.height)
        self.old = existing(folder) or Index(0, "", recipe, [])
        if not self.old.sequences:
            self.old.write(folder)  # from here on, the folder is known to be a store
        if (height := self.old.recipe.height) != recipe.height:
            raise DataError(f"{folder} holds frames {height} high, not {recipe.height}. Choose another --output_path.")
        self.stored = {s.name: s for s in self.old.sequences}
        self.known = {(s.name, s.stamp): s for s in self.old.sequences}
        self.journal = open(folder / JOURNAL, "a+b")  # noqa: SIM115
        self.journal.seek(0)
        for line in self.journal:
            with suppress(ValueError, TypeError):  # a line cut off by a kill
                sequence = Sequence(*json.loads(line))
                self.known[sequence.name, sequence.stamp] = sequence
        self.file = open(self.old.file(folder), "a+b")  # noqa: SIM115
        self.rows = self.file.seek(0, os.SEEK_END) // self.row_size
        self.file.truncate(self.rows * self.row_size)
        self.found_at = self.rows * self.row_size, self.journal.tell()

    def close(self) -> None:
        for file in (self.file, self.journal):
            with suppress(OSError):  # a full disk has been reported already
                file.close()

    def read(self, sequence: Sequence) -> Pixels:
        self.file.seek(sequence.start * self.row_size)
        return np.frombuffer(self.file.read(sequence.length * self.row_size), np.uint8)

    def find(self, name: Name, stamp: str) -> Sequence | None:
        """What an earlier run made of the same raw files, if its frames are still whole."""
        sequence = self.known.get((name, stamp))
        return sequence if sequence and digest(self.read(sequence)) == sequence.digest else None

    def add(self, name: Name, stamp: str, frames: Pixels, breaks: list[int], skipped: dict[str, int]) -> Sequence:
        sequence = Sequence(*name, self.rows, len(frames), digest(frames), breaks, stamp, skipped)
        try:
            if (old := self.stored.get(name)) and old.digest == sequence.digest and self.find(name, old.stamp):
                sequence = sequence._replace(start=old.start)
            else:
                self.file.write(frames.tobytes())
                self.file.flush()
                self.rows += len(frames)
            self.journal.write(b"\n" + json.dumps(sequence).encode())
            self.journal.flush()
        except OSError as error:
            raise DataError(f"Could not write to {self.folder}: {error.strerror}. Mend that and run again.") from error
        return sequence

    def finish(self, sequences: list[Sequence], source: str) -> None:
        """Make `sequences` the whole store. Frames of any others are removed from the disk."""
        index = Index(self.old.generation, source, self.recipe, in_order(sequences))
        os.fsync(self.file.fileno())
        if sum(s.length for s in sequences) != self.rows:
            index = index._replace(generation=index.generation + 1)
            with atomic(index.file(self.folder)) as file:
                for i, sequence in enumerate(index.sequences):
                    index.sequences[i] = sequence._replace(start=file.tell() // self.row_size)
                    file.write(self.read(sequence).tobytes())
        index.write(self.folder)
        self.close()
        (self.folder / JOURNAL).unlink()
        for generation in range(index.generation):
            (self.folder / f"frames-{generation}.u8").unlink(missing_ok=True)

    def undo(self) -> None:
        """Leave the store as this run found it."""
        for file, size in zip((self.file, self.journal), self.found_at, strict=True):
            file.truncate(size)
        self.close()
        if not self.found_at[1]:
            (self.folder / JOURNAL).unlink()
