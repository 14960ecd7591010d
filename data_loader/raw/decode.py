"""A sequence's raw frames → aligned frames. Each guess is made once, for the whole sequence."""

import re
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .align import Pixels, Recipe, align, fit, width_at
from .cleaning import LEVEL, Cleaner
from .frames import Frames, frames_of, raw_frames, stack_of
from .images import BLANK, PHOTOGRAPH, Figure, Skip, find_figure
from .sources import Clip

SAMPLES = 5  # frames that the guesses look at
RUN = 8  # each step works on this many frames in a row, which keeps its code in the processor's caches


class Decoded(NamedTuple):
    frames: Pixels
    breaks: list[int]  # frames whose predecessor is missing
    skipped: list[tuple[str, str]] = []  # file, reason
    read_as: str = "aligned already"
    height: float = 0  # the raw figure's usual height, in pixels
    cut: float = 0  # the share of raw frames whose edge cuts the figure
    places: list[int] = []  # of `frames` among the raw ones
    warnings: list[str] = []  # about a video
    outlines: dict[int, NDArray[np.int16]] = {}  # of a video's walker, by place: (points, 2)


def is_inverted(figure: Figure) -> bool:
    """Peel off plain rows and columns, which are ground or border. The rim of what is left is mostly ground."""
    mask = figure.pixels > LEVEL
    while True:
        rows, columns = (np.flatnonzero(mask.any(axis) != mask.all(axis)) for axis in (1, 0))
        if not len(rows) or not len(columns):
            return False
        inner = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        if inner.shape == mask.shape:
            return bool(np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean() > 0.7)
        mask = inner


def inverse(figure: Figure) -> Figure:
    return figure._replace(left=0, top=0).trimmed(255 - figure.frame())


def is_aligned(figure: Figure, height: int) -> bool:
    """Of a size that tools align to, and the figure about fills its height."""
    columns, rows = figure.size
    if rows not in (64, 128, height) or columns not in (rows, width_at(rows)):
        return False
    bright = np.flatnonzero(figure.pixels.max(1) > 64)
    return bool(bright[-1] + 1 - bright[0] >= 0.85 * rows)


def is_cut(figure: Figure) -> bool:
    """A box that was cropped to the figure touches both the top and the bottom, and is whole."""
    rows, columns = figure.pixels.shape
    top, bottom = figure.top == 0, figure.top + rows == figure.size[1]
    return not (top and bottom) and (top or bottom or figure.left == 0 or figure.left + columns == figure.size[0])


def aligned(figure: Figure, height: int) -> Pixels:
    if figure.lossy:  # compression leaves faint ripples, which would move the top and the bottom
        figure = figure.hardened(127)
    if np.count_nonzero(figure.pixels > 200) < 50 and figure.pixels.sum() <= 10000:  # counting is quicker
        raise Skip(BLANK)
    return align(figure.pixels, figure.left, figure.size[0], height)


