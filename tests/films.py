"""Rendered videos, and a stand-in for the pose model that knows people by their bright clothes."""

from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np

from data_loader import walkers
from data_loader.raw.video import pose

WIDTH, HEIGHT = 256, 144
RED, BLUE = (240, 150, 150), (130, 170, 240)


@cache
def stride(subject):
    """A second of walking to the left, on the spot: masks (25, 120, 80)."""
    masks = np.array(walkers.render(subject, "nm-01", 90, 25))
    return np.array([m[:, round(np.nonzero(m)[1].mean()) - 40 :][:, :80] for m in masks])


def person(time, x, subject=1, colour=RED, right=False):
    """At column x. A white patch is on the front of the chest."""
    mask = stride(subject)[round(time * 25) % 25]
    rows, columns = np.nonzero(mask)
    front = (abs(rows - rows.min() - 28) < 6) & (columns < 40)
    return rows + 12, round(x) + (40 - columns if right else columns - 40), np.where(front[:, None], 255, colour)


def scene(*people, pan=0):
    ground = cv2.resize(np.random.default_rng(0).integers(70, 110, (18, 32), np.uint8), (WIDTH, HEIGHT))
    picture = np.dstack([np.roll(ground, round(pan), 1)] * 3)
    for rows, columns, colours in people:
        inside = (columns >= 0) & (columns < WIDTH)
        picture[rows[inside], columns[inside]] = colours[inside]
    return picture


def walk(time, **looks):
    """In view from end to end, for two seconds."""
    return scene(person(time, 210 - 80 * time, **looks))


def film(path, draw=walk, seconds=2, rate=25, codec="libx264", times=None, turn=0, sound=False, **container):
    path.parent.mkdir(parents=True, exist_ok=True)
    times = np.arange(round(seconds * rate)) / rate if times is None else times
    with av.open(path, "w", container_options=container) as file:
        stream = file.add_stream(codec, rate)
        stream.cctx.height, stream.cctx.width = np.rot90(draw(0), -turn).shape[:2]
        stream.cctx.options = {"preset": "veryfast"} if "x26" in codec else {}
        stream.cctx.pix_fmt, stream.cctx.bit_rate = "yuvj420p" if codec == "mjpeg" else "yuv420p", 10**6
        stream.cctx.time_base = unit = Fraction(1, rate if path.suffix == ".avi" else 1000)
        if turn:
            stream.set_display_rotation(90 * turn)
        audio = sound and file.add_stream("aac", 8000, layout="mono")
        for time in times:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(np.rot90(draw(time), -turn)), "rgb24")
            frame.pts, frame.time_base = round(time / unit), unit
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * (seconds + 1)), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux(audio.encode(silence) + audio.encode())
    return path


def stand_in(crop):
    count, labels, boxes, centres = cv2.connectedComponentsWithStats((crop.mean(2) > 138).view(np.uint8))
    if not (large := [i for i in range(1, count) if boxes[i, 4] > 300]):
        return None
    nearest = min(large, key=lambda i: np.hypot(*(centres[i] - 128)))
    left, top, width, height, _ = boxes[nearest]
    joints = np.tile(np.float32([centres[nearest, 0], top + height / 2]), (39, 1))
    joints[pose.ABOVE, 1] -= 0.55 * height
    if len(patch := np.nonzero((crop.min(2) > 205) & (labels == nearest))[1]):
        joints[pose.TOES, 0] += 10 * np.sign(patch.mean() - centres[nearest, 0])
    return pose.Pose(joints, np.where(labels == nearest, 5, -5).astype(np.float32))
