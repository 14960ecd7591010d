"""Synthetic walkers for the demo and the tests: articulated 3-D bodies, filmed as CASIA-B was."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from tqdm import tqdm

from .files import DataError, locked
from .raw.sources import is_litter
from .raw.workers import ordered_map

VIEWS = range(0, 181, 18)
CONDITIONS = ("nm-01", "nm-02", "nm-03", "nm-04", "nm-05", "nm-06", "bg-01", "bg-02", "cl-01", "cl-02")
SIZE = (160, 120)
MARK = "SYNTHETIC.txt"

# Each trait's mean and its range either way, in metres or radians.
TRAITS = {
    "thigh": (0.44, 0.06), "shin": (0.43, 0.06), "trunk": (0.52, 0.07), "neck": (0.19, 0.04), "arm": (0.29, 0.04),
    "head": (0.105, 0.022), "chest": (0.115, 0.03), "belly": (0.11, 0.035), "limb": (0.06, 0.017),
    "shoulders": (0.18, 0.04), "hips": (0.095, 0.03), "stride": (0.4, 0.14), "knee": (0.9, 0.35), "swing": (0.4, 0.3),
    "elbow": (0.45, 0.4), "lean": (0.06, 0.12), "stoop": (0.2, 0.3), "splay": (0.14, 0.11), "stance": (0.0, 0.06),
}  # fmt: skip

type Points = NDArray[np.float64]  # (frames, 3): forward, left, up
type Limb = tuple[Points, Points, float, float]  # two ends and their radii


def body(t: dict[str, float], phase: Points, condition: str) -> list[Limb]:
    """The limbs of a walker with traits `t` at each `phase` of the gait cycle."""

    def toward(angle: Points | float, sideways: float = 0) -> Points:  # an angle of 0 is straight down
        angles = np.broadcast_to(angle, phase.shape)
        return np.stack([np.sin(angles), np.full_like(phase, sideways), -np.cos(angles)], 1)

    coat = 0.03 * condition.startswith("cl")
    left, pelvis = np.array([0, 1, 0]), np.zeros((len(phase), 3))
    neck = pelvis + t["trunk"] * toward(np.pi - t["lean"])
    head = neck + t["neck"] * toward(np.pi - t["stoop"])
    limbs = [(neck, head, 0.05, 0.05), (head, head, t["head"], t["head"])]
    for side in (1, -1):
        cycle = phase + np.pi * (side < 0)
        hip, shoulder = pelvis + side * t["hips"] * left, 0.9 * neck + side * t["shoulders"] * left
        thigh, upper = t["stride"] * np.sin(cycle) + 0.08, -t["swing"] * np.sin(cycle)
        shin = thigh - 0.08 - t["knee"] * np.maximum(np.cos(cycle + 0.5), 0) ** 2
        knee = hip + t["thigh"] * toward(thigh, side * t["stance"])
        ankle = knee + t["shin"] * toward(shin, side * t["stance"])
        elbow = shoulder + t["arm"] * toward(upper, side * t["splay"])
        limbs += [
            (hip * 0.6 + 0.1 * neck, 0.55 * shoulder + 0.3 * neck, t["belly"] + coat, t["chest"] + coat),
            (hip, knee, 1.45 * t["limb"], t["limb"]),
            (knee, ankle, t["limb"], 0.04),
            (ankle, ankle + 0.16 * toward(shin + np.pi / 2), 0.04, 0.03),
            (shoulder, elbow, 0.9 * t["limb"] + coat / 2, 0.7 * t["limb"] + coat / 2),
            (elbow, elbow + 1.1 * t["arm"] * toward(upper + t["elbow"], side * t["splay"]), 0.7 * t["limb"], 0.035),
        ]
        if coat:
            limbs.append((hip, 0.6 * hip + 0.4 * knee, t["belly"] + coat, 1.45 * t["limb"] + coat))
    if condition.startswith("bg"):
        bag = 0.25 * neck + np.array([-0.14, t["hips"] + 0.1, 0])
        limbs.append((bag, bag + 0.14 * toward(0.0), 0.09, 0.11))
    return limbs


def render(
    subject: int, condition: str, view: float, frames: int = 10, size: tuple[int, int] = SIZE
) -> list[Image.Image]:
    """One gait cycle. At 0° the walker faces the camera. A subject's number fixes their build and gait."""
    own = np.random.default_rng(subject).uniform(-1, 1, len(TRAITS))
    rng = np.random.default_rng([subject, *condition.encode()])  # each walk differs a little
    traits = {
        key: float(mean + span * (x + rng.normal(0, 0.06)))
        for x, (key, (mean, span)) in zip(own, TRAITS.items(), strict=True)
    }
    limbs = body(traits, rng.uniform(0, 2 * np.pi) + np.arange(frames) * 2 * np.pi / frames, condition)
    ends = np.array([limb[:2] for limb in limbs]).transpose(2, 0, 1, 3)  # frame, limb, end, axis
    ends[..., 2] -= ends[..., 2].min((1, 2), keepdims=True) + 1.0  # feet on the ground, the camera a metre up
    ends[..., 0] += np.linspace(-0.5, 0.5, frames)[:, None, None]
    sin, cos = np.sin(np.radians(view)), np.cos(np.radians(view))
    zoom = 2.5 * size[1] / (6 - ends @ [cos, sin, 0])
    centres = np.stack([size[0] / 2 + zoom * (ends @ [-sin, cos, 0]), size[1] / 2 - zoom * ends[..., 2]], -1)
    # A limb's outline is a half circle about each of its ends.
    along = centres[:, :, 0] - centres[:, :, 1]
    heading = np.arctan2(along[..., 1], along[..., 0])[..., None, None]
    angles = heading + np.linspace(-np.pi / 2, np.pi / 2, 6) + [[0], [np.pi]]
    radii = (zoom * [limb[2:] for limb in limbs])[..., None, None]
    outlines = centres[..., None, :] + radii * np.stack([np.cos(angles), np.sin(angles)], -1)
    images = []
    for polygons in outlines.reshape(frames, len(limbs), -1).tolist():
        images.append(Image.new("1", size))
        draw = ImageDraw.Draw(images[-1])
        for polygon in polygons:
            draw.polygon(polygon, 1)
    return images


def write_subject(root: Path, subject: int) -> None:
    for condition in CONDITIONS:
        for view in VIEWS:
            folder = root / f"{subject:03d}" / condition / f"{view:03d}"
            folder.mkdir(parents=True, exist_ok=True)
            for i, image in enumerate(render(subject, condition, view)):
                image.save(folder / f"{subject:03d}-{condition}-{view:03d}-{i + 1:03d}.png", compress_level=1)


def write(root: Path, count: int, workers: int = 0) -> None:
    """Render whichever of the first `count` walkers are not in `root` yet."""
    if root.exists() and not (root / MARK).exists() and any(not is_litter(path.name) for path in root.iterdir()):
        raise DataError(f"{root} holds other files, so no walkers are rendered there. Change data.raw_path.")
    with locked(root):
        (root / MARK).write_text("These silhouettes are rendered. They show no real person.\n")
        drafts = root / ".drafts"  # a walker is moved out of here only when whole
        missing = [subject for subject in range(1, count + 1) if not (root / f"{subject:03d}").exists()]
        done = ordered_map(partial(write_subject, drafts), missing, workers)
        for subject, _ in tqdm(done, "Rendering walkers", len(missing), delay=0.5):
            (drafts / f"{subject:03d}").rename(root / f"{subject:03d}")
        shutil.rmtree(drafts, ignore_errors=True)
