"""A network as ONNX."""

import importlib.util
import logging
import warnings

import torch
from torch import Tensor, nn

from . import ModelError
from .network import Network
from .network.strips import StripNetwork

DISTANCE = "Cut both embeddings into `strips` equal parts, and take the mean of the parts' Euclidean distances."


class OneSequence(nn.Module):
    """Aligned frames in the order filmed, uint8 (any number, H, W) → their embedding, float32 (1, values)."""

    def __init__(self, net: Network) -> None:
        super().__init__()
        self.net = net

    def forward(self, frames: Tensor) -> Tensor:
        count = frames.shape[0]
        members = (torch.arange(count)[:, None] + torch.tensor(self.net.window)).clamp(0, count - 1)
        return self.net.embed(self.net(frames.float()[members], [count]))


def to_onnx(net: Network, shape: tuple[int, int]) -> bytes:
    if not isinstance(net, StripNetwork):
        raise ModelError("This network's distance is learnt, so its embeddings are of no use outside it.")
    if not importlib.util.find_spec("onnxscript"):
        raise ModelError("Exporting needs ONNX. Run: pip install onnx onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            OneSequence(net).eval(),
            (torch.zeros(5, *shape, dtype=torch.uint8),),
            input_names=["frames"],
            output_names=["embedding"],
            dynamic_shapes=({0: "count"},),
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:  # the exporter notes stack traces, with this machine's paths
        del node.metadata_props[:]
    strips = net.strips if net.describe() == "strip distance" else 1
    facts = {"height": shape[0], "width": shape[1], "strips": strips, "distance": DISTANCE}
    for key, value in facts.items():
        proto.metadata_props.add(key=key, value=str(value))
    return bytes(proto.SerializeToString())
