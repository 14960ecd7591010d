"""An image or an array, however it was saved → grey levels from 0 to 255."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ..files import DataError, parsing
from .align import Pixels
from .arrays import MAX_SIDE, Array

FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "GIF", "PPM", "WEBP")
LOSSY = ("JPEG", "MPO", "WEBP")
BLANK = "blank"
UNREADABLE = "unreadable"
PHOTOGRAPH = "a photograph, not a silhouette"


class Skip(Exception):
    """Why a frame is left out."""


class Figure(NamedTuple):
    """A box of a frame, outside which all is black."""

    pixels: Pixels
    left: int
    top: int
    size: tuple[int, int]  # of the whole frame: width, height
    hard: bool  # only 0 and 255
    lossy: bool = False

    def trimmed(self, pixels: Pixels) -> Figure:
        """With other pixels, and a box that fits them."""
        rows, columns = np.flatnonzero(pixels.any(1)), np.flatnonzero(pixels.any(0))
        if not len(rows):
            raise Skip(BLANK)
        box = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return self._replace(pixels=box, left=self.left + int(columns[0]), top=self.top + int(rows[0]))

    def hardened(self, level: int) -> Figure:
        return self if self.hard else self.trimmed((self.pixels > level) * np.uint8(255))._replace(hard=True)

    def frame(self) -> Pixels:
        whole = np.zeros(self.size[::-1], np.uint8)
        whole[self.top :, self.left :][: self.pixels.shape[0], : self.pixels.shape[1]] = self.pixels
        return whole


def open_image(name: str, data: bytes) -> Image.Image:
    with parsing(Skip(UNREADABLE)):
        try:
            image = Image.open(io.BytesIO(data), formats=FORMATS)
            if max(image.size) > MAX_SIDE:
                raise Image.DecompressionBombError
        except Image.DecompressionBombError:
            raise DataError(f"{name} is past the limit of {MAX_SIDE}×{MAX_SIDE} pixels.") from None
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise DataError(f"{name} holds several frames. Save each frame as a file of its own.")
        image.load()
        if image.info:
            ImageOps.exif_transpose(image, in_place=True)
        return image


def image_of(mask: Array) -> Image.Image:
    if mask.dtype == bool:
        return Image.fromarray(mask * np.uint8(255))
    return Image.fromarray(mask if mask.dtype == np.uint8 else mask.astype(np.float32))


def brightness(image: Image.Image, lossy: bool) -> Array:
    """One channel, whatever the depth, palette and channels."""
    if image.mode == "1" or (lossy and not image.has_transparency_data):  # compression blurs colour, not brightness
        image = image.convert("L")
    if image.mode == "L":
        return np.frombuffer(image.tobytes(), np.uint8).reshape(image.size[::-1])
    if image.mode[0] in "IF":
        return np.asarray(np.nan_to_num(np.asarray(image)))
    red, green, blue, alpha = map(np.asarray, image.convert("RGBA").split())
    grey: Pixels = np.maximum(np.maximum(red, green), blue)
    if alpha.min() == 255:
        return grey
    shown = grey[alpha > 0]  # either transparency draws the figure, or it only hides parts of the frame
    return grey * (alpha > 0) if 0 < 2 * np.count_nonzero(shown) < len(shown) else alpha


def find_figure(image: Image.Image) -> Figure:
    zero_is_black = image.mode in ("1", "L", "RGB") or (image.mode == "P" and not any((image.getpalette() or [])[:3]))
    box = image.getbbox(alpha_only=False) if zero_is_black else (0, 0, *image.size)
    if box is None:
        raise Skip(BLANK)
    lossy = image.format in LOSSY
    values = brightness(image.crop(box), lossy)
    whole = values.shape == image.size[::-1]
    if not whole and image.mode in ("1", "L") and np.count_nonzero(values) == np.count_nonzero(values == 255):
        return Figure(values.view(np.uint8), box[0], box[1], image.size, hard=True)  # the usual case

    levels = values.astype(np.float32)
    low, high = levels.min() if whole else 0, levels.max()
    if lossy:  # ripples overshoot the figure's own brightness
        high = np.median(levels[levels >= (low + high) / 2])
    pixels = ((levels - low) * (255 / (high - low or 1)) + 0.5).clip(max=255).astype(np.uint8)
    # A mask's greys are only a halo or a shadow. A photograph is mostly greys, or they dwarf its highlights.
    greys = np.count_nonzero((pixels > 32) & (pixels < 224))
    if greys > 0.4 * image.width * image.height or greys > 4 * np.count_nonzero(pixels > 128):
        raise Skip(PHOTOGRAPH)
    return Figure(pixels, box[0], box[1], image.size, False, lossy).trimmed(pixels)
