"""Data parallelism: one process for each GPU, started by `launch` or by torchrun."""

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm

from .. import ModelError, devices

STOPPED = 130  # the exit status after Ctrl-C or SIGTERM
PATIENCE = timedelta(days=1)  # the others wait while rank 0 validates


class Stopped(KeyboardInterrupt):
    """All processes agreed to stop after the same step."""


class World:
    """This process's rank among all that train together, and its device."""

    def __init__(self, device: torch.device, rank: int = 0, size: int = 1) -> None:
        self.device, self.rank, self.size = device, rank, size
        self.leads = rank == 0

    def share(self, sets: int) -> slice:
        if sets < self.size:
            raise ModelError(f"A batch of {sets} sets is too small for {self.size} processes. Raise model.batch_size.")
        return slice(sets * self.rank // self.size, sets * (self.rank + 1) // self.size)

    def gather(self, mine: Tensor, sets: int) -> Tensor:
        """The features of the whole batch.

        Every process goes on to compute the same loss, so mining, BatchNorm and dropout are one process's.
        Only this process's rows carry a gradient. It is scaled up because DDP averages what should be summed.
        """
        if self.size == 1:
            return mine
        share = self.share(sets)
        whole = mine.new_zeros(sets, *mine.shape[1:])
        whole[share] = mine.detach()
        dist.all_reduce(whole)
        if mine.requires_grad:
            mine.register_hook(lambda grad: grad * self.size)
        return torch.cat([whole[: share.start], mine, whole[share.stop :]])

    def any(self, flag: bool) -> bool:
        votes = torch.tensor(int(flag))
        if self.size > 1:
            dist.all_reduce(votes)
        return bool(votes)

    def collect[T](self, value: T) -> list[T]:
        """Every process's `value`, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def from_leader[T](self, make: Callable[[], T]) -> T:
        """Only rank 0 touches the run's folder, so machines need not share a disk."""
        return cast(T, self.collect(make() if self.leads else None)[0])


type Work = Callable[[World], None]


def take_part(work: Work, choice: str, rank: int, size: int, local_rank: int, local_size: int, file: str = "") -> None:
    """Join the others, by way of `file` or of torchrun's variables; work; and leave together."""
    found = devices.available(choice, quiet=True)
    device = found[0] if size == 1 else torch.device("cpu")
    if found[0].type == "cuda":
        if local_rank >= len(found):
            raise ModelError(f"There are more processes than the {len(found)} GPUs in CUDA_VISIBLE_DEVICES.")
        device = found[local_rank]
        torch.cuda.set_device(device)
    if size == 1:
        return work(World(device))

    loopback = {"lo", "lo0"} & {name for _, name in socket.if_nameindex()}
    if local_size == size and loopback:  # or gloo looks up the host's name, which fails on many clusters
        os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback.pop())
    # Messages on the CPU go by gloo, so they never make the host wait for a GPU.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    store = dist.FileStore(file, size) if file else None  # type: ignore[attr-defined]
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=PATIENCE)

    def leave() -> None:
        """A process that left with collectives still queued on its GPU would keep the others waiting for ever."""
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        dist.barrier()
        dist.destroy_process_group()

    try:
        work(World(device, rank, size))
    except Stopped:
        leave()
        raise
    leave()


def child(work: Work, choice: str, rank: int, size: int, file: str, errors: Connection) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which os._exit would leave behind
    torch.set_num_threads(max(1, torch.get_num_threads() // size))
    try:
        take_part(work, choice, rank, size, rank, size, file)
    except Stopped:
        sys.exit(STOPPED)
    except Exception as error:
        mistake = isinstance(error, ValueError | OSError)
        message = str(error) if mistake else f"Process {rank} failed.\n{traceback.format_exc()[-4000:]}"
        errors.send((not mistake, message))  # a user's mistake sorts before the failures that it caused
        os._exit(1)  # an orderly exit could wait for ever on a process that has died


def launch(work: Work, choice: str, processes: int) -> None:
    """Run `work` under torchrun, or else in `processes` processes: by default, one for each GPU."""
    found = devices.available(choice)
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        rank, size, local_rank, local_size = (int(os.environ.get(name, 0)) for name in names)
        return take_part(work, choice, rank, size, local_rank, local_size)
    size = processes or len(found)
    if size == 1:
        return take_part(work, choice, 0, 1, 0, 1)
    context = multiprocessing.get_context("spawn")
    errors, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        file = os.path.join(folder, "rendezvous")
        children = [context.Process(target=child, args=(work, choice, r, size, file, sender)) for r in range(size)]

        def pass_on(*_: object) -> None:
            if sys.platform != "win32":  # there, terminate() kills at once, and the console tells each process itself
                for process in children:
                    process.terminate()

        before = {signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN)}  # so that none is interrupted starting
        try:
            for process in children:
                process.start()
            before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)} | before
            while None in (statuses := [m.exitcode for m in children]) and set(statuses) <= {None, 0, STOPPED}:
                wait([m.sentinel for m, status in zip(children, statuses, strict=True) if status is None])
        finally:
            for process in children:
                if process.pid:
                    process.kill()
                    process.join()
            for number, handler in before.items():
                signal.signal(number, handler)
    for rank, status in enumerate(statuses):
        if status not in (None, 0, 1, STOPPED):
            raise ModelError(f"Process {rank} died (status {status}). Run the command again to carry on.")
    if 1 in statuses:
        messages = list(iter(lambda: errors.recv() if errors.poll() else None, None))
        raise ModelError(min(messages)[1] if messages else "A training process failed.")
    if STOPPED in statuses:
        raise KeyboardInterrupt
