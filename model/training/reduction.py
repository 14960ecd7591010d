"""Section 3.7 on embeddings that are computed once, so that Table 7's six layers can share them."""

from collections.abc import Callable

import torch
from torch import Tensor
from tqdm import trange

from .. import Settings
from ..network.losses import triplet_loss
from ..network.strips import xavier


def fit_reduction(
    embeddings: Tensor,
    batch: Callable[[int], tuple[list[int], list[int]]],
    dim: int,
    settings: Settings,
    device: torch.device,
) -> Tensor:
    """`batch` gives a step's rows of `embeddings` and their labels. Returns the layer's (values, dim) weights."""
    torch.manual_seed(settings["seed"])
    weight = xavier(embeddings.shape[1], dim).detach().to(device).requires_grad_()
    optimizer = torch.optim.Adam([weight], settings["reduce_lr"], fused=True)
    for step in trange(settings["reduce_iter"], desc=f"Reducing to {dim}", mininterval=1, delay=1):
        rows, labels = batch(step)
        reduced = embeddings[rows].to(device) @ weight
        loss = triplet_loss(reduced[None], torch.tensor(labels, device=device), settings["margin"])["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return weight.detach().cpu()
