"""`pool_frames` for a CPU: the same answers and gradients, sooner, for layers that treat each frame alone."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from . import kernels
from .pieces import InPieces, each, join, split
from .proof import Proof

CACHE = 3_000_000  # values of one layer's output that stay in the processor's caches


def first_copies(x: Tensor) -> list[int]:
    """For each frame, the first one that equals it. Norms only choose which frames to compare."""
    first: dict[float, int] = {}
    norms = torch.linalg.vector_norm(x.flatten(1), dim=1).tolist()
    candidates = [first.setdefault(norm, i) for i, norm in enumerate(norms)]
    return [j if j != i and torch.equal(x[i], x[j]) else i for i, j in enumerate(candidates)]


def pool_frames(
    x: Tensor, lengths: list[int], layers: Sequence[nn.Module], proof: Proof, memory: float
) -> list[Tensor]:
    """`memory` is how many bytes of activations to keep for the backward pass. The rest are computed again."""
    chain = kernels.Chain(layers, limit=max(1, min(64, CACHE // proof.widest)))
    copies = first_copies(x)
    sets = [copies[start:end] for start, end in pairwise([0, *accumulate(lengths)])]  # the rows of x in each set
    distinct = sorted(set(copies))

    if not proof.weights and 2 * len(distinct) < len(x) and len(distinct) * proof.bytes < memory:
        # The sets overlap, as a study's do, so each frame's maps are computed once for all of them.
        maps = join(each(lambda part: chain.maps(x[part]), torch.tensor(distinct).split(chain.limit)))
        places = [torch.searchsorted(torch.tensor(distinct), torch.tensor(rows)) for rows in sets]
        pooled = join(each(lambda rows: chain.pool([kernels.take(m, rows) for m in maps], [len(rows)]), places))
        return chain.finish(pooled)

    parts = [1] * len(sets)
    if chain.only_max:  # a max ignores repeats, and a long set's max is the max of its parts' maxima
        sets = [sorted(set(rows)) for rows in sets]
        parts = [-(-len(rows) // chain.limit) for rows in sets]
        sets = [rows[i::count] for rows, count in zip(sets, parts, strict=True) for i in range(count)]
    pieces = split(sets, chain.limit)
    sizes = accumulate(len(rows) * proof.bytes * kernels.KEPT for rows, _ in pieces)
    kept = sum(size <= memory for size in sizes) if proof.weights else 0
    pooled = list(InPieces.apply(partial(chain.run, x), pieces, kept, *proof.weights))
    return chain.finish(chain.pool(pooled, parts) if max(parts) > 1 else pooled)
