"""One silhouette → 64×44, by the recipe of Takemura et al. that GaitSet's published weights expect."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..files import Settings

type Pixels = NDArray[np.uint8]


class Recipe(NamedTuple):
    """How raw files become frames. config.py explains each; None leaves it to a guess."""

    height: int = 64
    clean: bool = True
    aligned: bool | None = None
    inverted: bool | None = None
    layout: str | None = None

    @classmethod
    def of(cls, data: Settings) -> Self:
        return cls(data["resolution"], data["clean"], data["aligned"], data["inverted"], data["layout"])


def width_at(height: int) -> int:
    return height * 44 // 64


@lru_cache(maxsize=1024)
def taps(source: int, target: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """OpenCV's cubic filter (a = −0.75, no antialiasing): four inputs and their weights for each output."""
    centre = (np.arange(target) + 0.5) * (source / target) - 0.5
    index = np.floor(centre).astype(np.intp)[:, None] + np.arange(-1, 3)
    t = np.abs(index - centre[:, None])
    weight = np.where(t <= 1, (1.25 * t - 2.25) * t * t + 1, ((-0.75 * t + 3.75) * t - 6) * t + 3)
    return index.clip(0, source - 1), weight.astype(np.float32)[:, None]


def mix(
    image: NDArray[np.uint8] | NDArray[np.float32], index: NDArray[np.intp], weight: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Resize from top to bottom, and transpose."""
    return np.asarray(weight @ image.take(index, 0).astype(np.float32, copy=False))[:, 0].T


def to_pixels(values: NDArray[np.float32]) -> Pixels:
    return np.asarray(np.minimum(np.maximum(values + 0.5, 0), 255), np.uint8)


def align(figure: Pixels, left: int, frame_width: int, height: int) -> Pixels:
    """`figure` is the bounding box of the silhouette, `left` columns from the edge of its frame.

    The recipe resizes the frame's whole width. All outside the box is zero, so the box alone gives the same pixels.
    """
    rows, columns = figure.shape
    # Scale the figure's rows to `height`, and the frame's width in proportion.
    tall = np.zeros((columns + 6, height), np.float32)  # with room for taps beside the box
    tall[3:-3] = mix(figure, *taps(rows, height))
    index, weight = taps(frame_width, max(1, int(height * (frame_width / rows))))
    near = slice(index[:, 3].searchsorted(left), index[:, 0].searchsorted(left + columns))
    resized = to_pixels(mix(tall, index[near] + (3 - left), weight[near]))
    # Centre it on the column that halves its mass.
    running = resized.sum(0, np.uint16).cumsum()
    width = width_at(height)
    result = np.zeros((height, width), np.uint8)
    if len(running):
        start = int(running.searchsorted(running[-1] // 2, "right")) - width // 2
        kept = resized[:, max(start, 0) : start + width]
        result[:, max(-start, 0) :][:, : kept.shape[1]] = kept
    return result


def fit(frames: Pixels, height: int) -> Pixels:
    """Frames that are aligned already: drop the sides of square ones, and rescale if need be."""
    rows, columns = frames.shape[1:]
    side = (columns - width_at(rows)) // 2
    frames = frames[..., side : side + width_at(rows)]
    if rows == height:
        return frames
    down, across = taps(rows, height), taps(width_at(rows), width_at(height))
    return np.array([to_pixels(mix(mix(frame, *down), *across)) for frame in frames])


def mirror(frames: Pixels) -> Pixels:
    """What aligning their mirror images would give. The centre column is just right of the middle, and stays so."""
    mirrored = np.zeros_like(frames)
    mirrored[..., 1:] = frames[..., :0:-1]
    return mirrored
