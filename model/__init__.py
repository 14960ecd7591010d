"""Everything after the tensor: networks, training and evaluation.

The subpackages load on first use, so `--help` and a mistake in the config never wait for torch.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import checkpoint, devices, evaluation, export, network, runner, training

__all__ = ["ModelError", "Settings", "checkpoint", "devices", "evaluation", "export", "network", "runner", "training"]

type Settings = dict[str, Any]  # conf["model"]; config.py gives each key's type


class ModelError(ValueError):
    """A problem with a network, a checkpoint or a run, worded for the user."""


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(name)
    return import_module(f".{name}", __name__)
