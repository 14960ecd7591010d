"""The training loop, for both networks, every stage and any number of processes."""

import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm

from .. import ModelError, checkpoint, devices, network
from ..checkpoint import Checkpoint
from . import stages
from .parallel import Team
from .run import Run

SAVE_SECONDS = 120  # the most work that a kill can cost


class Job(NamedTuple):
    """What the loop needs of the data."""

    batch: Callable[..., Any]  # step, stage, share, window, distinct → frames, lengths, labels
    validate: Callable[[network.Network], dict[str, float]]  # the best checkpoint has the highest "valid_rank1"
    classes: int
    facts: Checkpoint  # "data", "seen" and "resolution", for the checkpoints
    weights: dict[str, Tensor] | None = None  # to start from


class Objective(nn.Module):
    """This process's share of a batch → the loss of the whole batch."""

    def __init__(self, net: network.Network, team: Team, stage: str) -> None:
        super().__init__()
        self.net, self.team, self.stage = net, team, stage

    def forward(self, frames: Tensor, lengths: list[int], labels: Tensor) -> dict[str, Tensor]:
        features = self.team.gather(self.net.features(frames, lengths), len(labels))
        return self.net.loss(features, labels, self.stage)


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


def batches(
    draw: Callable[[int], Any], steps: range, workers: int, device: torch.device
) -> Iterator[tuple[Tensor, list[int], Tensor]]:
    """Threads read ahead. Frames stay uint8 until they are on the device."""

    def read(step: int) -> tuple[Tensor, list[int], Tensor]:
        frames, lengths, labels = draw(step)
        frames, labels = torch.from_numpy(frames), torch.from_numpy(labels)
        if device.type == "cuda":
            with torch.cuda.device(device):
                frames, labels = (x.pin_memory().to(device, non_blocking=True) for x in (frames, labels))
        return frames, lengths, labels

    with ThreadPoolExecutor(max(1, workers)) as pool:
        ahead = deque(pool.submit(read, step) for step in steps[:workers])
        for step in steps:
            if step + workers in steps:
                ahead.append(pool.submit(read, step + workers))
            frames, lengths, labels = ahead.popleft().result()
            yield frames.to(device), lengths, labels.to(device)


def check(net: network.Network, figures: dict[str, float], iteration: int, saving: bool) -> None:
    """Stop before a ruined network can replace a good checkpoint."""
    weights = [weight.isfinite().all() for weight in net.state_dict().values()] if saving else []
    if not torch.tensor(list(figures.values())).isfinite().all() or not all(weights):
        cause = "the loss or the weights are no longer finite"
    elif figures["distance"] < 1e-4:  # an untrained network starts near 1e-2
        cause = "the embeddings have collapsed to one point"
    else:
        return
    raise ModelError(
        f"Training stopped at iteration {iteration}: {cause}. Earlier checkpoints are untouched. "
        "Try a new run with a lower model.lr, or with model.hard_or_full_trip=full."
    )


def prepare(model: dict[str, Any], job: Job, state: Checkpoint | None, device: torch.device) -> network.Network:
    torch.manual_seed(model["seed"])
    reduced = state["settings"]["reduce_dim"] if state else 0
    net = network.build(model | {"reduce_dim": reduced}, job.classes if model["ce_iter"] or model["neck"] else 0)
    if weights := state["weights"] if state else job.weights:
        checkpoint.restore(net, weights)
    devices.reuse_memory()
    net.dtype = devices.dtype(model["precision"], device, training=True)
    if model["memory"] or device.type == "cuda":
        net.memory = model["memory"] * 1e9 or 0.4 * torch.cuda.get_device_properties(device).total_memory
    return net.to(device)


