"""Everything before the tensor: the store, splits and batches, and in `raw` how a store is made. No torch here."""

from . import datasets, files, gallery, protocols, sampling, studies, walkers
from .files import DataError
from .gallery import Gallery
from .raw import align, inputs, pretreat, sheet, writer
from .raw.decode import Decoded
from .store import Sequence, Store

__all__ = [
    "DataError", "Decoded", "Gallery", "Sequence", "Store", "align", "datasets", "files", "gallery", "inputs",
    "pretreat", "protocols", "sampling", "sheet", "studies", "walkers", "writer",
]  # fmt: skip
