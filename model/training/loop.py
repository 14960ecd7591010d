"""What goes on around the training step: reading ahead, logging, validating, saving and stopping."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from .. import ModelError, devices
from ..checkpoint import Checkpoint
from ..network.base import Figures, Network
from ..runner import Runner
from . import stages
from .parallel import Stopped, World
from .run import Run
from .step import Trainer

SAVE_SECONDS = 120  # the most work that a kill can cost

type Batch = tuple[NDArray[np.uint8], list[int], NDArray[np.intp]]  # frames, the sets' lengths, their labels


class Data(NamedTuple):
    """What the loop needs of the data."""

    batch: Callable[[str, slice, int], Batch]  # of a stage, this process's share and an iteration
    validate: Callable[[Network], dict[str, float]]  # the best checkpoint has the highest "valid_rank1"
    facts: Checkpoint  # for every checkpoint to carry


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, so that the step can finish and be saved."""
    stop = threading.Event()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def read_ahead(
    draw: Callable[[int], Batch], steps: range, workers: int, device: torch.device
) -> Iterator[tuple[Tensor, list[int], Tensor]]:
    """Threads draw the batches. Frames stay uint8 until they are on the device."""

    def read(step: int) -> tuple[Tensor, list[int], Tensor]:
        frames, lengths, labels = draw(step)
        tensors = [torch.from_numpy(frames), torch.from_numpy(labels)]
        if device.type == "cuda":
            with torch.cuda.device(device):
                tensors = [x.pin_memory().to(device, non_blocking=True) for x in tensors]
        return tensors[0], lengths, tensors[1]

    with ThreadPoolExecutor(max(1, workers)) as pool:
        for frames, lengths, labels in pool.map(read, steps, buffersize=max(1, workers)):
            yield frames.to(device), lengths, labels.to(device)


def check(net: Network, figures: dict[str, float], iteration: int, saving: bool) -> None:
    """Stop before a ruined network can replace a good checkpoint."""
    weights = [weight.isfinite().all() for weight in net.state_dict().values()] if saving else []
    if not np.isfinite(list(figures.values())).all() or not all(weights):
        cause = "the loss or the weights are no longer finite"
    elif figures.get("distance", 1) < 1e-4:  # an untrained network starts near 1e-2
        cause = "the embeddings have collapsed to one point"
    else:
        return
    raise ModelError(
        f"Training stopped at iteration {iteration}: {cause}. Earlier checkpoints are untouched. "
        "Try a new run with a lower model.lr, or with model.hard_or_full_trip=full."
    )


class Recorder:
    """What the first process does between steps."""

    def __init__(self, run: Run, net: Network, data: Data) -> None:
        self.run, self.net, self.data = run, net, data
        self.recent: list[Tensor] = []  # read only now and then, so that no step waits for a GPU
        self.saved_at = self.logged_at = time.monotonic()

    def after_step(self, trainer: Trainer, iteration: int, result: Figures, stopping: bool) -> dict[str, float]:
        """The figures of the log's new line, if it has one."""
        settings = self.net.settings
        self.recent.append(torch.stack(list(result.values())).detach())
        last = iteration == trainer.stage.end
        keep = last or iteration % settings["save_iter"] == 0
        saving = keep or stopping or time.monotonic() - self.saved_at > SAVE_SECONDS
        validating = settings["valid_iter"] > 0 and (last or iteration % settings["valid_iter"] == 0)
        if not (saving or validating or iteration % settings["log_iter"] == 0):
            return {}

        figures = dict(zip(result, torch.stack(self.recent).mean(0).tolist(), strict=True))
        check(self.net, figures, iteration, saving or validating)
        seconds = (time.monotonic() - self.logged_at) / len(self.recent)
        record = figures | {"lr": trainer.optimizer.param_groups[0]["lr"], "seconds": seconds}
        if validating:
            record |= self.data.validate(self.net)
        self.run.record(iteration, trainer.stage.name, record)

        best = validating and record["valid_rank1"] >= self.run.best_score
        if best:
            self.run.best_score = record["valid_rank1"]
        if saving or best:
            state: Checkpoint = {"iteration": iteration, "stage": trainer.stage.name, "weights": self.net.state_dict()}
            state |= {"optimizer": trainer.optimizer.state_dict(), "scaler": trainer.scaler.state_dict()}
            self.run.save(self.data.facts | state, keep, best)
            self.saved_at = time.monotonic()
        self.recent, self.logged_at = [], time.monotonic()
        return figures


def train(run: Run, net: Network, data: Data, state: Checkpoint | None, world: World) -> None:
    """Take `net` to the end of its last stage, from `state` or from the start."""
    settings = net.settings
    plan = stages.plan(net)
    iteration = state["iteration"] if state else 0
    end = plan[-1].end if plan else 0
    if state and iteration >= end:
        if world.leads:
            print(f"{run.folder} is at iteration {iteration} of {end}. There is nothing to do.", file=sys.stderr)
        return

    precision = devices.training_precision(settings["precision"], world.collect(devices.native(world.device)))
    runner = Runner(net, world.device, devices.DTYPES[precision], settings)
    torch.backends.cudnn.benchmark = settings["frame_num"] > 0  # whole sequences would give it a new shape each step
    scaler = torch.amp.GradScaler(world.device.type, enabled=precision == "fp16")
    if state and state["scaler"]:
        scaler.load_state_dict(state["scaler"])
    share = world.share(settings["batch_size"][0] * settings["batch_size"][1])
    if world.leads:
        run.rewind(iteration)
        where = f"{world.size} × {world.device.type}, {precision}"
        print(f"Training from iteration {iteration} to {end} on {where}, in {run.folder}", file=sys.stderr)
        if not plan:
            untrained: Checkpoint = {"iteration": 0, "stage": "untrained", "optimizer": {}, "scaler": {}}
            run.save(data.facts | untrained | {"weights": net.state_dict()}, keep=True, best=False)

    recorder = Recorder(run, net, data)
    with stop_requests() as stop, tqdm(initial=iteration, total=end, disable=not world.leads, mininterval=1) as bar:
        for stage in [stage for stage in plan if stage.end > iteration]:
            trainer = Trainer(runner, world, stage, scaler)
            if state and state["stage"] == stage.name:
                trainer.optimizer.load_state_dict(state["optimizer"])
            draw = partial(data.batch, stage.name, share)
            for batch in read_ahead(draw, range(iteration, stage.end), settings["num_workers"], world.device):
                result = trainer.step(iteration, *batch)
                iteration += 1
                stopping = world.any(stop.is_set())
                if world.leads and (figures := recorder.after_step(trainer, iteration, result, stopping)):
                    bar.set_postfix(figures, refresh=False)
                bar.update()
                if stopping:
                    if world.leads:
                        bar.write(f"Saved iteration {iteration}. Run the command again to carry on.", sys.stderr)
                    raise Stopped
