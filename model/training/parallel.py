"""Data parallelism: one process for each GPU, started by `launch` or by torchrun."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm

from .. import ModelError, devices

T = TypeVar("T")
STOPPED = 130  # the exit status after Ctrl-C or SIGTERM


class Team:
    """This process's place among all that train together."""

    def __init__(self, rank: int = 0, size: int = 1, local_rank: int = 0, meeting: str | None = None) -> None:
        self.rank, self.size, self.leads = rank, size, rank == 0
        found = devices.available()
        if found[0].type == "cuda":
            if local_rank >= len(found):
                raise ModelError(f"There are more processes than the {len(found)} GPUs in CUDA_VISIBLE_DEVICES.")
            self.device = found[local_rank]
            torch.cuda.set_device(self.device)
        else:
            self.device = found[0] if size == 1 else torch.device("cpu")
        if size > 1:  # messages on the CPU go by gloo, so they never make the host wait for a GPU
            nccl = self.device.type == "cuda" and dist.is_nccl_available()
            store = dist.FileStore(meeting, size) if meeting else None  # type: ignore[attr-defined]
            dist.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo", store=store, rank=rank, world_size=size)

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
        share, whole = self.share(sets), mine.new_zeros(sets, *mine.shape[1:])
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

    def from_leader(self, make: Callable[[], T]) -> T:
        """Only the leader touches the run's folder, so machines need not share a disk."""
        box: list[Any] = [make() if self.leads else None]
        if self.size > 1:
            dist.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]  # type: ignore[no-any-return]


def _member(work: Callable[[Team], None], rank: int, size: int, meeting: str, errors: Connection) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which os._exit would leave behind
    torch.set_num_threads(max(1, torch.get_num_threads() // size))
    status = 0
    try:
        work(Team(rank, size, rank, meeting))
    except KeyboardInterrupt:
        status = STOPPED
    except Exception as error:
        mistake = isinstance(error, ValueError | OSError)
        message = str(error) if mistake else f"Process {rank} failed.\n{traceback.format_exc()[-4000:]}"
        errors.send((not mistake, message))
        status = 1
    sys.stdout.flush()
    os._exit(status)  # an orderly exit could wait for ever on a process that has died


def launch(work: Callable[[Team], None], processes: int = 0) -> None:
    """Run `work` under torchrun, or else in `processes` processes: by default, one for each GPU."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        work(Team(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), int(os.environ.get("LOCAL_RANK", 0))))
        if dist.is_initialized():
            dist.destroy_process_group()
        return
    size = processes or len(devices.available())
    if size == 1:
        return work(Team())
    context = multiprocessing.get_context("spawn")
    errors, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        meeting = os.path.join(folder, "meeting")
        members = [context.Process(target=_member, args=(work, rank, size, meeting, sender)) for rank in range(size)]

        def pass_on(*_: object) -> None:
            if sys.platform != "win32":  # there, terminate() kills at once, and the console tells each process itself
                for member in members:
                    member.terminate()

        before = {signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN)}  # so that none is interrupted starting
        try:
            for member in members:
                member.start()
            before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)} | before
            while None in (statuses := [m.exitcode for m in members]) and set(statuses) <= {None, 0, STOPPED}:
                wait([m.sentinel for m, status in zip(members, statuses, strict=True) if status is None])
        finally:
            for member in members:
                if member.pid:
                    member.kill()
                    member.join()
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
