"""Coats for training sets. Neither paper has them."""

import numpy as np

from .align import Pixels


def augment(frames: Pixels, rng: np.random.Generator) -> Pixels:
    """In 4 sets of 10, widen one band of the torso by 1 or 2 pixels on each side, alike in every frame."""
    if rng.random() >= 0.4:
        return frames
    frames, scale = frames.copy(), frames.shape[-2] // 64
    top = rng.integers(8, 24)
    band = frames[..., scale * top : scale * rng.integers(top + 10, 50), :]
    for _ in range(scale * rng.integers(1, 3)):
        band[..., 1:] = np.maximum(band[..., 1:], band[..., :-1])
        band[..., :-1] = np.maximum(band[..., :-1], band[..., 1:])
    return frames
