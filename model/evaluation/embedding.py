"""Sets → embeddings, on every device at once."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from .. import Settings, devices
from ..network import Network
from ..runner import Runner

type Set = NDArray[np.uint8]  # (members, window, H, W)
BATCH_FRAMES = 2048  # a batch ends early once it has as many


def batched(sets: Iterable[Set], size: int = 16) -> Iterator[list[Set]]:
    batch: list[Set] = []
    for frames in sets:
        batch.append(frames)
        if len(batch) == size or sum(map(len, batch)) >= BATCH_FRAMES:
            yield batch
            batch = []
    if batch:
        yield batch


class Embedder:
    """A frozen copy of a network on each device. `settings` say how to run it, and not what it is."""

    def __init__(self, net: Network, settings: Settings, places: list[torch.device] | None = None) -> None:
        dtype = devices.DTYPES.get(settings["precision"], torch.float32)
        self.runners = [
            Runner(copy.deepcopy(net).eval().requires_grad_(False), place, dtype, settings | {"compile": False})
            for place in places or devices.available(settings["device"])
        ]
        self.net, self.device = self.runners[0].net, self.runners[0].device

    def stream(self, batches: Iterable[list[Set]]) -> Iterator[Tensor]:
        """Batches go to the devices in turn. Threads are enough, because each mostly waits for its GPU."""

        @torch.no_grad()
        def embed(runner: Runner, batch: list[Set]) -> Tensor:
            features = runner(torch.from_numpy(np.concatenate(batch)), [len(frames) for frames in batch])
            return runner.net.embed(features).cpu()

        if len(self.runners) == 1:
            yield from (embed(self.runners[0], batch) for batch in batches)
            return
        pending: deque[Future[Tensor]] = deque()
        with ThreadPoolExecutor(len(self.runners)) as pool:
            for i, batch in enumerate(batches):
                if len(pending) == len(self.runners):  # wait for this runner's last batch
                    yield pending.popleft().result()
                pending.append(pool.submit(embed, self.runners[i % len(self.runners)], batch))
            yield from (future.result() for future in pending)

    def embed(self, batches: Iterable[list[Set]], count: int, quiet: bool = False) -> Tensor:
        """The embeddings of `count` sets, without ever holding them twice."""
        whole, end = torch.empty(0), 0
        with tqdm(total=count, desc="Embedding", unit="set", disable=quiet, mininterval=1, delay=1) as bar:
            for part in self.stream(batches):
                if not end:
                    whole = part.new_empty(count, part.shape[1])
                whole[end : end + len(part)] = part
                end += len(part)
                bar.update(len(part))
        return whole

    @torch.no_grad()
    def distances(self, a: Tensor, b: Tensor) -> Tensor:
        return self.net.distances(a.to(self.device), b.to(self.device)).cpu()

    def either_way(self, a: Tensor, b: Tensor) -> Tensor:
        """For rows of two halves: the embeddings of a sequence, and of its mirror image.

        Two people either walk the same way or opposite ways, and the nearer reading counts.
        """
        (a, a_mirrored), (b, b_mirrored) = a.chunk(2, 1), b.chunk(2, 1)
        same_way = self.distances(a, b) + self.distances(a_mirrored, b_mirrored)
        opposite = self.distances(a, b_mirrored) + self.distances(a_mirrored, b)
        return torch.minimum(same_way, opposite) / 2
