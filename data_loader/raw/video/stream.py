"""A video file → upright RGB pictures, one at a time, on the clock of the data that networks are trained on."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from ...files import DataError, parsing
from ..align import Pixels
from ..arrays import MAX_SIDE
from ..sources import Clip

RATE = 25  # ticks a second, as CASIA-B has frames
MAX_MINUTES = 10
LONG_SIDE = 1920  # larger pictures are scaled down to this
LONGEST_HOLD = 7  # ticks that one picture may stand for. A longer wait is a break

# Playlists and the like name other files and addresses, so only these containers are read, and through no protocol.
OPTIONS = {"format_whitelist": "mov,avi,matroska,mpegts", "protocol_whitelist": "none"}


class Unreadable(DataError):
    """Among other videos, such a one is named and left out."""


class Picture(NamedTuple):
    ticks: range  # that it stands for: several, in a video of fewer frames a second than RATE
    pixels: Pixels  # (H, W, 3)


class Video:
    def __init__(self, clip: Clip) -> None:
        self.name, self.source = clip.origin, clip.files[0][1]
        self.seconds = 0.0  # as its header says
        self.damaged = False

    def check(self, seconds: float, side: int = 0) -> None:
        if seconds > 60 * MAX_MINUTES:
            raise DataError(f"{self.name} is past the limit of {MAX_MINUTES} minutes. Cut out the walk that you want.")
        if side > MAX_SIDE:
            raise DataError(f"{self.name} is past the limit of {MAX_SIDE}×{MAX_SIDE} pixels.")

    @contextmanager
    def forgiving(self) -> Iterator[None]:
        try:
            yield
        except av.InvalidDataError, av.EOFError:
            self.damaged = True

    def frames(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        """All that can be decoded."""
        first, last = np.inf, -np.inf
        with self.forgiving():
            for packet in container.demux():
                if packet.dts is not None:
                    first = min(first, float(packet.dts * packet.time_base))
                    last = max(last, float((packet.dts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is stream:
                    with self.forgiving():
                        yield from stream.decode(packet)
        self.damaged |= last - first < self.seconds - 0.3

    def __iter__(self) -> Iterator[Picture]:
        unreadable = Unreadable(f"{self.name} is no video of a kind that is read, or is cut off before its index.")
        with (
            io.BytesIO(self.source) if isinstance(self.source, bytes) else open(self.source, "rb") as file,
            parsing(unreadable),
            av.open(file, "r", container_options=OPTIONS) as container,
        ):
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                raise Unreadable(f"{self.name} has no picture track.")
            avi = container.format.name == "avi"  # which counts frames, and keeps times in the order of decoding
            rate = float(stream.average_rate or RATE)
            self.seconds = stream.frames / rate if avi else (container.duration or 0) / av.time_base
            self.check(self.seconds, max(stream.cctx.width, stream.cctx.height))
            if rate < 4:
                raise Unreadable(f"{self.name} has {rate:.2g} frames a second, and a stride needs 4 or more.")
            stream.cctx.thread_type = "AUTO"
            converter, start, done = VideoReformatter(), None, 0
            for count, frame in enumerate(self.frames(container, stream)):
                time = count / rate if avi or frame.time is None else frame.time
                start = time if start is None else start
                self.check(time - start, max(frame.width, frame.height))
                tick = round((time - start) * RATE + 0.01)
                if tick >= done:
                    size = np.array([frame.width * float(stream.sample_aspect_ratio or 1), frame.height])
                    width, height = np.ceil(size * min(1, LONG_SIDE / size.max())).astype(int).tolist()
                    pixels = converter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray().view(np.uint8)
                    ticks = range(done if tick - done < LONGEST_HOLD else tick, tick + 1)
                    yield Picture(ticks, np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90))))
                    done = tick + 1
