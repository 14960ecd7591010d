"""A batch in pieces that fit the cache. On a CPU each core takes pieces of its own, forwards and backwards."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, reduce
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
Piece = tuple[Tensor, list[int]]  # frames, and the length of each set


def split(frames: Tensor, lengths: list[int], limit: int) -> list[Piece]:
    """Runs of whole sets with at most `limit` frames. A longer set is a piece of its own."""
    runs: list[list[int]] = []
    for length in lengths:
        if not runs or sum(runs[-1]) + length > limit:
            runs.append([])
        runs[-1].append(length)
    return list(zip(frames.split([sum(run) for run in runs]), runs, strict=True))


def join(parts: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return list(parts[0]) if len(parts) == 1 else [torch.cat(maps) for maps in zip(*parts, strict=True)]


@cache
def _worker(process: int, number: int) -> ThreadPoolExecutor:
    """It lasts, so that it reuses its memory. A forked process needs workers of its own."""
    return ThreadPoolExecutor(1, initializer=torch.get_num_threads)  # or torch's set-up would undo set_num_threads


def share_out(work: Callable[[Iterable[int]], T], count: int, on_cpu: bool, fixed: bool) -> list[T]:
    """Each core works through its share of range(count). Cores that split one small operation wait for each other.

    `fixed` shares repeat from call to call, and so do their sums and their memory. Otherwise a free core takes more.
    """
    threads = torch.get_num_threads()
    workers, queue = min(threads, count) if on_cpu else 1, iter(range(count))
    if workers == 1:
        return [work(queue)]

    def run(number: int) -> T:
        if torch.get_num_threads() != threads // workers:
            torch.set_num_threads(threads // workers)
        return work(range(number, count, workers) if fixed else queue)

    wait(jobs := [_worker(os.getpid(), n).submit(run, n) for n in range(workers)])
    torch.set_num_threads(threads)  # or later threads would start with the workers' number
    return [job.result() for job in jobs]


def each(work: Callable[[Any], T], items: Sequence[Any], on_cpu: bool, fixed: bool = False) -> list[T]:
    """[work(item) for item in items], shared out."""
    shares = share_out(lambda share: {i: work(items[i]) for i in share}, len(items), on_cpu, fixed)
    return [result for _, result in sorted(item for share in shares for item in share.items())]


class InPieces(torch.autograd.Function):
    """join([work(*piece) for piece in pieces]), where only `weights` need gradients.

    Pieces after the first `kept` save no activations, and run again in the backward pass.
    """

    @staticmethod
    def forward(ctx: Any, work: Callable[..., list[Tensor]], pieces: list[Piece], kept: int, *weights: Tensor) -> Any:
        def run(i: int) -> list[Tensor]:
            with torch.set_grad_enabled(i < kept):
                return work(*pieces[i])

        maps = each(run, range(len(pieces)), pieces[0][0].is_cpu, fixed=kept > 0)
        ctx.work, ctx.pieces, ctx.weights, ctx.kept = work, pieces, weights, dict(enumerate(maps[:kept]))
        return tuple(whole.detach() for whole in join(maps))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        given = list(zip(*(grad.split([len(sets) for _, sets in ctx.pieces]) for grad in grads), strict=True))

        def run(share: Iterable[int]) -> list[Tensor]:
            totals = [torch.zeros_like(weight) for weight in ctx.weights]
            for i in share:
                with torch.enable_grad():
                    maps = ctx.kept.pop(i, None) or ctx.work(*ctx.pieces[i])
                torch._foreach_add_(totals, torch.autograd.grad(maps, ctx.weights, given[i]))
            return totals

        shares = share_out(run, len(given), grads[0].is_cpu, fixed=True)
        return None, None, None, *(reduce(Tensor.add_, totals) for totals in zip(*shares, strict=True))