def train(run: Run, job: Job, team: Team) -> None:
    model = run.conf["model"]
    plan = stages.plan(model)
    state = team.from_leader(lambda: run.resume(job.facts["data"]))
    iteration, best = (state["iteration"], state["best"]) if state else (0, -1.0)
    end = plan[-1].end if plan else 0
    if state and iteration >= end:
        if team.leads:
            print(f"{run.folder} is at iteration {iteration} of {end}. There is nothing to do.", file=sys.stderr)
        return
    net = prepare(model, job, state, team.device)
    scaler = torch.amp.GradScaler(team.device.type, enabled=net.dtype == torch.float16)
    if state and state["scaler"]:
        scaler.load_state_dict(state["scaler"])
    share = team.share(model["batch_size"][0] * model["batch_size"][1])
    # Max pooling ignores repeated frames, so they are not computed. A GPU would rather have sets of one size.
    distinct = net.ignores_repeats and team.device.type == "cpu"

    def snapshot(stage: str, optimizer: dict[str, Any]) -> Checkpoint:
        settings = {key: net.settings[key] for key in network.SETTINGS}
        progress = {"iteration": iteration, "stage": stage, "best": best, "scaler": scaler.state_dict()}
        return job.facts | progress | {"settings": settings, "weights": net.state_dict(), "optimizer": optimizer}

    if team.leads:
        run.rewind(iteration)
        where = f"{team.size} × {team.device.type}, {str(net.dtype).removeprefix('torch.')}"
        print(f"Training from iteration {iteration} to {end} on {where}, in {run.folder}", file=sys.stderr)
        if not plan:
            run.save(snapshot("untrained", {}), keep=True)

    with stop_requests() as stop, tqdm(initial=iteration, total=end, disable=not team.leads, mininterval=1) as bar:
        for stage in (stage for stage in plan if stage.end > iteration):
            torch.manual_seed(model["seed"] + 1)
            net.begin(stage.name, model["reduce_dim"])
            optimizer = stages.optimizer(net, model)
            if state and state["stage"] == stage.name:
                optimizer.load_state_dict(state["optimizer"])
            state = None
            objective: nn.Module = Objective(net, team, stage.name)
            if team.size > 1:
                objective = nn.parallel.DistributedDataParallel(objective)
            draw = partial(job.batch, stage=stage.name, share=share, window=net.window, distinct=distinct)
            recent: list[Tensor] = []
            saved_at = logged_at = time.monotonic()
            for batch in batches(draw, range(iteration, stage.end), model["num_workers"], team.device):
                # Dropout is the same on every process, and after a resume.
                torch.manual_seed((model["seed"] * 1_000_003 + iteration) % 2**32)
                optimizer.param_groups[0]["lr"] = rate = stage.rate(iteration, model["schedule"])
                result = objective(*batch)
                scaler.scale(result["loss"]).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                iteration += 1
                bar.update()

                recent.append(torch.stack(list(result.values())).detach())  # read later, so no step waits for a GPU
                stopping = team.any(stop.is_set())
                keep = iteration % model["save_iter"] == 0 or iteration == stage.end
                saving = keep or stopping or time.monotonic() - saved_at > SAVE_SECONDS
                validating = model["valid_iter"] and (iteration % model["valid_iter"] == 0 or iteration == stage.end)
                if not team.leads:
                    recent.clear()
                elif saving or validating or iteration % model["log_iter"] == 0:
                    figures = dict(zip(result, torch.stack(recent).mean(0).tolist(), strict=True))
                    check(net, figures, iteration, saving or validating)
                    bar.set_postfix(figures, refresh=False)
                    figures |= {"lr": rate, "seconds": (time.monotonic() - logged_at) / len(recent)}
                    if validating:
                        figures |= job.validate(net)
                        if figures["valid_rank1"] >= best:
                            best = figures["valid_rank1"]
                            run.write(snapshot(stage.name, {}), run.best)
                    run.record(iteration, stage.name, figures)
                    if saving:
                        run.save(snapshot(stage.name, optimizer.state_dict()), keep)
                        saved_at = time.monotonic()
                    recent, logged_at = [], time.monotonic()
                if stopping:
                    bar.close()
                    if team.leads:
                        print(f"Saved iteration {iteration}. Run the command again to carry on.", file=sys.stderr)
                    raise KeyboardInterrupt
