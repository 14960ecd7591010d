"""Whether some layers treat each frame alone, so that a batch may pass through them in pieces.

They run on three frames while every operation is watched. The first that could mix frames, draw a random number or
change a buffer ends the proof before it runs: BatchNorm and dropout in training, and anything that is not listed here.
"""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..network.set_pooling import SetPooling

FRAMES = 3
HARMLESS = {"shape", "size", "dim", "ndim", "len", "dtype", "device", "set_grad_enabled"}
ELEMENTWISE = {"add", "sub", "rsub", "mul", "div", "truediv", "neg", "abs", "pow", "sqrt", "rsqrt", "square", "clamp"}
ELEMENTWISE |= {"relu", "leaky_relu", "gelu", "silu", "sigmoid", "tanh", "float", "to", "contiguous", "clone"}
# These keep frames apart if only their first argument holds frames, and their result has a row for each.
BY_ROW = {"conv1d", "conv2d", "conv3d", "linear", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "interpolate"}
BY_ROW |= {"local_response_norm", "group_norm", "batch_norm", "dropout", "view", "reshape", "flatten", "unflatten"}
ALONG_AXES = {"mean", "sum", "amax", "softmax", "cat", "stack", "transpose"}


class Proof(NamedTuple):
    weights: list[Tensor]  # all that the layers read and that need a gradient, whichever module holds them
    widest: int  # the most values that one operation gives for a frame
    bytes: int  # of all the activations of a frame


class Unproven(BaseException):
    """No layer's own `except Exception` may swallow it."""


def keeps_frames_apart(name: str, args: Sequence[Any], options: dict[str, Any], holds_frames: list[bool]) -> bool:
    if name == "pad":
        return bool(len(args[1]) < 2 * args[0].ndim)
    if name in BY_ROW:
        return not any(holds_frames[1:])
    if name in ALONG_AXES:
        rank = args[0].ndim if isinstance(args[0], Tensor) else args[0][0].ndim
        axes = torch.tensor([axis for axis in (*args[1:], options.get("dim")) if type(axis) in (int, tuple, list)])
        return axes.numel() > 0 and bool((axes % rank).all())
    if name == "permute":
        return bool(torch.tensor(args[1:]).flatten()[:1].tolist() == [0])
    if name == "einsum":  # the frames' letter leads the first operand and the result, and is nowhere else
        letter = args[0][0]
        return args[0].count(letter) == 2 and f"->{letter}" in args[0] and not any(holds_frames[1:])
    return name in ELEMENTWISE


class Watcher(TorchFunctionMode):
    def __init__(self, x: Tensor) -> None:
        self.activations = {id(x): x}  # tensors that hold frames
        self.made: dict[int, Tensor] = {}  # tensors made from weights alone
        self.weights: dict[int, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        options = kwargs or {}
        spelling = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__  # type: ignore[attr-defined]
        name = spelling.strip("_")
        if name in HARMLESS:
            return func(*args, **options)
        given = [x for arg in (*args, *options.values()) for x in (arg if isinstance(arg, list | tuple) else [arg])]
        tensors = [x for x in given if isinstance(x, Tensor)]
        holds_frames = [id(x) in self.activations for x in tensors]
        in_place = spelling == f"{name}_" or options.get("inplace")
        if options.get("training") or "out" in options or (in_place and not holds_frames[0]):
            raise Unproven
        if name in ("mul", "div", "truediv") and any(
            type(x) in (int, float) and x == FRAMES for x in given
        ):  # as in x / len(x)
            raise Unproven
        if name not in {*ELEMENTWISE, *BY_ROW, *ALONG_AXES, "pad", "permute", "einsum"}:
            raise Unproven
        if any(holds_frames) and not keeps_frames_apart(name, args, options, holds_frames):
            raise Unproven

        result = func(*args, **options)
        for x, frames in zip(tensors, holds_frames, strict=True):
            if frames and (result.shape[:1] != (FRAMES,) or (name in ELEMENTWISE and x.ndim != result.ndim)):
                raise Unproven
            if not frames and x.requires_grad and id(x) not in self.made:
                self.weights[id(x)] = x
        (self.activations if any(holds_frames) else self.made)[id(result)] = result
        return result


def prove(x: Tensor, layers: Sequence[nn.Module]) -> Proof | None:
    modules = [module for layer in layers for module in layer.modules()]
    hooked = any(m._forward_hooks or m._forward_pre_hooks or m._backward_hooks for m in modules)
    poolings = [layer for layer in layers if isinstance(layer, SetPooling)]
    if (
        x.ndim != 4
        or x.requires_grad
        or hooked
        or not poolings
        or any(type(pooling) is not SetPooling for pooling in poolings)
    ):
        return None
    sample = x.new_zeros(FRAMES, *x.shape[1:])
    before = random.getstate()
    try:
        with Watcher(sample) as watcher, torch.no_grad():
            for layer in layers:
                sample = sample if layer in poolings else layer(sample)
    except Unproven, RuntimeError:  # such as a layer that needs a certain number of frames
        return None
    finally:
        drew = random.getstate() != before
        random.setstate(before)
    weights = watcher.weights | {id(w): w for pooling in poolings for w in pooling.parameters() if w.requires_grad}
    if drew or not all(weight.is_leaf for weight in weights.values()):
        return None
    activations = watcher.activations.values()
    widest = max(a.numel() for a in activations) // FRAMES
    size = sum({a.untyped_storage()._cdata: a.nbytes for a in activations}.values()) // FRAMES  # views count once
    return Proof(list(weights.values()) if torch.is_grad_enabled() else [], widest, size)
