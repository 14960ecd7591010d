"""Worker processes that keep order, hold little in memory and leave nothing behind.

Each has a pipe of its own. The standard pools share one, and wait for ever if a worker dies halfway through a message.
Threads speak through SimpleQueues, because Ctrl-C can leave a ThreadPoolExecutor's lock held for ever.
"""

import multiprocessing
import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Thread

from ..files import DataError

DIED = "A worker process died, perhaps for lack of memory. Run the command again to carry on."


def _serve[Job](work: Callable[[Job], object], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's business
    with suppress(EOFError, OSError):  # the parent has gone
        while True:
            job = pipe.recv()
            try:
                result = work(job)
            except Exception as error:
                error.add_note(traceback.format_exc())
                result = error
            pipe.send(result)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A worker that starts in here inherits the block on Ctrl-C, so its imports are not interrupted."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # which would lift the block if it started later
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def ordered_map[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int
) -> Iterator[tuple[Job, Result]]:
    """Each job with its result. With one worker, or one job, it all happens in this process. 0 is all cores."""
    workers = workers or os.process_cpu_count() or 1
    jobs = iter(jobs)
    first = list(islice(jobs, workers))
    if len(first) < 2:
        yield from ((job, work(job)) for job in chain(first, jobs))
        return
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):  # each worker has one core
        os.environ.setdefault(variable, "1")
    context = multiprocessing.get_context("spawn")
    to_do: SimpleQueue[tuple[Job, SimpleQueue[Result | Exception]] | None] = SimpleQueue()
    pending: deque[tuple[Job, SimpleQueue[Result | Exception]]] = deque()  # each job, and where its answer will be

    def ask(pipe: Connection) -> None:
        for job, answer in iter(to_do.get, None):
            try:
                pipe.send(job)
                answer.put(pipe.recv())
            except EOFError, OSError:
                answer.put(DataError(DIED))
            except Exception as error:
                answer.put(error)

    def oldest() -> tuple[Job, Result]:
        job, answer = pending.popleft()
        if isinstance(result := answer.get(), Exception):
            raise result
        return job, result

    with ExitStack() as cleanup:
        with _interrupts_held():
            for _ in first:
                ours, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(work, theirs), daemon=True)
                process.start()
                cleanup.callback(process.join)
                cleanup.callback(process.kill)
                cleanup.callback(to_do.put, None)
                theirs.close()
                Thread(target=ask, args=(ours,), daemon=True).start()
        for job in chain(first, jobs):
            pending.append((job, SimpleQueue()))
            to_do.put(pending[-1])
            if len(pending) > 4 * workers:
                yield oldest()
        while pending:
            yield oldest()
