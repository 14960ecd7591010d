"""The store: one memory-mapped file of uint8 frames, and an index. docs/formats.md describes both."""

import gc
import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .files import DataError, atomic, natural, parsing
from .raw.align import Pixels, Recipe, width_at

FORMAT, VERSION = "gaitset-store", 2
INDEX, JOURNAL = "index.json", "journal.jsonl"

type Name = tuple[str, str, str]  # subject, condition, view


class Sequence(NamedTuple):
    subject: str
    condition: str
    view: str
    start: int  # its first row in the file of frames
    length: int
    digest: str  # of its frames
    breaks: list[int]  # frames whose predecessor is missing
    stamp: str  # of its raw files
    skipped: dict[str, int]  # frames left out, by reason

    @property
    def name(self) -> Name:
        return self.subject, self.condition, self.view


def digest(content: Pixels | bytes) -> str:
    return hashlib.sha1(content if isinstance(content, bytes) else content.data).hexdigest()[:16]


def in_order(sequences: list[Sequence]) -> list[Sequence]:
    keys = {part: natural(part) for part in {part for s in sequences for part in s.name}}
    return sorted(sequences, key=lambda s: [keys[part] for part in s.name])


class Index(NamedTuple):
    generation: int  # which file of frames
    source: str  # the input that it was last made from
    recipe: Recipe
    sequences: list[Sequence]

    def file(self, folder: Path) -> Path:
        return folder / f"frames-{self.generation:d}.u8"

    def write(self, folder: Path) -> None:
        content = {"format": FORMAT, "version": VERSION, "generation": self.generation, "source": self.source}
        content |= self.recipe._asdict() | {"sequences": self.sequences}
        with atomic(folder / INDEX) as file:
            file.write(json.dumps(content | {"checksum": digest(json.dumps(content).encode())}).encode())

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / INDEX
        collecting = gc.isenabled()
        gc.disable()  # looking for garbage among a million new objects would take most of the time
        try:
            with parsing(DataError(f"{path} is damaged, or is not a store's index. Pretreat into a new folder.")):
                content = json.loads(path.read_bytes())
                if content["format"] == FORMAT and content["version"] > VERSION:
                    raise DataError(f"{path} has format version {content['version']}. Update GaitSet to read it.")
                sequences = list(map(Sequence._make, content["sequences"]))
                if "checksum" in content or content["version"] > 1:
                    sound = content.pop("checksum") == digest(json.dumps(content).encode())
                else:  # version 1 has no checksum, but a changed name seldom keeps the order
                    sound = sequences == in_order(sequences) and len({s.name for s in sequences}) == len(sequences)
                    content |= Recipe(content["height"], clean=False)._asdict()
                if not sound or content["format"] != FORMAT:
                    raise ValueError
                recipe = Recipe(*(content[field] for field in Recipe._fields))
                return cls(content["generation"], content["source"], recipe, sequences)
        finally:
            if collecting:
                gc.enable()


def is_store(path: Path) -> bool:
    return (path / INDEX).exists() and any(path.glob("frames-*.u8"))


class Store:
    """Pretreated sequences, in the natural order of subject, condition and view."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not (self.path / INDEX).exists():
            if self.path.is_file() or (self.path.is_dir() and any(self.path.glob("[!.]*"))):
                raise DataError(
                    f"{self.path} is not a store. If it holds silhouettes, make one with\n"
                    f"  python pretreatment.py --input_path RAW --output_path STORE\n"
                    f"with that folder as RAW, and then use --set data.dataset_path=STORE."
                )
            raise DataError(
                f"There is no store at {self.path.resolve()}. Run python pretreatment.py first, "
                f"or point to one with --set data.dataset=NAME or data.dataset_path=STORE.\n{HELP}"
            )
        index = Index.read(self.path)  # the last finished state, whatever a later run has begun
        if not index.sequences:
            raise DataError(f"The pretreatment of {self.path} has not finished. Run it again, and it carries on.")
        self.sequences = [s for s in index.sequences if s.length]
        self.shape = (index.recipe.height, width_at(index.recipe.height))
        self._file = index.file(self.path)
        rows = max((s.start + s.length for s in self.sequences), default=0)
        if not rows or not self._file.exists() or self._file.stat().st_size < rows * self.shape[0] * self.shape[1]:
            raise DataError(f"{self._file} is missing or cut short. Run pretreatment.py again to mend it.")
        self._rows = np.asarray(np.memmap(self._file, np.uint8, "r", shape=(rows, *self.shape)))
        self._checked: set[int] = set()

    @cached_property
    def _by_name(self) -> dict[Name, Sequence]:
        return {s.name: s for s in self.sequences}

    def __reduce__(self) -> tuple[type[Store], tuple[Path]]:
        return Store, (self.path,)  # another process maps the file again, and copies nothing

    def read(self, sequence: Sequence) -> Pixels:
        frames = self._rows[sequence.start : sequence.start + sequence.length]
        if sequence.start not in self._checked:
            if digest(frames) != sequence.digest:
                name = "/".join(sequence.name)
                raise DataError(f"{self._file} is damaged at {name}. Run pretreatment.py again to mend it.")
            self._checked.add(sequence.start)
        return frames

    def warm(self, sequences: list[Sequence]) -> None:
        """Read them once, in order, so that the system's cache holds them for every process."""
        for sequence in sequences:
            self.read(sequence)

    def frames(self, subject: str, condition: str, view: str) -> Pixels:
        """A read-only uint8 array (frames, 64, 44), in the order filmed."""
        return self.read(self._by_name[subject, condition, view])


HELP = """The data sets come from their owners:
  CASIA-B         http://www.cbsr.ia.ac.cn/english/Gait%20Databases.asp
  OU-MVLP, OU-LP  http://www.am.sanken.osaka-u.ac.jp/BiometricDB/
To try everything without them, run `make demo`, or add --preset demo to each command."""
