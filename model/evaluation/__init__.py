"""Sets → embeddings → scores → tables and plots."""

from . import papers, plots, report, summaries, verdict
from .embedding import Embedder, batched
from .matching import Results, match
from .pooled import Ranking, rank

__all__ = [
    "Embedder",
    "Ranking",
    "Results",
    "batched",
    "match",
    "papers",
    "plots",
    "rank",
    "report",
    "summaries",
    "verdict",
]
