"""Alignment, and frames as people save them."""

import io
import pickle
import struct
import zlib

import numpy as np
import pytest
from helpers import Bomb, call, contents, pretreating, refusal, write_frames
from PIL import Image

from benchmarks import plain
from data_loader import Store, sampling, walkers
from data_loader.raw.align import Recipe
from data_loader.raw.decode import decode
from data_loader.raw.sources import Clip
from model.network.siamese import Siamese

MASKS = [np.asarray(image) for image in walkers.render(1, "bg-01", 54, 11)]


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decoded(files, height=64, suffix="png", **recipe):
    return decode(Clip((), "clip", [(f"{i}.{suffix}", data) for i, data in enumerate(files)]), Recipe(height, **recipe))


def grey(mask, front=255, back=0, dtype=np.uint8):
    return Image.fromarray(np.where(mask[..., None] if np.ndim(front) else mask, front, back).astype(dtype))


def palette(mask, colours):
    image = grey(mask, 1).convert("P")
    image.putpalette(colours)
    return image


@pytest.mark.parametrize("height", [64, 128])
def test_alignment_is_within_one_grey_level_of_opencv(height):
    rng, exact = np.random.default_rng(height), []
    for _ in range(150):
        rows = int(rng.integers(50, 400))
        image = walkers.render(
            int(rng.integers(99)), "cl-01", rng.uniform(0, 180), 1, (int(rows * rng.uniform(0.3, 2)), rows)
        )[0]
        frame = np.roll(
            np.asarray(image.convert("L")), rng.integers(image.width) * (rng.random() < 0.5), 1
        )  # over the edge too
        found = decoded([saved(Image.fromarray(frame))], height, clean=False).frames
        exact.append(np.abs(found[0].astype(int) - plain.align(frame, height)).max() <= 1)
    assert all(exact)


FORMS = {
    "1-bit": lambda m: saved(Image.fromarray(m)),
    "0 and 1": lambda m: saved(grey(m, 1)),
    "1 and 2": lambda m: saved(grey(m, 2, 1)),
    "16-bit": lambda m: saved(grey(m, 65535, dtype=np.uint16)),
    "16-bit 0 and 1": lambda m: saved(grey(m, 1, dtype=np.uint16)),
    "float": lambda m: saved(grey(m, 1.0, dtype=np.float32), "TIFF"),
    "rgb": lambda m: saved(grey(m, [255, 255, 255])),
    "red": lambda m: saved(grey(m, [255, 0, 0])),
    "dark blue": lambda m: saved(grey(m, [0, 0, 3])),
    "viridis": lambda m: saved(grey(m, [253, 231, 37], [68, 1, 84])),
    "opaque rgba": lambda m: saved(grey(m, [255] * 4, [0, 0, 0, 255])),
    "white on clear": lambda m: saved(grey(m, [255] * 4, [255, 255, 255, 0])),
    "black on clear": lambda m: saved(grey(m, [0, 0, 0, 255], [0] * 4)),
    "grey and alpha": lambda m: saved(grey(m).convert("LA")),
    "cut-out": lambda m: saved(
        Image.merge(
            "RGBA",
            [
                *Image.effect_mandelbrot(m.shape[::-1], (-2, -1, 1, 1), 9)
                .point(lambda v: v + 9)
                .convert("RGB")
                .split(),
                grey(m),
            ],
        )
    ),
    "palette": lambda m: saved(palette(m, [0, 0, 0, 128, 0, 0])),
    "reversed palette": lambda m: saved(palette(~m, [255, 255, 255, 0, 0, 0])),
    "jpeg": lambda m: saved(grey(m), "JPEG"),
    "colour jpeg": lambda m: saved(grey(m, [255, 0, 0]), "JPEG", quality=100, subsampling=0),
    **{kind: lambda m, kind=kind: saved(grey(m), kind) for kind in ("BMP", "TIFF", "GIF", "PPM", "WEBP")},
}


@pytest.mark.parametrize("form", FORMS)
def test_any_format_gives_the_same_frames(form):
    expected = decoded([saved(grey(mask)) for mask in MASKS]).frames
    assert expected.shape == (11, 64, 44)
    np.testing.assert_array_equal(decoded(list(map(FORMS[form], MASKS))).frames, expected)


@pytest.mark.parametrize("colour", [[255, 0, 0], [128, 0, 0], [200, 200, 200]])
def test_coloured_jpegs_lose_only_what_compression_lost(colour):
    found, expected = (decoded([saved(grey(mask, colour), kind) for mask in MASKS]).frames for kind in ("JPEG", "PNG"))
    assert found.shape == expected.shape and np.abs(found.astype(int) - expected).mean() < 8


