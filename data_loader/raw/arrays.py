"""Pickles and .npy files, read without calling anything that they name."""

import io
import pickle
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files import DataError, parsing

MAX_SIDE = 8192  # pixels
MAX_FRAMES = 20_000  # in a sequence
NPY = np.lib.format.MAGIC_PREFIX

type Array = NDArray[np.generic]


class Note:
    """Stands in for numpy's constructors, and only notes what they were given."""

    state: Any = None

    def __init__(self, *args: object) -> None:
        self.args: Any = args

    def __setstate__(self, state: object) -> None:
        self.state = state


class ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Note]:
        if module.split(".")[0] != "numpy" or name not in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return type("Note", (Note,), {})  # a class of its own, so that a pickle can change nothing that lasts


def unpickle(data: bytes) -> Array:
    array = ArraysOnly(io.BytesIO(data)).load()
    if array.state:
        _, shape, dtype, fortran, values = array.state
    else:  # pickle protocol 5
        values, dtype, shape, order = array.args[:4]
        fortran = order == "F"
    if not re.fullmatch(r"[biuf][1248]", dtype.args[0]) or array.args[4:] not in ((), (None,)):
        raise ValueError("not plain numbers")
    return np.frombuffer(values, dtype.state[1] + dtype.args[0]).reshape(shape, order="F" if fortran else "C")


def read_npy(data: bytes) -> Array:
    """np.load would first set aside as much memory as the header claims."""
    file = io.BytesIO(data)
    major, _ = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.hasobject:
        return np.array(ArraysOnly(file).load().state[4], object)
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran else "C")


def read_lists(name: str, data: bytes) -> list[list[str]]:
    """The original release's partition: its training subjects, and its test subjects."""
    with parsing(DataError(f"{name} is not an array of two lists, the training and the test subjects.")):
        train, test = read_npy(data).tolist()
        return [list(map(str.strip, side)) for side in (train, test)]


def as_stack(name: str, array: Array) -> Array:
    """One mask or several, with or without an axis of channels → (frames, H, W)."""
    if array.ndim in (3, 4) and array.shape[-1] in (1, 3):
        array = array.max(-1)
    elif array.ndim == 4 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim not in (2, 3) or array.dtype.kind not in "biuf":
        raise DataError(f"{name} is not an array of masks (frames, height, width), but {array.dtype} {array.shape}.")
    stack = array if array.ndim == 3 else array[None]
    if len(stack) > MAX_FRAMES or max(stack.shape[1:]) > MAX_SIDE:
        raise DataError(f"{name} is past the limit of {MAX_FRAMES} frames of {MAX_SIDE}×{MAX_SIDE} pixels.")
    return stack
