"""A batch in pieces that fit the cache. Each core takes pieces of its own, forwards and backwards."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor

type Piece = tuple[list[int], list[int]]  # rows of the batch, and the length of each set among them


def split(sets: list[list[int]], limit: int) -> list[Piece]:
    """Runs of whole sets with at most `limit` frames. A longer set is a piece of its own."""
    pieces: list[Piece] = []
    for rows in sets:
        if not pieces or len(pieces[-1][0]) + len(rows) > limit:
            pieces.append(([], []))
        pieces[-1][0].extend(rows)
        pieces[-1][1].append(len(rows))
    return pieces


def join(parts: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return list(parts[0]) if len(parts) == 1 else [torch.cat(maps) for maps in zip(*parts, strict=True)]


@cache
def worker(process: int, number: int) -> ThreadPoolExecutor:
    """It lasts, so that it reuses its memory. A forked process needs workers of its own."""
    return ThreadPoolExecutor(1, initializer=torch.get_num_threads)  # or torch's set-up would undo set_num_threads


def share_out[T](work: Callable[[Iterable[int]], T], count: int, fixed: bool) -> list[T]:
    """Each core works through its share of range(count). Cores that split one small operation wait for each other.

    `fixed` shares repeat from call to call, and so do their sums and their memory. Otherwise a free core takes more.
    """
    threads = torch.get_num_threads()
    workers = min(threads, count)
    queue = iter(range(count))
    if workers == 1:
        return [work(queue)]

    @torch.set_grad_enabled(torch.is_grad_enabled())
    def run(number: int) -> T:
        if torch.get_num_threads() != threads // workers:
            torch.set_num_threads(threads // workers)
        return work(range(number, count, workers) if fixed else queue)

    jobs = [worker(os.getpid(), number).submit(run, number) for number in range(workers)]
    wait(jobs)
    torch.set_num_threads(threads)  # or later threads would start with the workers' number
    return [job.result() for job in jobs]


def each[Item, T](work: Callable[[Item], T], items: Sequence[Item], fixed: bool = False) -> list[T]:
    """[work(item) for item in items], shared out."""
    shares = share_out(lambda share: {i: work(items[i]) for i in share}, len(items), fixed)
    results = {i: result for share in shares for i, result in share.items()}
    return [results[i] for i in range(len(items))]


class InPieces(torch.autograd.Function):
    """join([work(*piece) for piece in pieces]), where only `weights` need gradients.

    Pieces after the first `kept` save no activations, and run again in the backward pass.
    """

    @staticmethod
    def forward(
        ctx: Any, work: Callable[..., list[Tensor]], pieces: list[Piece], kept: int, *weights: Tensor
    ) -> tuple[Tensor, ...]:
        def run(i: int) -> list[Tensor]:
            with torch.set_grad_enabled(i < kept):
                return work(*pieces[i])

        maps = each(run, range(len(pieces)), fixed=kept > 0)
        ctx.work, ctx.pieces, ctx.weights = work, pieces, weights
        ctx.kept = dict(enumerate(maps[:kept]))
        return tuple(whole.detach() for whole in join(maps))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        sets = [len(lengths) for _, lengths in ctx.pieces]
        given = list(zip(*(grad.split(sets) for grad in grads), strict=True))

        def run(share: Iterable[int]) -> list[Tensor]:
            totals = [torch.zeros_like(weight) for weight in ctx.weights]
            for i in share:
                with torch.enable_grad():
                    maps = ctx.kept.pop(i, None) or ctx.work(*ctx.pieces[i])
                live = [j for j, pooled in enumerate(maps) if pooled.requires_grad]  # early layers may be frozen
                outputs, seeds = [maps[j] for j in live], [given[i][j] for j in live]
                torch._foreach_add_(totals, torch.autograd.grad(outputs, ctx.weights, seeds, materialize_grads=True))
            return totals

        shares = share_out(run, len(given), fixed=True)
        return None, None, None, *(reduce(Tensor.add_, totals) for totals in zip(*shares, strict=True))
