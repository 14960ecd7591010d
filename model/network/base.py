"""What the trainer and the evaluator ask of a network."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from .. import Settings
from .set_pooling import SetPooling

type Figures = dict[str, Tensor]  # the "loss", the "distance" between sets, and whatever else the log should show
type PoolFrames = Callable[[Tensor, list[int], Sequence[nn.Module]], list[Tensor]]


def pool_frames(x: Tensor, lengths: list[int], layers: Sequence[nn.Module]) -> list[Tensor]:
    """F and G of GaitSet's equation 1. Frames pass through `layers`, and each SetPooling gives one map for each set."""
    pooled = []
    for layer in layers:
        if isinstance(layer, SetPooling):
            pooled.append(layer(x, lengths))  # (sets, C, H, W); the frames go on to the next layer
        else:
            x = layer(x)  # (frames, C, H, W)
    return pooled


class Network(nn.Module):
    """A batch of sets is a run of frames, uint8 (frames, window, H, W), and the length of each set."""

    window: tuple[int, ...] = (0,)  # the frames that make one member of a set, counted from its own
    whole_windows = False  # leave out a member whose window passes an end, where otherwise the end repeats
    stage = "triplet"  # what training's main stage is called
    draw = "subjects"  # how that stage draws its batches: see Sampler.sequences
    adam_only: tuple[str, ...] = ("classifier",)  # layers that Muon and SOAP leave to Adam
    full_report = False  # test.py prints rank-2, rank-5 and EER for each pair of views, even without --full
    architecture: Settings

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.pool_frames: PoolFrames = pool_frames  # a Runner puts the same function here, in less time or memory

    def forward(self, frames: Tensor, lengths: list[int]) -> Tensor:
        """The features of each set. Each process runs this on its share of a batch, under autocast."""
        raise NotImplementedError

    def embed(self, features: Tensor) -> Tensor:
        """Features → embeddings (sets, values). This and the next two see the whole batch, in fp32."""
        return features.flatten(1)

    def loss(self, features: Tensor, labels: Tensor, stage: str) -> Figures:
        raise NotImplementedError

    def distances(self, a: Tensor, b: Tensor) -> Tensor:
        """A row for each embedding of `a`, and a column for each of `b`. Less is more alike."""
        raise NotImplementedError

    def describe(self) -> str:
        """The distance, in words."""
        return "learnt distance"

    def prepare_training(self, subjects: int) -> None:
        """Called once before training, and before any saved weights are restored."""

    def begin(self, stage: str) -> None:
        """Choose what trains in this stage."""
        self.train()
