"""One look at one place of one picture."""

from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..align import Pixels, align
from ..cleaning import Cleaner
from ..images import Figure, Skip
from . import pose
from .pose import SIDE, Points
from .stream import Picture

MARGIN = 1.25  # of a crop around the body's circle, as the model was trained
BANDS = 4  # of clothes, from the shoulders to the shins


class Place(NamedTuple):
    """A square of a picture."""

    centre: Points
    up: Points  # to the middle of the side above the head. A video may be stored sideways

    @property
    def radius(self) -> float:
        return float(np.abs(self.up).max())

    def matrix(self) -> NDArray[np.float32]:
        """(2, 3): from a crop's pixels to the picture's."""
        axes = np.array([[-self.up[1], -self.up[0]], [self.up[0], -self.up[1]]]) / (SIDE / 2)
        return np.column_stack([axes, self.centre - axes.sum(1) * (SIDE - 1) / 2]).astype(np.float32)


class Sighting(NamedTuple):
    ticks: range
    place: Place  # where the crop should have been
    frame: Pixels  # the aligned silhouette
    outline: NDArray[np.int16]  # (points, 2), in the picture
    height: float  # in the picture's pixels
    whole: bool  # not cut off by the picture's edge
    facing: float  # to the right if above 0: how far the toes are from the heels, in heights
    colours: NDArray[np.float32]  # (BANDS, 3): ratios, which a shadow leaves alone, and a little of the brightness


def look(picture: Picture, place: Place, height: int) -> Sighting | None:
    matrix = place.matrix()
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(picture.pixels, matrix, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    if (found := pose.estimate(crop.view(np.uint8))) is None:
        return None
    try:
        figure = Cleaner([])(Figure((found.logits > 0) * np.uint8(255), 0, 0, (SIDE, SIDE), hard=False))
    except Skip:
        return None
    mask, rows = figure.frame(), len(figure.pixels)
    if rows < SIDE / 8:
        return None

    def in_picture(points: Points) -> Points:
        return np.asarray(points @ matrix[:, :2].T + matrix[:, 2])

    joints = in_picture(found.joints)
    up = joints[pose.ABOVE] - joints[pose.HIPS]
    up = MARGIN * np.hypot(*up) * np.sign(up) * (np.arange(2) == np.abs(up).argmax())  # to the nearest quarter turn
    contour = max(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=len)
    outline = in_picture(contour[:, 0].astype(np.float32))
    tall = rows * 2 * place.radius / SIDE
    body, size = np.vstack([outline, joints[pose.BODY]]), np.array(picture.pixels.shape[1::-1])
    fits = SIDE / 2 < rows < SIDE - 4  # or the model has seen only a part of somebody
    edges = (figure.top + rows * np.linspace(0.18, 0.85, BANDS + 1)).astype(int)
    red, green, blue = np.log(np.add([cv2.mean(crop[a:b], mask[a:b])[:3] for a, b in pairwise(edges)], 25)).T
    return Sighting(
        picture.ticks,
        Place(joints[pose.HIPS], up),
        align(figure.pixels, figure.left, SIDE, height),
        outline.astype(np.int16),
        tall,
        whole=fits and bool((body > -0.02 * tall).all() and (body < size + 0.02 * tall).all()),
        facing=float((found.joints[pose.TOES, 0] - found.joints[pose.HEELS, 0]).mean() / rows),
        colours=np.column_stack([red - green, blue - green, 0.2 * green]).astype(np.float32),
    )
