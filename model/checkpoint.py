"""Reading checkpoints: ours, the original release's and OpenGait's. docs/formats.md describes ours."""

import hashlib
import io
import json
import warnings
import zipfile
from pathlib import Path
from typing import Any, TypedDict, cast

import torch
from torch import Tensor

from . import ModelError, Settings, foreign, network
from .network.strips import StripNetwork

FORMAT, VERSION = "gaitset-checkpoint", 3
WEIGHTS = Path(__file__).parent.parent / "work" / "pretrained.pt"
SHIPPED = {"pretrained": WEIGHTS, "fast": WEIGHTS}  # the best that we have, and those of release 0.2

type Subject = tuple[str, str, str]  # its data set, its name, and the digests of its sequences


class Checkpoint(TypedDict, total=False):
    settings: Settings
    weights: dict[str, Tensor]
    fingerprint: str  # equal for two checkpoints only if their embeddings can be compared
    resolution: int  # other tools' files lack this, and all that follows

    seen: list[Subject]  # in training or validation, by this run or by those that it started from
    trained: list[Subject]  # those of them that were trained on
    seen_is_whole: bool  # False where it started from weights that do not say whom they saw

    config: dict[str, Any]
    data: str  # a digest of the training sequences
    started_from: str  # the fingerprint of model.start_from
    iteration: int
    stage: str
    best: float
    optimizer: dict[str, Any]
    scaler: dict[str, float]


def locate(name: str | Path) -> Path:
    return SHIPPED.get(name, Path(name)) if isinstance(name, str) else name


def read(path: Path) -> Any:
    """Only tensors and plain values are read, so a file cannot run code."""
    if not path.is_file():
        raise ModelError(f"There is no checkpoint at {path.resolve()}.")
    data = path.read_bytes()
    try:
        if not data.startswith(b"PK"):
            return foreign.read_legacy(data)
        if zipfile.ZipFile(io.BytesIO(data)).testzip():  # torch does not look at the checksums that it wrote
            raise ValueError("checksum")
        with warnings.catch_warnings(action="ignore"):
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can raise anything
        if isinstance(error, MemoryError) or "alloc" in str(error).lower():  # which is no fault of the file's
            raise MemoryError from error
        raise ModelError(f"{path} is damaged, or holds more than weights and plain values.") from error


def load(path: Path, defaults: Settings) -> Checkpoint:
    """In today's format. `defaults` is conf["model"], for keys that are newer than the file."""
    content = read(path)
    try:
        if content.get("format") != FORMAT:
            settings, weights = foreign.convert(content.get("model", content))
            content = {"version": VERSION, "settings": settings, "weights": weights}
            content |= {"seen": [], "trained": [], "seen_is_whole": False}
    except AttributeError, KeyError, IndexError, TypeError:
        message = f"{path} is not a checkpoint of ours, of the original GaitSet or of OpenGait's GaitSet."
        raise ModelError(message) from None
    if content["version"] > VERSION:
        raise ModelError(f"{path} has format version {content['version']}. Update GaitSet to read it.")
    if content["version"] < 2:
        content["config"]["model"] |= {"stride": 1, "pyramid": True, "neck": False, "frame_steps": (), "augment": False}
    if content["version"] < 3:
        content["settings"] = content["config"]["model"] | content["settings"]
        content |= {"trained": content["seen"], "seen_is_whole": True}
    content["settings"] = defaults | content["settings"]
    content["fingerprint"] = fingerprint(content["settings"], content["weights"])
    if content["version"] < 3:  # it held two constant matrices for LRN
        content["weights"] = {name: w for name, w in content["weights"].items() if not name.startswith("bands.")}
    return cast(Checkpoint, content)


def fingerprint(settings: Settings, weights: dict[str, Tensor]) -> str:
    """Galleries hold this, so it must never change for a file."""
    total = hashlib.sha1(json.dumps([settings[k] for k in ("network", "set_pooling", "gei", "hpm_scales")]).encode())
    for name, weight in weights.items():
        if name != "classifier":
            total.update(weight.detach().numpy().tobytes())
    return total.hexdigest()


def restore(net: network.Network, weights: dict[str, Tensor]) -> None:
    """Every weight must fit. Only the strips' classifier, which serves training alone, may be on one side only."""
    weights = dict(weights)
    if isinstance(net, StripNetwork):
        classifier = weights.pop("classifier", net.classifier)
        if classifier is not None and net.classifier is not None:
            weights["classifier"] = classifier
        if "reduction" in weights:
            net.add_reduction(weights["reduction"].shape[1])
    try:
        net.load_state_dict(weights)
    except RuntimeError as error:
        raise ModelError(f"The checkpoint's weights do not fit its network. {error}") from None


def open_network(checkpoint: Checkpoint, distance: str | None = None) -> network.Network:
    """Ready to test."""
    net = network.build(checkpoint["settings"] | ({"distance": distance} if distance else {}))
    restore(net, checkpoint["weights"])
    return net.eval().requires_grad_(False)
