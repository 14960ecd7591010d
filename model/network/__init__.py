"""The two networks."""

from typing import Any

from .base import Network
from .export import export
from .gaitset import GaitSet
from .losses import triplet_loss
from .siamese import Siamese

__all__ = ["SETTINGS", "GaitSet", "Network", "Siamese", "build", "export", "triplet_loss"]

# The keys of conf["model"] that say what a network is. A checkpoint carries them.
SETTINGS = (
    "network", "channels", "set_pooling", "gei", "mgp", "hpm_scales", "hpm_shared", "hidden_dim",
    "batch_norm", "dropout", "reduce_dim", "distance", "stride", "pyramid", "neck",
)  # fmt: skip


def build(settings: dict[str, Any], classes: int = 0) -> Network:
    """The network that `settings` describe, with a classifier if there are `classes`."""
    return Siamese(settings) if settings["network"] == "siamese" else GaitSet(settings, classes)