@pytest.mark.parametrize("height", [64, 128])
def test_pretreated_frames_are_not_aligned_again(height):
    frames = np.roll(
        decoded([saved(grey(mask)) for mask in MASKS], height).frames, 3, 2
    )  # off centre, to show a second crop
    square = np.pad(frames, ((0, 0), (0, 0), (height * 10 // 64,) * 2))
    for array in (frames, square):
        np.testing.assert_array_equal(
            decoded([saved(Image.fromarray(frame)) for frame in array], height).frames, frames
        )
        for same, protocol in ((array, 3), (array, 4), (array, 5), (array / 255, 4)):
            np.testing.assert_array_equal(decoded([pickle.dumps(same, protocol)], height, "pkl").frames, frames)
    assert decoded([pickle.dumps(square)], 192 - height, "pkl").frames.shape[1] == 192 - height


def test_small_raw_frames_are_aligned():
    images = [image.convert("L") for image in walkers.render(1, "nm-01", 90, 4, (64, 64))]
    expected = np.array([plain.align(np.asarray(image)) for image in images])
    assert np.abs(decoded(list(map(saved, images))).frames.astype(int) - expected).max() <= 1


def test_names_do_not_matter(tmp_path):
    images = list(map(grey, MASKS))
    write_frames(tmp_path / "a/张三/нм/090", images)
    write_frames(tmp_path / "b/张三/нм/090", images, "Frame {}.PNG", first=2)
    for name in "ab":
        call(*pretreating(tmp_path / name, tmp_path / f"{name}-store"))
    assert contents(tmp_path / "a-store") == contents(tmp_path / "b-store")
    assert Store(tmp_path / "b-store").frames("张三", "нм", "090").shape == (11, 64, 44)


def test_bad_frames_are_skipped_counted_and_logged(tmp_path):
    folder = tmp_path / "raw/1/a/0"
    write_frames(folder, map(grey, MASKS))
    (folder / "003.png").write_bytes(b"")
    (folder / "005.png").write_bytes((folder / "005.png").read_bytes()[:150])
    Image.new("L", (160, 120)).save(folder / "006.png")
    (folder / "009.png").unlink()
    ran = call(*pretreating(tmp_path / "raw", tmp_path / "store", "--log_file", tmp_path / "log.txt"))
    assert (
        "Kept 7 frames" in ran.out
        and "Skipped 2 frames: unreadable" in ran.out
        and "Skipped 1 frames: blank" in ran.out
    )
    assert "006.png" not in ran.out + ran.err and "006.png: blank" in (tmp_path / "log.txt").read_text()
    # Frames 1 2 4 7 8 10 11 are left, so only 2, 8 and 11 have their true neighbours.
    (sequence,) = Store(tmp_path / "store").sequences
    assert sampling.members(sequence.length, sequence.breaks, Siamese).tolist() == [[1, 0], [4, 3], [6, 5]]
    assert sampling.members(1, [], Siamese).tolist() == [[0, 0]]


@pytest.mark.parametrize("size", [(160, 120), (64, 64)])
@pytest.mark.parametrize("name", ["{}.png", "{}.jpg"])
def test_no_store_of_nonsense(tmp_path, size, name):
    rng = np.random.default_rng(0)
    scenes = [Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).resize(size) for _ in MASKS]
    write_frames(tmp_path / "raw/1/a/0", scenes, name)
    assert "photograph" in refusal(*pretreating(tmp_path / "raw", tmp_path / "store"))
    assert "has not finished" in refusal("train", "--set", f"data.dataset_path={tmp_path / 'store'}")


@pytest.mark.parametrize("side", [9000, 100_000])
def test_a_huge_image_is_refused_before_it_is_decoded(tmp_path, side):
    header = b"IHDR" + struct.pack(">II5B", side, side, 8, 0, 0, 0, 0)
    small = saved(grey(MASKS[0]))
    (tmp_path / "raw/1/a/0").mkdir(parents=True)
    (tmp_path / "raw/1/a/0/big.png").write_bytes(
        small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    )
    assert "big.png is past the limit" in refusal(*pretreating(tmp_path / "raw", tmp_path / "store"))


@pytest.mark.parametrize("content", ["code", "objects", "cut", "list", "long"])
def test_bad_pickles_are_named_and_run_nothing(tmp_path, content):
    bomb, good = Bomb(tmp_path / "ran"), np.zeros((2, 64, 64), np.uint8)
    values = {"code": bomb, "objects": np.array([[[bomb]]]), "cut": good, "list": [1], "long": np.zeros((20_001, 1, 1))}
    (tmp_path / "raw/1/a/0").mkdir(parents=True)
    (tmp_path / "raw/1/a/0/0.pkl").write_bytes(pickle.dumps(values[content])[: -9 if content == "cut" else None])
    assert "0.pkl" in refusal(*pretreating(tmp_path / "raw", tmp_path / "store"))
    assert not (tmp_path / "ran").exists()
