"""Reading checkpoints: ours, the original release's and OpenGait's. docs/formats.md describes ours."""

import hashlib
import json
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from . import ModelError, network

FORMAT, VERSION = "gaitset-checkpoint", 2
PRETRAINED = Path(__file__).parent.parent / "work" / "pretrained.pt"
Checkpoint = dict[str, Any]

# What version 1 and other tools do, and have no keys for.
PAPERS_NETWORK = {"stride": 1, "pyramid": True, "neck": False}
PAPERS_BATCHES = {"frame_steps": (), "augment": False}

LAYERS = [
    f"{block}.{conv}.weight"
    for block in ("blocks.0", "blocks.1", "blocks.2", "mgp.0", "mgp.1")
    for conv in ("first", "second")
]
ORIGINAL = [f"set_layer{i}.forward_block.conv.weight" for i in range(1, 7)]
ORIGINAL += [f"gl_layer{i}.conv.weight" for i in range(1, 5)]
OPENGAIT = [f"set_block{i}.forward_block.{j}.conv.weight" for i in (1, 2, 3) for j in (0, 2)]
OPENGAIT += [f"gl_block{i}.{j}.conv.weight" for i in (2, 3) for j in (0, 2)]
STRIPS = [(g, s, j) for g in (0, 1) for s in (1, 2, 4, 8, 16) for j in range(s)]  # our order: branch, scale, strip


def convert(found: dict[str, Any]) -> Checkpoint:
    """Another tool's GaitSet. It does not say which subjects it trained on."""
    state = {key.removeprefix("module."): value for key, value in found.get("model", found).items()}
    settings = {"network": "gaitset", "set_pooling": "max", "gei": False, "mgp": True, "hpm_scales": 5}
    settings |= {"hpm_shared": False, "batch_norm": False, "dropout": 0.0, "reduce_dim": 0} | PAPERS_NETWORK
    names = ORIGINAL
    if "Head.fc_bin" in state:
        names, hpm = OPENGAIT, state["Head.fc_bin"][[31 * g + 32 - 2 * s + j for g, s, j in STRIPS]]
        settings["distance"] = "strip"
    elif "x_hpm.fc_bin.0" in state:
        hpm = torch.cat([state["x_hpm.fc_bin.0"], state["gl_hpm.fc_bin.0"]])
    else:
        hpm = state["fc_bin.0"][[2 * (s - 1) + g * s + j for g, s, j in STRIPS]]
    weights = {ours: state[theirs] for ours, theirs in zip(LAYERS, names, strict=True)} | {"hpm": hpm}
    settings |= {"channels": tuple(len(state[name]) for name in names[:6:2]), "hidden_dim": hpm.shape[2]}
    return {"settings": settings, "weights": weights, "resolution": 64, "seen": None}


def locate(name: str | Path) -> Path:
    return PRETRAINED if name == "pretrained" else Path(name)


def load(path: Path) -> Checkpoint:
    """Only tensors and plain values are read, so a file cannot run code."""
    if not path.is_file():
        raise ModelError(f"There is no checkpoint at {path.resolve()}.")
    try:
        if zipfile.is_zipfile(path):  # torch does not look at the checksums that it wrote
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise ValueError("checksum")
        with warnings.catch_warnings(action="ignore"):
            found: Checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can raise anything
        raise ModelError(f"{path} is damaged, or holds more than weights and plain values.") from error
    try:
        if found.get("format") != FORMAT:
            return convert(found)
    except (AttributeError, KeyError, IndexError, TypeError):
        raise ModelError(
            f"{path} is not a checkpoint of ours, of the original GaitSet or of OpenGait's GaitSet."
        ) from None
    if found["version"] > VERSION:
        raise ModelError(f"{path} has format version {found['version']}. Update GaitSet to read it.")
    if found["version"] == 1:
        found["settings"] |= PAPERS_NETWORK
        found["config"]["model"] |= PAPERS_NETWORK | PAPERS_BATCHES
    return found


def restore(net: network.Network, weights: dict[str, torch.Tensor]) -> None:
    """The classifier and the reduction are left out where `net` has none."""
    own = net.state_dict()
    fresh = {key: value for key, value in own.items() if key == "classifier"}
    try:
        net.load_state_dict(fresh | {key: value for key, value in weights.items() if key in own})
    except RuntimeError as error:
        raise ModelError(f"The checkpoint's weights do not fit its network. {error}") from None


def open_network(found: Checkpoint, defaults: dict[str, Any], distance: str | None = None) -> network.Network:
    """The checkpoint's network, ready to test. `defaults` is conf["model"], for what the file does not say."""
    net = network.build(defaults | found["settings"] | ({"distance": distance} if distance else {}))
    restore(net, found["weights"])
    return net.eval().requires_grad_(False)


def fingerprint(net: network.Network) -> str:
    """Equal for two networks only if their embeddings can be compared."""
    shape = [net.settings[key] for key in ("network", "set_pooling", "gei", "hpm_scales")]
    total = hashlib.sha1(json.dumps(shape).encode())
    for weight in net.state_dict().values():
        total.update(weight.cpu().numpy().tobytes())
    return total.hexdigest()
