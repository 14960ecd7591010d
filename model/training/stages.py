"""The stages of a run (GaitSet sections 3.5 and 3.7), with their learning rates and optimisers."""

from typing import NamedTuple

import torch

from ..network import Network
from .muon import Muon
from .soap import Soap


class Stage(NamedTuple):
    name: str
    start: int
    end: int
    lr: float
    lr_steps: tuple[int, ...]  # counted from the start of the stage

    def rate(self, step: int, schedule: str) -> float:
        """`steps` divides by 10 at each of lr_steps. `linear` rises for 3% of the stage, and falls for its last 70%."""
        done, length = step - self.start, self.end - self.start
        if schedule == "linear":
            return self.lr * min(1, (done + 1) / (0.03 * length), (length - done) / (0.7 * length))
        return self.lr * 0.1 ** sum(done >= at for at in self.lr_steps)


def plan(net: Network) -> list[Stage]:
    settings = net.settings
    total = settings["total_iter"]
    switch = min(settings["ce_iter"], total)
    stages = [
        Stage("ce", 0, switch, settings["ce_lr"], settings["ce_lr_steps"]),
        Stage(net.stage, switch, total, settings["lr"], settings["lr_steps"]),
    ]
    if settings["reduce_dim"]:
        stages.append(Stage("reduce", total, total + settings["reduce_iter"], settings["reduce_lr"], ()))
    return [stage for stage in stages if stage.end > stage.start]


def make_optimizer(net: Network, dtype: torch.dtype) -> torch.optim.Optimizer:
    named = {name: weight for name, weight in net.named_parameters() if weight.requires_grad}
    weights = list(named.values())
    hidden = [weight for name, weight in named.items() if name.split(".")[0] not in net.adam_only]
    kind, decay = net.settings["optimizer"], net.settings["weight_decay"]
    if kind == "muon":
        return Muon(weights, [weight for weight in hidden if weight.dim() == 4], net.settings["muon_gain"], decay)
    if kind == "soap":
        return Soap(weights, [weight for weight in hidden if weight.dim() > 2], decay)
    if kind == "sgd":
        fused = dtype != torch.float16  # if fp16's scaler skips the first step, fused momentum starts as garbage
        return torch.optim.SGD(weights, momentum=net.settings["momentum"], weight_decay=decay, fused=fused)
    return torch.optim.Adam(weights, weight_decay=decay, decoupled_weight_decay=kind == "adam", fused=True)
