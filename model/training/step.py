"""One training step, for every network, stage and device."""

import torch
from torch import Tensor, nn

from ..network.base import Figures
from ..runner import Runner
from .parallel import World
from .stages import Stage, make_optimizer


class Objective(nn.Module):
    """This process's share of a batch → the loss of the whole batch."""

    def __init__(self, runner: Runner, world: World, stage: str) -> None:
        super().__init__()
        self.runner, self.world, self.stage = runner, world, stage

    def forward(self, frames: Tensor, lengths: list[int], labels: Tensor) -> Figures:
        features = self.runner(frames, lengths)  # (this process's sets, ...)
        features = self.world.gather(features, len(labels))  # (P × K, ...)
        return self.runner.net.loss(features, labels, self.stage)


class Trainer:
    """One stage's optimiser, and its step."""

    def __init__(self, runner: Runner, world: World, stage: Stage, scaler: torch.amp.GradScaler) -> None:
        self.stage, self.scaler, self.settings = stage, scaler, runner.net.settings
        torch.manual_seed(self.settings["seed"] + 1)
        runner.net.begin(stage.name)
        self.optimizer = make_optimizer(runner.net, runner.dtype)
        self.objective: nn.Module = Objective(runner, world, stage.name)
        if world.size > 1:
            self.objective = nn.parallel.DistributedDataParallel(self.objective)

    def step(self, iteration: int, frames: Tensor, lengths: list[int], labels: Tensor) -> Figures:
        # Dropout is the same on every process, and after a resume.
        torch.manual_seed((self.settings["seed"] * 1_000_003 + iteration) % 2**32)
        self.optimizer.param_groups[0]["lr"] = self.stage.rate(iteration, self.settings["schedule"])
        figures: Figures = self.objective(frames, lengths, labels)
        self.scaler.scale(figures["loss"]).backward()  # the scaler does nothing except in fp16
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return figures
