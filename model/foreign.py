"""The GaitSet weights of the original release and of OpenGait."""

import io
import pickle
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from . import Settings

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
STORAGES = {"FloatStorage": torch.float32, "HalfStorage": torch.float16, "DoubleStorage": torch.float64}

BLOCKS = ("blocks.0", "blocks.1", "blocks.2", "mgp.0", "mgp.1")
OURS = [f"{block}.{conv}.weight" for block in BLOCKS for conv in ("first", "second")]
ORIGINAL = [f"set_layer{i}.forward_block.conv.weight" for i in range(1, 7)]
ORIGINAL += [f"gl_layer{i}.conv.weight" for i in range(1, 5)]
OPENGAIT = [f"set_block{i}.forward_block.{j}.conv.weight" for i in (1, 2, 3) for j in (0, 2)]
OPENGAIT += [f"gl_block{i}.{j}.conv.weight" for i in (2, 3) for j in (0, 2)]
STRIPS = [(g, s, j) for g in (0, 1) for s in (1, 2, 4, 8, 16) for j in range(s)]  # our order: pipeline, scale, strip
FIGURE_2: Settings = {
    "network": "gaitset", "set_pooling": "max", "gei": False, "mgp": True, "hpm_scales": 5, "hpm_shared": False,
    "batch_norm": False, "dropout": 0.0, "stride": 1, "pyramid": True, "neck": False,
}  # fmt: skip


class View(NamedTuple):
    """A tensor whose values come later in the file."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class StateDictOnly(pickle.Unpickler):
    """It imports nothing that a file names, and calls only the two stand-ins below."""

    def __init__(self, file: io.BytesIO, dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file)
        self.dtypes = dtypes  # of each storage

    def find_class(self, module: str, name: str) -> Callable[..., object] | torch.dtype:
        if (module, name) == ("collections", "OrderedDict"):
            return type("StateDict", (dict,), {})  # unlike a dict, it takes torch's `_metadata`
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *fields: View(*fields[:4])
        if module == "torch" and name in STORAGES:
            return STORAGES[name]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")

    def persistent_load(self, fields: tuple[str, torch.dtype, str]) -> str:
        _, dtype, storage = fields[:3]
        self.dtypes[storage] = dtype
        return storage


def read_legacy(data: bytes) -> dict[str, Tensor]:
    """A state dict as torch saved them before 1.6, which torch itself now opens only by trusting the file.

    Five pickles come first: a magic number, a version, the system, the dict, and the names of its storages.
    Then each storage is its length and its values.
    """
    file = io.BytesIO(data)
    dtypes: dict[str, torch.dtype] = {}
    if StateDictOnly(file, dtypes).load() != LEGACY_MAGIC:
        raise pickle.UnpicklingError("torch did not save it")
    _, _, views, names = (StateDictOnly(file, dtypes).load() for _ in range(4))
    storages = {}
    for name in names:
        count = int.from_bytes(file.read(8), "little")
        values = bytearray(file.read(count * dtypes[name].itemsize))
        storages[name] = torch.frombuffer(values, dtype=dtypes[name], count=count)
    return {key: storages[v.storage].as_strided(v.shape, v.strides, v.offset) for key, v in views.items()}


def convert(theirs: dict[str, Tensor]) -> tuple[Settings, dict[str, Tensor]]:
    """Another tool's state dict → our settings and weights. What is left over keeps its name, and will not fit."""
    state = {key.removeprefix("module."): value for key, value in theirs.items()}
    settings, names = dict(FIGURE_2), ORIGINAL
    if "Head.fc_bin" in state:
        settings["distance"], names = "strip", OPENGAIT
        hpm = state.pop("Head.fc_bin")[[31 * g + 32 - 2 * s + j for g, s, j in STRIPS]]
    elif "x_hpm.fc_bin.0" in state:  # the original's OU-MVLP network
        hpm = torch.cat([state.pop("x_hpm.fc_bin.0"), state.pop("gl_hpm.fc_bin.0")])
    else:
        hpm = state.pop("fc_bin.0")[[2 * (s - 1) + g * s + j for g, s, j in STRIPS]]
    settings |= {"channels": tuple(len(state[name]) for name in names[:6:2]), "hidden_dim": hpm.shape[2]}
    weights = {"hpm": hpm} | {ours: state.pop(name) for ours, name in zip(OURS, names, strict=True)}
    return settings, {name: weight.float() for name, weight in weights.items()} | state