def find_breaks(names: list[str], places: list[int]) -> list[int]:
    """Where frames are missing, by the numbers in the files' names or else by their places in the folder."""
    numbers = [re.findall(r"[0-9]{1,15}", name.rpartition(".")[0]) for name in names]
    steps = np.diff([int(each[-1]) for each in numbers] if all(numbers) else places)
    if not len(steps) or steps.min() <= 0:
        steps = np.diff(places)
    usual = np.sort(steps)[(len(steps) - 1) // 2] if len(steps) else 0
    return [int(i) + 1 for i in np.flatnonzero((steps > 1.5 * usual) | (np.diff(places) > 1))]


def decode_frames(raw: Frames, recipe: Recipe) -> Decoded:
    skipped: dict[int, str] = {}

    def each[A, B](work: Callable[[A], B], items: dict[int, A]) -> dict[int, B]:
        done = {}
        for i, item in items.items():
            try:
                done[i] = work(item)
            except Skip as reason:
                skipped[i] = str(reason)
        return done

    def figures(places: Iterable[int]) -> dict[int, Figure]:
        with warnings.catch_warnings(action="ignore"):  # Pillow's, about metadata
            return each(find_figure, each(lambda load: load(), {i: raw[i][1] for i in places}))

    # Frames spread over the sequence, and more of them while those have nobody in view.
    samples: dict[int, Figure] = {}
    spread = sorted(range(len(raw)), key=lambda i: (i + 0.5) % max(1, len(raw) / SAMPLES) // 1)
    for places in batched(spread, SAMPLES, strict=False):
        if 2 * len(samples) < SAMPLES:
            samples |= figures(places)

    def guess(told: bool | None, holds: Callable[[Figure], bool]) -> bool:
        return 2 * sum(map(holds, samples.values())) > len(samples) if told is None else told

    if inverted := guess(recipe.inverted, is_inverted):
        samples = each(inverse, samples)
    pretreated = guess(recipe.aligned, partial(is_aligned, height=recipe.height))
    cleaner = Cleaner([samples[i] for i in sorted(samples)]) if recipe.clean and not pretreated else None

    frames: dict[int, Pixels] = {}
    heights: list[int] = []
    cuts: list[bool] = []
    for places in batched(range(len(raw)), RUN, strict=False):
        run = figures(i for i in places if i not in samples and i not in skipped)
        run = each(inverse, run) if inverted else run
        run = dict(sorted((run | {i: samples[i] for i in places if i in samples}).items()))
        if pretreated:
            frames |= {i: fit(figure.frame()[None], recipe.height)[0] for i, figure in run.items()}
            continue
        run = each(cleaner, run) if cleaner else run
        frames |= each(partial(aligned, height=recipe.height), run)
        heights += [len(run[i].pixels) for i in run if i in frames]
        cuts += [is_cut(run[i]) for i in run if i in frames]
    if list(skipped.values()).count(PHOTOGRAPH) > len(frames):  # the few that passed are no silhouettes either
        skipped |= dict.fromkeys(frames, PHOTOGRAPH)
        frames = {}

    stack = np.array(list(frames.values()), np.uint8).reshape(-1, recipe.height, width_at(recipe.height))
    breaks = find_breaks([raw[i][0] for i in frames], list(frames))
    read_as = ("aligned already" if pretreated else "raw") + (", black on white" if inverted else "")
    height, cut = (float(np.median(heights)), float(np.mean(cuts))) if heights else (0, 0)
    left_out = [(raw[i][0], skipped[i]) for i in sorted(skipped)]
    return Decoded(stack, breaks, left_out, read_as, height, cut, list(frames))


def decode(clip: Clip, recipe: Recipe) -> Decoded:
    if clip.is_video:
        from . import video

        return video.decode(clip, recipe)
    if clip.aligned:
        recipe = recipe._replace(aligned=True)
    if (stack := stack_of(clip)) is None:
        return decode_frames(raw_frames(clip), recipe)
    # As OpenGait writes them, frames need nothing but their sides cut off, and so go all at once.
    if stack.dtype == np.uint8 and stack.size and stack.max() == 255 and recipe.aligned is not False:
        pixels = stack.view(np.uint8)
        middle = Figure(pixels[len(pixels) // 2], 0, 0, (stack.shape[2], stack.shape[1]), hard=False)
        on_black = not recipe.inverted and (pixels[:, 0].mean() < 64 or recipe.inverted is False)
        if on_black and middle.pixels.max() > 64 and is_aligned(middle, recipe.height):
            return Decoded(np.ascontiguousarray(fit(pixels, recipe.height)), [], places=list(range(len(stack))))
    return decode_frames(frames_of(clip.files[0][0], stack), recipe)


def preview(clip: Clip, decoded: Decoded, private: bool = False) -> Frames:
    """The raw frames, for a contact sheet. A `private` one shows nothing of a video but its masks."""
    if clip.is_video:
        from . import video

        return video.overlays(clip, decoded, private)
    return raw_frames(clip)
