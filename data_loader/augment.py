"""Changes to a training set, alike in all its frames. Neither paper has them. Sizes are for frames 64 high."""

import numpy as np

from .raw.align import Pixels

TEMPOS = (0.5, 1.5, 2)  # by which other frame rates stretch a window


def retime(sets: int, rng: np.random.Generator) -> list[float]:
    """A tempo for each set. One in four is not 1."""
    return [float(rng.choice(TEMPOS)) if rng.random() < 0.25 else 1 for _ in range(sets)]


def augment(frames: Pixels, rng: np.random.Generator) -> Pixels:
    """In 4 sets of 10, widen one band of the torso by 1 or 2 pixels on each side."""
    if rng.random() >= 0.4:
        return frames
    frames, scale = frames.copy(), frames.shape[-2] // 64
    top = rng.integers(8, 24)
    band = frames[..., scale * top : scale * rng.integers(top + 10, 50), :]
    for _ in range(scale * int(rng.integers(1, 3))):
        band[..., 1:] = np.maximum(band[..., 1:], band[..., :-1])
        band[..., :-1] = np.maximum(band[..., :-1], band[..., 1:])
    return frames
