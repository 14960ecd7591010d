"""A mask with specks, overlays and borders → the walker alone. One stray pixel would rescale the whole frame."""

from collections import Counter
from contextlib import suppress

import cc3d
import numpy as np
from numpy.typing import NDArray

from .align import Pixels
from .images import BLANK, Figure, Skip

LEVEL = 128  # above it is figure. A halo is not, nor a background subtractor's shadow
GAP = 0.15  # a piece that segmentation cut off is within this share of the body's height,
SPECK = 0.005  # and has at least this share of its area
LETTER = 40  # pixels: the greatest height of a clock's digits

type Boxes = NDArray[np.intp]  # (pieces, 4): top, bottom, left and right in the frame, the ends exclusive


def without_borders(figure: Figure) -> Figure:
    """Long white lines go, where they lie outside all else. A foot may be touching one."""
    width, height = figure.size
    # Right across the frame or, for a row, longer than any person of this height is wide.
    shortest = (min(0.9 * width, max(0.5 * width, len(figure.pixels))), 0.9 * height)
    for axis, length in enumerate(shortest):
        if figure.pixels.shape[1 - axis] >= length:
            counts = np.count_nonzero(figure.pixels, axis=1 - axis)
            lines = counts >= length
            others = np.flatnonzero(~lines & (counts > 0))
            if len(others):
                lines[others[0] : others[-1]] = False
            figure = figure.trimmed(figure.pixels * np.expand_dims(~lines, 1 - axis))
    return figure


def body(areas: NDArray[np.intp], boxes: Boxes, first: int) -> NDArray[np.bool_]:
    """Which pieces make one body with the `first`, such as a head, a hand or a foot."""
    kept = np.arange(len(areas)) == first
    while True:
        (top, _, left, _), (_, bottom, _, right) = boxes[kept].min(0), boxes[kept].max(0)
        gap = GAP * max(bottom - top, 2.2 * areas[kept].sum() ** 0.5)  # a torso alone is short, but not small
        near = (boxes[:, 1] >= top - gap) & (boxes[:, 0] <= bottom + gap)
        near &= (boxes[:, 3] >= left - gap) & (boxes[:, 2] <= right + gap)
        limb = (areas >= SPECK * areas[kept].sum()) & (boxes[:, 3] - boxes[:, 2] <= 2 * (bottom - top))
        if not (near & limb & ~kept).any():
            return kept
        kept |= near & limb


class Cleaner:
    """For the frames of one sequence, in order. It learns where overlays are from a few `samples` of them."""

    def __init__(self, samples: list[Figure]) -> None:
        self.overlay: NDArray[np.bool_] | None = None
        self.last = np.zeros(4, np.intp)  # the walker's box, in the last frame that had several pieces
        self.seen: Counter[tuple[int, ...]] = Counter()  # the samples' pieces, by their boxes
        self.learning = True
        for sample in samples:
            with suppress(Skip):
                self(sample)
        self.learning = False
        # An overlay keeps exactly its place, and has not a person's shape. A digit beside it may change.
        for (top, bottom, left, right), count in self.seen.items():
            height = bottom - top
            if count > len(samples) / 2 > 1 and (height <= LETTER or height <= right - left):
                if self.overlay is None:
                    self.overlay = np.zeros(samples[0].size[::-1], bool)
                beside = 2 * min(height, LETTER)
                self.overlay[max(0, top - 2) : bottom + 2, max(0, left - beside) : right + beside] = True

    def __call__(self, figure: Figure) -> Figure:
        figure = without_borders(figure.hardened(LEVEL))
        # It wants an array of its own, and miscounts the pieces of a boolean one.
        labels, count = cc3d.connected_components(figure.pixels.copy(), connectivity=8, return_N=True)
        if count == 1 and self.overlay is None:
            return figure

        statistics = cc3d.statistics(labels, no_slice_conversion=True)
        areas = statistics["voxel_counts"][1:].astype(np.intp)
        corner = np.array([figure.top, figure.top + 1, figure.left, figure.left + 1])
        boxes = statistics["bounding_boxes"][1:, :4] + corner
        large = np.flatnonzero(areas >= SPECK * areas.max())
        if self.overlay is not None and self.overlay.shape == figure.size[::-1]:
            covered = [self.overlay[top:bottom, left:right].mean() > 0.8 for top, bottom, left, right in boxes[large]]
            large = large[~np.array(covered)]
        if not len(large):
            raise Skip(BLANK)
        areas, boxes = areas[large], boxes[large]

        # The walker is large and upright, neither an outline nor a plain block, and for choice where it last was.
        heights, widths = boxes[:, 1] - boxes[:, 0], boxes[:, 3] - boxes[:, 2]
        filled = areas / (heights * widths)
        scores = areas * np.minimum(1, heights / widths) * np.interp(filled, [0, 0.25, 0.8, 1], [0, 1, 1, 0.1])
        follows = (boxes[:, 2] < self.last[3]) & (boxes[:, 3] > self.last[2])
        walker = int((scores * np.where(follows, 2, 1)).argmax())
        self.last = boxes[walker]
        if self.learning:
            # Neither an outline nor a piece in the walker's columns, as a head keeps its place in a tracked crop.
            in_line = (boxes[:, 2] >= self.last[2]) & (boxes[:, 3] <= self.last[3]) & (np.arange(len(areas)) != walker)
            self.seen.update(map(tuple, boxes[(filled > 0.2) & ~in_line].tolist()))
        shades: Pixels = np.zeros(count + 1, np.uint8)
        shades[large[body(areas, boxes, walker)] + 1] = 255
        return figure.trimmed(shades.take(labels))
