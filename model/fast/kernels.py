"""Quicker stand-ins for stock layers, on channels-last maps. A layer is known by its exact type and settings."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..network.set_pooling import SetPooling
from . import sparse, winograd
from .pieces import join
from .pooling import max_pool, pool_sets
from .response_norm import normalise_and_pool

type Step = Callable[[Tensor], Tensor]
KEPT = 0.6  # the share of the plain layers' activations that these keep, as a pool keeps its indices alone


def flatten(layers: Sequence[nn.Module] | nn.Sequential) -> Iterator[nn.Module]:
    for layer in layers:
        yield from flatten(layer) if type(layer) is nn.Sequential else [layer]


def is_monotone(layer: nn.Module) -> bool:
    """Such an activation gives the same after a max as before it, where it has more values to work on."""
    return type(layer) is nn.ReLU or (type(layer) is nn.LeakyReLU and layer.negative_slope >= 0)


def is_2x2_pool(layer: nn.Module) -> bool:
    if type(layer) is not nn.MaxPool2d or layer.ceil_mode or layer.return_indices:
        return False
    return (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == (2, 2, 0, 1)


def is_plain_3x3(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or layer.bias is not None or layer.padding_mode != "zeros":
        return False
    geometry = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups)
    return geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1)


def convolve(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """Weights are cast for each piece, so the pieces' gradients add up in fp32."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    x = x.to(dtype, memory_format=torch.channels_last)
    if is_plain_3x3(conv) and winograd.pays(x):
        return winograd.convolve(x, conv.weight)
    weight = conv.weight.to(dtype, memory_format=torch.channels_last)
    return F.conv2d(x, weight, conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups)


def quicker(layers: list[nn.Module]) -> Iterator[Step]:
    while layers:
        match layers:
            case [nn.ReLU() as relu, nn.LocalResponseNorm(size=5, beta=0.75) as norm, pool, *rest] if (
                type(relu) is nn.ReLU and type(norm) is nn.LocalResponseNorm and is_2x2_pool(pool)
            ):
                yield partial(normalise_and_pool, norm)
            case [activation, pool, *rest] if is_monotone(activation) and is_2x2_pool(pool):
                yield from (max_pool, activation)
            case [nn.Conv2d(padding_mode="zeros") as conv, *rest] if type(conv) is nn.Conv2d:
                yield partial(convolve, conv)
            case [layer, *rest]:
                yield max_pool if is_2x2_pool(layer) else layer
        layers = rest


def take(maps: Tensor, rows: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)


class Chain:
    """The layers of `pool_frames`, as a run of steps before each set pooling. `limit` frames pass at a time."""

    def __init__(self, layers: Sequence[nn.Module], limit: int) -> None:
        self.limit = limit
        self.poolings = [layer for layer in layers if isinstance(layer, SetPooling)]
        self.only_max = all(pooling.kind == "max" for pooling in self.poolings)
        runs: list[list[nn.Module]] = [[]]
        for layer in layers:
            if isinstance(layer, SetPooling):
                runs.append([])
            else:
                runs[-1] += flatten([layer])
        *runs, _ = runs  # no result comes of layers after the last pooling
        self.last = runs[-1].pop() if self.only_max and runs[-1] and is_monotone(runs[-1][-1]) else None
        self.conv = runs[-1][-1] if self.only_max and len(runs[-1]) > 1 and is_plain_3x3(runs[-1][-1]) else None
        self.runs = [list(quicker(run)) for run in runs]
        self.dtype = torch.get_autocast_dtype("cpu")
        self.casts = torch.is_autocast_enabled("cpu")

    def autocast(self) -> torch.autocast:
        """As the caller had it. Other threads do not inherit it."""
        return torch.autocast("cpu", self.dtype, self.casts, cache_enabled=False)

    def maps(self, x: Tensor, before_conv: bool = False) -> list[Tensor]:
        """What each set pooling is given or, for the last, what the convolution before it is."""
        maps = []
        runs = [*self.runs[:-1], self.runs[-1][:-1]] if before_conv else self.runs
        with self.autocast():
            for run in runs:
                if run and getattr(run[0], "inplace", not isinstance(run[0], partial)):  # it might change `maps`
                    x = x.clone()
                for step in run:
                    x = step(x)
                maps.append(x)
        return maps

    def pool(self, maps: list[Tensor], lengths: list[int]) -> list[Tensor]:
        with self.autocast():
            return [pool_sets(pooling, x, lengths) for pooling, x in zip(self.poolings, maps, strict=False)]

    def run(self, x: Tensor, rows: list[int], lengths: list[int]) -> list[Tensor]:
        one_long_set = len(lengths) == 1 and len(rows) >= sparse.FEWEST_FRAMES
        if self.conv and one_long_set and torch.is_grad_enabled() and not self.casts:
            *maps, last = self.maps(x[rows], before_conv=True)
            return [*self.pool(maps, lengths), sparse.ConvThenMax.apply(last, self.conv.weight, self.runs[-1][-1])]
        return self.pool(join([self.maps(part) for part in x[rows].split(self.limit)]), lengths)

    def finish(self, pooled: list[Tensor]) -> list[Tensor]:
        return [*pooled[:-1], self.last(pooled[-1].clone())] if self.last else pooled
