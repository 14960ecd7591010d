"""The stages of a run (GaitSet sections 3.5 and 3.7), with their learning rates and optimisers."""

from typing import Any, NamedTuple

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


def plan(model: dict[str, Any]) -> list[Stage]:
    total = model["total_iter"]
    switch = min(model["ce_iter"], total)
    stages = [
        Stage("ce", 0, switch, model["ce_lr"], model["ce_lr_steps"]),
        Stage("pairs" if model["network"] == "siamese" else "triplet", switch, total, model["lr"], model["lr_steps"]),
        Stage("reduce", total, total + model["reduce_iter"] * bool(model["reduce_dim"]), model["reduce_lr"], ()),
    ]
    return [stage for stage in stages if stage.end > stage.start]


def optimizer(net: Network, model: dict[str, Any]) -> torch.optim.Optimizer:
    weights = [weight for weight in net.parameters() if weight.requires_grad]
    if model["optimizer"] == "muon":
        kernels = [w for name, w in net.named_parameters() if w.requires_grad and w.dim() == 4 and "mcnn" not in name]
        return Muon(weights, kernels, model["muon_gain"], model["weight_decay"])
    if model["optimizer"] == "soap":
        rotated = [w for name, w in net.named_parameters() if w.dim() > 2 and name != "classifier"]
        return Soap(weights, rotated, model["weight_decay"])
    if model["optimizer"] == "sgd":
        fused = net.dtype != torch.float16  # if fp16's scaler skips the first step, fused momentum starts as garbage
        return torch.optim.SGD(weights, momentum=model["momentum"], weight_decay=model["weight_decay"], fused=fused)
    return torch.optim.AdamW(weights, weight_decay=model["weight_decay"], fused=True)  # plain Adam when the decay is 0
