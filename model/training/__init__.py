"""The training step, the loop around it, its stages, its folder and its processes."""

from .loop import Data, train
from .parallel import World, launch
from .reduction import fit_reduction
from .run import Run

__all__ = ["Data", "Run", "World", "fit_reduction", "launch", "train"]
