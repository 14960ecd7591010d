"""Changes to a training set, alike in all its frames. Neither paper has them. Sizes are for frames 64 high."""

import numpy as np

from .raw.align import Pixels

TEMPOS = (0.5, 1, 1, 1.5, 2)  # by which `distort` stretches a window, as other frame rates would


def spread(band: Pixels, steps: int, axis: int = -1, forwards: bool = True) -> None:
    """Grow the figure along one axis, in place."""
    band = np.moveaxis(band, axis, 0)[:: 1 if forwards else -1]
    for _ in range(steps):
        band[1:] = np.maximum(band[1:], band[:-1])


def augment(frames: Pixels, rng: np.random.Generator) -> Pixels:
    """In 4 sets of 10, widen one band of the torso by 1 or 2 pixels on each side."""
    if rng.random() >= 0.4:
        return frames
    frames, scale = frames.copy(), frames.shape[-2] // 64
    top = rng.integers(8, 24)
    band = frames[..., scale * top : scale * rng.integers(top + 10, 50), :]
    steps = scale * int(rng.integers(1, 3))
    spread(band, steps)
    spread(band, steps, forwards=False)
    return frames


def distort(frames: Pixels, rng: np.random.Generator) -> Pixels:
    """A coat that hangs, a patch that hides or adds, and a camera that leans."""
    frames, scale = frames.copy(), frames.shape[-2] // 64
    if rng.random() < 0.5:
        top, bottom, right, left, down = scale * rng.integers([9, 32, 0, 0, 0], [14, 48, 3, 3, 6])
        coat = frames[..., top:bottom, :]
        spread(coat, right)
        spread(coat, left, forwards=False)
        spread(coat, down, axis=-2)
    if rng.random() < 0.3:
        top, left, height, width = scale * rng.integers([10, 6, 6, 5], [40, 30, 16, 12])
        frames[..., top : top + height, left : left + width] = 255 * rng.integers(2)
    if rng.random() < 0.5:
        rows = np.arange(64 * scale) - 32 * scale
        shifts = np.rint(rows * rng.uniform(-0.08, 0.08) + scale * rng.uniform(-1, 1)).astype(int)
        for shift in np.unique(shifts):
            frames[..., shifts == shift, :] = np.roll(frames[..., shifts == shift, :], shift, -1)
    return frames
