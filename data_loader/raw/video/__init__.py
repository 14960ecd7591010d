"""A video → the masks of its walker. Only this package needs the `video` extra, and it is imported when first used."""

from importlib.util import find_spec

from ...files import DataError

if not (find_spec("av") and find_spec("cv2")):
    raise DataError('Reading videos needs the extra `video`. In a clone, run: pip install ".[video]"')

from .reading import decode, overlays

__all__ = ["decode", "overlays"]
