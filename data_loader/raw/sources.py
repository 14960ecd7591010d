"""Folders and archives → the files of each sequence."""

import hashlib
import io
import os
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from ..files import DataError, natural, parsing
from . import archives
from .arrays import MAX_FRAMES

MAX_NESTING = 4  # archives in archives
MAX_FILE = 2**28  # bytes of an image or a pickle
MAX_HELD = 2**31  # bytes that one archive may hold in memory: an inner archive, or its unfinished sequences

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".gif", ".pbm", ".pgm", ".ppm", ".webp")
FRAMES = (*IMAGES, ".npy", ".pkl")
VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".3gp", ".mts")
LITTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
LITTER |= {"folder.jpg", "thumbs.db", "desktop.ini"}
COPY = re.compile(r"( - Copy| copy( [0-9]+)?| \(copy\))?( \([0-9]+\))?$")  # as file managers name them

type File = tuple[str, bytes | str]  # its name, and its bytes or its path


class Clip(NamedTuple):
    """The files of one folder, or one video."""

    parts: tuple[str, ...]  # the folder's path under the input; an archive counts as a folder
    origin: str  # the same, for messages
    files: list[File]  # in the order filmed
    progress: float = 0  # how much of the input is behind
    aligned: bool = False  # by its data set's makers
    stray: bool = False  # a few images beside the folders of sequences, or in a folder inside one

    @property
    def is_video(self) -> bool:
        return is_video(self.files[0][0])

    def stamp(self, *more: str) -> str:
        """Changes whenever a file is added, changed or removed."""
        marks = list(more)
        for name, source in self.files:
            if isinstance(source, bytes):
                marks.append(f"{name} {len(source)} {zlib.crc32(source)}")
            else:
                status = os.stat(source)
                marks.append(f"{name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
                check_size(source, 0 if self.is_video else status.st_size)  # which is read as a stream
        return hashlib.sha1("/".join(marks).encode(errors="replace")).hexdigest()[:16]


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER


def is_list(name: str) -> bool:
    return name.lower().startswith("idlist_oulp") and name.lower().endswith(".csv")


def is_archive(name: str) -> bool:
    return name.lower().endswith(archives.SUFFIXES)


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEOS)


def videos_among(names: Collection[str]) -> list[str]:
    """Of all that one folder holds. Masks beside a video, or in a folder of its name, are taken in its place."""
    videos = [name for name in names if is_video(name) and as_folder(name) not in names]
    if not videos or any(name.lower().endswith((".npy", ".pkl")) for name in names):
        return []
    return videos if sum(name.lower().endswith(IMAGES) for name in names) < 10 * len(videos) else []


def split_path(name: str) -> tuple[str, ...]:
    return tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def as_folder(name: str) -> str:
    suffix = next((s for s in (*archives.SUFFIXES, *VIDEOS) if name.lower().endswith(s)), "")
    return name[: len(name) - len(suffix)]


def check_size(name: str, size: int) -> None:
    limit = MAX_HELD if is_archive(name) or is_video(name) else MAX_FILE
    if size > limit:
        raise DataError(f"{name} is past the limit of {limit >> 20} MB for one file.")


def check_count(origin: str, count: int) -> None:
    if count > MAX_FRAMES:
        raise DataError(f"{origin} has {count} frames, past the limit of {MAX_FRAMES}. Split it into shorter walks.")


def check_twins(origin: str, names: list[str]) -> None:
    """A frame that is there twice, converted or copied, would count twice, and the two might differ."""
    stems = {name.rpartition(".")[0]: name for name in names}
    for name in names:
        stem = name.rpartition(".")[0]
        twin = stems.get(COPY.sub("", stem) if " " in stem else stem, stems[stem])
        if twin != name:
            raise DataError(f"{origin} holds both {twin} and {name}, which look like one frame. Move one of them away.")


def clip_of(parts: tuple[str, ...], origin: str, files: list[File], progress: float, stray: bool = False) -> Clip:
    check_count(origin, len(files))
    images, arrays, pickles = ([f for f in files if f[0].lower().endswith(kind)] for kind in (IMAGES, ".npy", ".pkl"))
    for word in ("sil", "align"):  # of several pickles, the aligned silhouettes are named so
        pickles = [file for file in pickles if word in file[0].lower()] or pickles
    frames = images if len(images) > max(1, len(arrays) - 1) else pickles or arrays or images
    if frames is pickles and len(pickles) > 1 and not stray:
        raise DataError(f"{origin} holds {len(pickles)} pickles. Only the silhouettes' should have `sil` in its name.")
    if not stray:
        check_twins(origin, [name for name, _ in frames])
    parts = tuple(unicodedata.normalize("NFC", part) for part in parts)  # macOS spells accents its own way
    frames.sort(key=lambda file: natural(file[0].rpartition(".")[0]))
    return Clip(parts, origin, frames, progress, stray=stray)


def strays_among(counts: dict[tuple[str, ...], int]) -> set[tuple[str, ...]]:
    """Where a folder of frames lies inside another, the side with more frames is the data."""
    below: Counter[tuple[str, ...]] = Counter()
    for folder, count in counts.items():
        below.update({folder[:i]: count for i in range(len(folder))})
    kept = {folder for folder, count in counts.items() if count > below[folder]}
    return {folder for folder in counts if folder not in kept or any(folder[:i] in kept for i in range(len(folder)))}


