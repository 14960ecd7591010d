"""A sequence's files or arrays → its raw frames, each loaded when it is wanted."""

from collections.abc import Callable, Iterable
from functools import partial

from PIL import Image

from ..files import DataError, parsing
from .arrays import Array, as_stack, read_npy, unpickle
from .images import UNREADABLE, Skip, image_of, open_image
from .sources import Clip

type Frames = list[tuple[str, Callable[[], Image.Image]]]  # each one's name, and how to load it


def read(source: bytes | str) -> bytes:
    if isinstance(source, bytes):
        return source
    with open(source, "rb", buffering=0) as file:
        return file.read()


def frames_of(name: str, masks: Iterable[Array]) -> Frames:
    return [(f"{name}[{i}].", partial(image_of, mask)) for i, mask in enumerate(masks) if mask.size]


def stack_of(clip: Clip) -> Array | None:
    """Where the sequence is one array."""
    (name, source), *others = clip.files
    if others or not name.lower().endswith((".pkl", ".npy")):
        return None
    data, where = read(source), f"{clip.origin}/{name}"
    with parsing(DataError(f"{where} is damaged, or holds something other than an array of numbers.")):
        return as_stack(where, unpickle(data) if name.lower().endswith(".pkl") else read_npy(data))


def load(origin: str, name: str, source: bytes | str) -> Image.Image:
    """One frame's file."""
    data, where = read(source), f"{origin}/{name}"
    if not name.lower().endswith(".npy"):
        return open_image(where, data)
    with parsing(Skip(UNREADABLE)):
        stack = as_stack(where, read_npy(data))
        if len(stack) > 1:
            raise DataError(f"{where} holds a whole sequence, so it needs a folder of its own.")
        return image_of(stack[0])


def raw_frames(clip: Clip) -> Frames:
    if (stack := stack_of(clip)) is not None:
        return frames_of(clip.files[0][0], stack)
    return [(name, partial(load, clip.origin, name, source)) for name, source in clip.files]
