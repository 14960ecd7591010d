"""One video, from its file to its sequence, and back to pictures for a contact sheet."""

import io
import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import repeat, takewhile

import numpy as np
from PIL import Image, ImageDraw
from tqdm import tqdm

from ..align import Recipe
from ..decode import Decoded, decode_frames
from ..frames import Frames
from ..images import UNREADABLE, open_image
from ..sources import Clip
from .stream import RATE, Picture, Unreadable, Video
from .tracking import STEP, follow
from .walker import sequence


def is_mask(picture: Picture) -> bool:
    """Black and white, with greys only along a figure's edge. Such a picture needs no model."""
    step = 1 + len(picture.pixels) // 200
    red, green, blue = picture.pixels[::step, ::step].transpose(2, 0, 1)
    black, white = ((red < 24) & (green < 24) & (blue < 24)).mean(), ((red > 231) & (green > 231) & (blue > 231)).mean()
    return bool(1 - black - white < min(0.05, min(black, white) + 0.003))


def walker_of(clip: Clip, recipe: Recipe) -> Decoded:
    video, length = Video(clip), 0
    masks: Frames = []  # as PNGs, which take little room
    alone = multiprocessing.parent_process() is None  # a worker has one core, and its parent shows the progress
    tqdm.set_lock(threading.RLock())  # its usual lock would outlive a worker

    def photographs() -> Iterator[Picture]:
        nonlocal length
        with tqdm(desc=clip.files[0][0], unit=" frames", delay=1, leave=False, position=0, disable=not alone) as bar:
            for picture in video:
                length, bar.total = picture.ticks.stop, round(video.seconds * RATE)
                bar.update(length - bar.n)
                if is_mask(picture):
                    Image.fromarray(picture.pixels[..., 1] > 127).save(file := io.BytesIO(), "PNG", compress_level=1)
                    masks.extend((f"[{tick}].", partial(open_image, "", file.getvalue())) for tick in picture.ticks)
                else:
                    yield picture

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(os.process_cpu_count() if alone else 1) as pool:
        ahead = reader.map(partial(next, photographs()), repeat(None), buffersize=2 * STEP)
        tracks = follow(takewhile(bool, ahead), recipe.height, pool)
    decoded = sequence(tracks, length, recipe.height)
    if len(masks) > 0.9 * length:  # and not only a title or a fade
        decoded = decode_frames(masks, recipe)
    damage = [f"the file is cut off or damaged, and gave {length / RATE:.1f} s"] if video.damaged else []
    return decoded._replace(warnings=damage + decoded.warnings)


def decode(clip: Clip, recipe: Recipe) -> Decoded:
    try:
        return walker_of(clip, recipe)
    except Unreadable as error:
        if not clip.parts:  # it is all of the input
            raise
        return decode_frames([], recipe)._replace(skipped=[(clip.files[0][0], UNREADABLE)], warnings=[str(error)])


def overlays(clip: Clip, decoded: Decoded, private: bool = False) -> Frames:
    """For each tick, the picture, or its walker under their mask. Load them in order. `private` has masks alone."""
    pictures = iter(Video(clip) if decoded.read_as == "a video" or len(decoded.frames) else [])
    picture = next(pictures, Picture(range(0), np.zeros((1, 1, 3), np.uint8)))
    if private:
        pictures, picture = iter([]), picture._replace(pixels=np.zeros_like(picture.pixels))

    def load(tick: int) -> Image.Image:
        nonlocal picture
        outline = decoded.outlines.get(tick)
        while outline is not None and decoded.outlines.get(tick + 1) is outline:  # on to the one that was segmented
            tick += 1
        while picture.ticks.stop <= tick and (later := next(pictures, None)):
            picture = later
        image = Image.fromarray(picture.pixels)
        image.info["video"] = True
        if outline is None:
            return image
        ImageDraw.Draw(image, "RGBA").polygon(outline.ravel().tolist(), (0, 255, 0, 110))
        middle, half = (outline.min(0) + outline.max(0)) / 2, np.ptp(outline, axis=0).max() * np.array([0.8, 0.6])
        return image.crop((*(middle - half), *(middle + half)))

    return [(f"{tick}", partial(load, tick)) for tick in range(len(decoded.frames) + len(decoded.skipped))]