def in_archive(file: IO[bytes], origin: str, parts: tuple[str, ...], depth: int) -> Iterator[Clip]:
    def wanted(name: str, size: int) -> bool:
        path = split_path(name)
        if any(map(is_litter, path)) or not (
            name.lower().endswith(FRAMES + VIDEOS + archives.SUFFIXES) or is_list(path[-1])
        ):
            return False
        check_size(f"{origin}/{name}", size)
        return True

    if depth > MAX_NESTING:
        raise DataError(f"{origin} is past the limit of {MAX_NESTING} archives inside one another.")
    # The libraries' own words might quote the password.
    with parsing(DataError(f"{origin} is damaged or incomplete, or the password is wrong if it has one.")):
        names, contents = archives.read(origin, file, wanted)
        counts = Counter(split_path(name)[:-1] for name in names if name.lower().endswith(FRAMES))
        holds: dict[tuple[str, ...], set[str]] = {}
        for path in map(split_path, names if any(map(is_video, names)) else []):
            for level, part in enumerate(path):
                holds.setdefault(path[:level], set()).add(part)
        videos = {(*folder, name) for folder, own in holds.items() for name in videos_among(own)}
        whole = [*videos, *(split_path(name) for name in names if is_archive(name))]
        strays = strays_among(counts | Counter(dict.fromkeys(whole, MAX_FRAMES)))
        # Compressing a folder puts that folder inside an archive of its name. The two are one level.
        top = int({split_path(name)[0] for name in names} == {as_folder(split_path(origin)[-1])})
        for folder, count in counts.items():
            check_count("/".join((origin, *folder)), count)
        waiting: dict[tuple[str, ...], list[File]] = {}  # an archive may list its files in any order
        held = 0
        for i, (name, data) in enumerate(contents):
            *above, last = split_path(name)
            folder = tuple(above)
            if is_archive(name):
                inner = (*parts, *folder[top:], as_folder(last))
                for clip in in_archive(io.BytesIO(data), f"{origin}/{name}", inner, depth + 1):
                    yield clip._replace(progress=(i + clip.progress) / len(names))
            elif is_video(last):
                if (*folder, last) in videos:
                    yield Clip(
                        (*parts, *folder[top:], as_folder(last)), f"{origin}/{name}", [(last, data)], i / len(names)
                    )
            elif is_list(last):
                yield Clip((*parts, *folder), f"{origin}/{name}", [(last, data)], i / len(names))
            else:
                waiting.setdefault(folder, []).append((last, data))
                held += len(data)
                if held > MAX_HELD:
                    raise DataError(f"{origin} needs over {MAX_HELD >> 20} MB to read in place. Unpack it first.")
                if len(waiting[folder]) == counts[folder]:
                    files = waiting.pop(folder)
                    held -= sum(len(data) for _, data in files)
                    where = "/".join((origin, *folder))
                    yield clip_of((*parts, *folder[top:]), where, files, (i + 1) / len(names), folder in strays)


def listing(folder: str) -> tuple[list[str], list[str]]:
    """The names of a folder's subfolders and files."""
    with os.scandir(folder) as found:
        entries = [entry for entry in found if not is_litter(entry.name)]
    for entry in entries:
        if entry.is_symlink() and not os.path.exists(entry):  # perhaps a disk that is not mounted
            raise DataError(f"{entry.path} is a link to nothing. Mend the link, or move it away.")
    return [entry.name for entry in entries if entry.is_dir()], [entry.name for entry in entries if not entry.is_dir()]


def in_folder(folder: str, parts: tuple[str, ...], above: frozenset[str]) -> Iterator[Clip]:
    real = os.path.realpath(folder)
    if real in above:  # a link back to a folder that is being read
        return
    folders, files = listing(folder)
    for name in filter(is_list, files):
        yield Clip(parts, os.path.join(folder, name), [(name, Path(folder, name).read_bytes())])
    inner = sorted([*folders, *filter(is_archive, files), *videos_among({*files, *folders})], key=natural)
    clips = (
        clip._replace(progress=(i + clip.progress) / len(inner))
        for i, name in enumerate(inner)
        for clip in scan(os.path.join(folder, name), (*parts, as_folder(name)), above | {real})
    )
    frames: list[File] = [(name, os.path.join(folder, name)) for name in files if name.lower().endswith(FRAMES)]
    if frames:  # as in strays_among, but looking no further ahead than it must
        ahead: list[Clip] = []
        while (below := sum(10 if c.is_video else len(c.files) for c in ahead)) < len(frames) and (
            clip := next(clips, None)
        ):
            ahead.append(clip)
        stray = below >= len(frames)
        yield clip_of(parts, folder, frames, 0 if stray else 1, stray)
        yield from (clip._replace(stray=clip.stray or not stray) for clip in ahead)
    yield from clips


def scan(path: str, parts: tuple[str, ...] = (), above: frozenset[str] = frozenset()) -> Iterator[Clip]:
    """Each innermost folder of frames under `path`, and each of OU-LP's ID lists as a clip of its own."""
    if os.path.isdir(path):
        yield from in_folder(path, parts, above)
    elif is_archive(path):
        with open(path, "rb") as file:
            yield from in_archive(file, path, parts, 1)
    elif is_video(path):
        parts = tuple(unicodedata.normalize("NFC", part) for part in parts)
        yield Clip(parts, path, [(os.path.basename(path), path)], 1)
    elif path.lower().endswith(FRAMES):
        yield clip_of(parts, os.path.dirname(path) or ".", [(os.path.basename(path), path)], 1)
    else:
        kinds = ", ".join(archives.SUFFIXES + VIDEOS)
        raise DataError(f"{path} is not a folder, an image, an array, or an archive or a video ({kinds}).")
