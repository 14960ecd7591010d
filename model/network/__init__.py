"""The networks, in stock torch.nn. docs/networks.md shows how to add one."""

from .. import ModelError, Settings
from .base import Network
from .gaitset import GaitSet
from .motion import Motion
from .siamese import Siamese

__all__ = ["NETWORKS", "Network", "build"]

NETWORKS: dict[str, type[Network]] = {
    "gaitset": GaitSet,
    "siamese": Siamese,
    "motion": Motion,
}


class Watched(dict[str, object]):
    """Settings that note which keys are read."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.read: Settings = {}

    def __getitem__(self, key: str) -> object:
        if key not in self:
            raise ModelError(f"The network reads model.{key}, which is not in config.py's `conf`.")
        self.read[key] = super().__getitem__(key)
        return self.read[key]


def build(settings: Settings) -> Network:
    """The network that `settings` name. The keys that it reads on being built are its `architecture`."""
    watched = Watched(settings)
    if watched["network"] not in NETWORKS:
        raise ModelError(f"There is no network {settings['network']}. NETWORKS has {', '.join(NETWORKS)}.")
    net = NETWORKS[settings["network"]](watched)
    net.architecture = dict(watched.read)
    return net
