"""A contact sheet: raw frames beside what the network sees of them."""

import io
from collections.abc import Iterable
from contextlib import suppress
from textwrap import fill

import numpy as np
from PIL import Image, ImageDraw, ImageOps, PngImagePlugin

from .decode import Decoded
from .frames import Frames
from .images import Skip, brightness

ROWS, COLUMNS = 12, 6  # sequences, and frames of each
HEIGHT, RAW, ALIGNED, LABEL = 144, 192, 99, 18  # pixels
PAPER = (90, 90, 90)


def contact_sheet(sequences: Iterable[tuple[str, Frames, Decoded]]) -> bytes:
    """A PNG. A frame that was left out has the reason beside it."""
    rows = list(sequences)
    cell = RAW + ALIGNED + 14
    sheet = Image.new("RGB", (COLUMNS * cell, len(rows) * (HEIGHT + LABEL)), PAPER)
    for row, (name, raw, decoded) in enumerate(rows):
        top = row * (HEIGHT + LABEL) + LABEL
        label = f"{name}: {len(decoded.frames)} frames, read as {decoded.read_as}; {len(decoded.skipped)} left out"
        ImageDraw.Draw(sheet).text((2, top - 14), label.encode("ascii", "backslashreplace").decode(), "white")
        kept = dict(zip(decoded.places, decoded.frames, strict=True))
        left_out = (i for i in range(len(raw)) if i not in kept)
        reasons = {i: reason for i, (_, reason) in zip(left_out, decoded.skipped, strict=False)}
        for column, i in enumerate(sorted({(2 * k + 1) * len(raw) // (2 * COLUMNS) for k in range(COLUMNS) if raw})):
            with suppress(Skip):
                image = raw[i][1]()
                if not image.info.get("video"):  # a mask may be of any depth, and as dim as 1
                    levels = brightness(image, lossy=False).astype(np.float32)
                    image = Image.fromarray((255 * levels / (levels.max() or 1)).clip(0).astype(np.uint8))
                sheet.paste(ImageOps.pad(image.convert("RGB"), (RAW, HEIGHT), color=PAPER), (column * cell, top))
            if i in kept:
                sheet.paste(Image.fromarray(kept[i]).resize((ALIGNED, HEIGHT)), (column * cell + RAW + 2, top))
            else:
                ImageDraw.Draw(sheet).text((column * cell + RAW + 4, top), fill(reasons.get(i, ""), 16), "white")
    file, tags = io.BytesIO(), PngImagePlugin.PngInfo()
    tags.add_text("Software", "GaitSet")
    sheet.save(file, "PNG", pnginfo=tags, compress_level=1)
    return file.getvalue()
