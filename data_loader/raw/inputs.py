"""Whatever a user hands to inference → named sequences of aligned frames, and what is doubtful about them."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from ..files import DataError
from ..store import Store, is_store
from .align import Recipe, fit
from .arrays import MAX_FRAMES, as_stack
from .decode import Decoded, decode, decode_frames, preview
from .frames import Frames, frames_of
from .layouts import name_by
from .pretreat import refuse_photographs
from .sources import Clip, is_list, scan
from .workers import ordered_map

type Masks = Iterable[ArrayLike]  # of one sequence: an array (frames, H, W), or a list of (H, W)
type Source = str | PathLike[str] | Masks | Mapping[str, Masks]
type Named = tuple[str, Decoded, Callable[[], Frames]]  # the last gives its raw frames

# Accuracy falls steeply past these. docs/infer.md has the measurements.
FEWEST_FRAMES = 20
LEAST_HEIGHT = 50  # pixels
LEAST_MOTION = 0.15
MOST_CUT = 0.2


def name_of(source: Source) -> str:
    """Of a source that is one sequence."""
    return Path(source).resolve().name if isinstance(source, str | PathLike) else "masks"


def in_memory(name: str, masks: Masks, recipe: Recipe) -> Named:
    if isinstance(masks, np.ndarray):
        arrays = list(as_stack(name, masks))
    elif isinstance(masks, Iterable):  # whose sizes may differ
        arrays = [frame for mask in masks for frame in as_stack(name, np.asarray(mask))]
    else:
        raise DataError(f"Expected a path, masks, or a dict of names and masks, but got {masks!r}.")
    if len(arrays) > MAX_FRAMES:
        raise DataError(f"{name} is past the limit of {MAX_FRAMES} frames.")
    raw = frames_of(name, arrays)
    return name, decode_frames(raw, recipe), raw.copy


def on_disk(root: Path, recipe: Recipe, workers: int) -> Iterator[Named]:
    if not root.exists():
        raise DataError(f"There is nothing at {root.resolve()}.")
    if is_store(root):
        store = Store(root)
        for s in store.sequences:
            decoded = Decoded(fit(store.read(s), recipe.height), s.breaks, places=list(range(s.length)))
            yield "/".join(s.name), decoded, partial(frames_of, s.view, store.read(s))
        return

    def clips() -> Iterator[Clip]:
        for clip in scan(str(root)):
            if clip.stray:
                print(f"Left out {len(clip.files)} stray files in {clip.origin}", file=sys.stderr)
            elif not is_list(clip.files[0][0]):
                clip.stamp()  # which checks the files' sizes
                yield clip

    for clip, decoded in ordered_map(partial(decode, recipe=recipe), clips(), workers):
        parts = clip.parts or (name_of(root),)
        if recipe.layout and (fields := name_by(recipe.layout, parts)) and fields[0] != parts[0]:
            parts = (fields[0], *parts)  # a name starts with its subject
        yield "/".join(parts), decoded, partial(preview, clip, decoded)


def read(source: Source, recipe: Recipe, workers: int = 1) -> Iterator[Named]:
    """A path is one sequence or video, a tree of them, an archive or a store. Each is named by its path there."""
    sequences: Iterable[Named]
    if isinstance(source, str | PathLike):
        sequences = on_disk(Path(source), recipe, workers)
    else:
        named = source if isinstance(source, Mapping) else {name_of(source): source}
        sequences = (in_memory(str(name), masks, recipe) for name, masks in named.items())
    for name, decoded, raw in tqdm(sequences, unit=" sequences", delay=2):
        reasons = Counter(reason for _, reason in decoded.skipped)
        if reasons or not len(decoded.frames):
            counts = f"kept {len(decoded.frames)} frames, skipped {reasons.total()}"
            print(f"{name}: {counts} ({', '.join(sorted(reasons)) or 'it has none'})", file=sys.stderr)
        if not len(decoded.frames):
            refuse_photographs(name, 0, reasons)
            for warning in decoded.warnings:
                print(f"{name}: {warning}", file=sys.stderr)
        yield name, decoded, raw


def merged(parts: list[Decoded]) -> Decoded:
    """Several sequences as one, with breaks between them."""
    starts = np.cumsum([0, *(len(part.frames) for part in parts[:-1])]).tolist()
    breaks = [start + at for start, part in zip(starts, parts, strict=True) for at in (0, *part.breaks)]
    height, cut = np.median([(part.height, part.cut) for part in parts], axis=0)
    frames, warnings = np.concatenate([part.frames for part in parts]), [x for part in parts for x in part.warnings]
    return Decoded(frames, breaks[1:], height=height, cut=cut, warnings=warnings)


def motion(decoded: Decoded) -> float:
    """How far the legs are from their mean silhouette, as a share of their area."""
    legs = decoded.frames[:, decoded.frames.shape[1] * 5 // 8 :].astype(np.float32)
    return float(np.abs(legs - legs.mean(0)).sum() / (legs.sum() or 1))


def doubts(decoded: Decoded) -> list[str]:
    """Why an answer about this sequence may be wrong."""
    if not (count := len(decoded.frames)):
        return []  # `read` has said why
    checks = {
        f"too short: {count} frames, where a stride takes about 25": count < FEWEST_FRAMES,
        "the figure stands still": count > 1 and motion(decoded) < LEAST_MOTION,
        f"the figure is cut off by the edge in {decoded.cut:.0%} of the frames": decoded.cut > MOST_CUT,
        f"the figure is too small: {decoded.height:.0f} pixels high": 0 < decoded.height < LEAST_HEIGHT,
    }
    return decoded.warnings + [doubt for doubt, holds in checks.items() if holds]
