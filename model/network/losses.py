"""The losses of GaitSet, section 3.5. Embeddings are (strips, sets, values)."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def spread(strips: Tensor) -> Tensor:
    """The typical distance between two sets. It falls to zero when embeddings collapse."""
    x = strips.detach()
    return (x - x.roll(len(x[0]) // 2, 1)).square().sum(2).sqrt().mean()


def pairwise(strips: Tensor) -> Tensor:
    x = strips - strips.detach().mean(1, keepdim=True)  # centred, or rounding would swamp small distances
    products = x @ x.transpose(1, 2)
    norms = products.diagonal(dim1=1, dim2=2)
    return (norms[:, :, None] + norms[:, None] - 2 * products).clamp(min=1e-20).sqrt()


def triplet_loss(strips: Tensor, labels: Tensor, margin: float, hard: bool = False) -> dict[str, Tensor]:
    """Equation 5. Batch-all is the mean of each strip's non-zero terms; batch-hard is the mean over anchors."""
    distance = pairwise(strips)  # (strips, anchors, sets)
    same = labels[:, None] == labels
    positive = (distance + margin).masked_fill(~same, -torch.inf)
    negative = distance.masked_fill(same, torch.inf)
    if hard:
        terms = F.relu(positive.amax(2) - negative.amin(2))
        return {"loss": terms.mean(), "active": (terms > 0).float().mean()}
    # The sum of the non-zero terms is each distance times the number of them that it is in. Sorting gives
    # those numbers without ever listing the triplets.
    with torch.no_grad():
        pulls = torch.searchsorted(negative.sort().values, positive)
        pushes = len(labels) - torch.searchsorted(positive.sort().values, negative, right=True)
    active = pulls.sum((1, 2))
    total = ((pulls - pushes) * distance).sum((1, 2)) + margin * active
    triplets = (same.sum(1) * (~same).sum(1)).sum()
    return {"loss": (total / active.clamp(min=1)).mean(), "active": active.float().mean() / triplets}


def cross_entropy(strips: Tensor, classifier: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A classifier for each strip, and the sum of their losses; then their accuracy.

    The classifiers' bias is the batch's mean. All silhouettes look much alike, so without it the logits are mostly
    a part that every set shares, and the quickest way to lower the loss is to silence the network.
    """
    strips = strips - strips.mean(1, keepdim=True)

    def part(x: Tensor, weight: Tensor) -> Tensor:
        logits = (x @ weight).flatten(0, 1)  # (strips × sets, subjects)
        wanted = labels.repeat(len(x))
        return torch.stack([F.cross_entropy(logits, wanted, reduction="sum"), (logits.argmax(1) == wanted).sum()])

    # With thousands of subjects the logits fill gigabytes, so only a few strips' exist at a time.
    step = max(1, 2**24 // (len(labels) * classifier.shape[2]))
    parts = zip(strips.split(step), classifier.split(step), strict=True)
    loss, right = torch.stack([checkpoint(part, *p, use_reentrant=False) for p in parts]).sum(0) / len(labels)
    return loss, right / len(strips)


def cosine_cross_entropy(
    directions: Tensor, classifier: Tensor, labels: Tensor, scale: float = 10, smoothing: float = 0.1
) -> tuple[Tensor, Tensor]:
    """Not in the paper. Logits are `scale` × the cosine to each subject's vector; the loss is the mean over strips."""
    cosines = directions @ F.normalize(classifier, dim=1)  # (strips, sets, subjects)
    logits = scale * cosines.flatten(0, 1)
    wanted = labels.repeat(len(directions))
    loss = F.cross_entropy(logits, wanted, label_smoothing=smoothing)
    return loss, (logits.argmax(1) == wanted).float().mean()
