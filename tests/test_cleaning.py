"""Masks as users' own cameras and segmentation give them."""

import pickle

import cv2
import numpy as np
import pytest
from helpers import call, contents, pretreating, refusal, write_frames
from PIL import Image, ImageDraw, ImageFilter
from test_frames import decoded, grey, saved

from data_loader import Store, inputs, walkers
from data_loader.raw.align import Recipe, mirror
from data_loader.raw.cleaning import Cleaner
from data_loader.raw.images import find_figure


def scene(view=90, subject=1, frames=12, size=(160, 120)):
    """A walker who crosses a frame of 320×240."""
    masks = np.zeros((frames, 240, 320), bool)
    for i, image in enumerate(walkers.render(subject, "nm-01", view, frames, size)):
        masks[i, 90 : 90 + size[1], 60 + 60 * i // frames :][:, : size[0]] = image
    return masks


def drawn(masks, draw):
    images = list(map(grey, masks))
    for i, image in enumerate(images):
        draw(ImageDraw.Draw(image), i, np.random.default_rng(i))
    return images


def frames_of(images, **recipe):
    return decoded(list(map(saved, images)), **recipe).frames


LITTER = {
    "specks": lambda d, i, rng: d.point((rng.random((5, 2)) * [320, 80]).ravel().tolist(), 255),
    "clock": lambda d, i, rng: d.text((4, 4), f"2027-01-05 12:00:{i:02d}", 255, font_size=18, stroke_width=0.4),
    "clock over the head": lambda d, i, rng: d.rectangle((150, 84, 158, 96), 255),
    "banner": lambda d, i, rng: d.rectangle((0, 0, 130, 30), 255),
    "clock just over the head": lambda d, i, rng: d.text((90, 88), f"2027-01-05 12:00:{i:02d}", 255, font_size=14),
    "logo": lambda d, i, rng: d.rectangle((250, 0, 319, 70), 255),
    "line": lambda d, i, rng: d.line((0, 239, 319, 239), 255, 3),
    "border": lambda d, i, rng: d.rectangle((0, 0, 319, 239), outline=255, width=6),
    "inner border": lambda d, i, rng: d.rectangle((30, 20, 290, 225), outline=255, width=3),
    "faint noise": lambda d, i, rng: d.point((rng.random((900, 2)) * [320, 80]).ravel().tolist(), 12),
    "far blob": lambda d, i, rng: d.ellipse((10 + i, 100, 30 + i, 150), 255),
}


@pytest.mark.parametrize("litter", LITTER)
def test_litter_changes_no_pixel(litter):
    masks = scene()
    dirty = drawn(masks, LITTER[litter])
    np.testing.assert_array_equal(frames_of(dirty), frames_of(map(grey, masks), clean=False))
    assert not np.array_equal(frames_of(dirty, clean=False), frames_of(dirty))


@pytest.mark.parametrize("margin", [0, 40])
def test_a_line_that_the_feet_touch(margin):
    masks = scene()
    masks = masks[:, : np.flatnonzero(masks.any((0, 2)))[-1] + 1]
    lined = np.pad(masks, ((0, 0), (0, 2), (0, 0)), constant_values=True)
    lined[:, -2:, :margin] = False
    np.testing.assert_array_equal(frames_of(map(grey, lined)), frames_of(map(grey, masks), clean=False))


@pytest.mark.parametrize("empty", [2, 30])
def test_frames_with_only_a_clock_are_blank(empty):
    masks = np.pad(scene(), ((empty, empty), (0, 0), (0, 0)))
    found = decoded(list(map(saved, drawn(masks, LITTER["clock"]))))
    np.testing.assert_array_equal(found.frames, frames_of(map(grey, scene())))
    assert found.height > 80


@pytest.mark.parametrize("view", [0, 54, 90])
def test_a_head_and_feet_that_segmentation_cut_off_stay(view):
    masks = scene(view)
    for mask in masks:
        rows = np.flatnonzero(mask.any(1))
        for share in (0.13, 0.5, 0.88):
            mask[rows[0] + int(share * len(rows)) :][:3] = False
    changed = frames_of(map(grey, masks)) != frames_of(map(grey, masks), clean=False)
    assert changed.sum((1, 2)).max() <= 16  # the tip of a toe is as small as a speck, and may go


def test_any_one_piece_is_left_alone_and_of_many_only_whole_pieces_go():
    rng = np.random.default_rng(0)
    for _ in range(300):
        mask = np.pad(rng.random(rng.integers(1, 20, 2)) < rng.uniform(0.2, 1), 12).astype(np.uint8)
        mask[12, 12] = 1
        count, labels = cv2.connectedComponents(mask)
        kept = Cleaner([])(find_figure(grey(mask))).frame() > 0
        assert (kept == np.isin(labels, np.unique(labels[kept]))).all() and not kept[labels == 0].any()
        assert count > 2 or (kept == mask).all()


@pytest.mark.parametrize("blur", [1, 2])
def test_soft_edges_and_a_shadow(blur):
    masks = scene(size=(200, 150))
    soft = [grey(mask).filter(ImageFilter.GaussianBlur(blur)) for mask in masks]
    hard = [grey(np.asarray(image) > 128) for image in soft]
    np.testing.assert_array_equal(frames_of(soft), frames_of(hard))
    shadow = np.roll(masks, (12, 14), (1, 2)) * np.uint8(127)
    shaded = [Image.fromarray(frame) for frame in np.maximum(masks * np.uint8(255), shadow)]
    np.testing.assert_array_equal(frames_of(shaded), frames_of(map(grey, masks)))


def test_a_dark_photograph_with_a_lamp():
    photo = np.random.default_rng(0).normal(25, 12, (120, 160)).clip(0, 255).astype(np.uint8)
    photo[10:20, 10:20] = 255
    assert {reason for _, reason in decoded([saved(Image.fromarray(photo))] * 3).skipped} == {
        "a photograph, not a silhouette"
    }


@pytest.mark.parametrize("bars", [0, 25])
def test_black_on_white(bars):
    masks = scene()
    inverted = np.pad(~masks, ((0, 0), (bars, bars), (0, 0)))
    found = decoded([saved(grey(mask)) for mask in inverted])
    np.testing.assert_array_equal(found.frames, frames_of(map(grey, masks)))
    assert found.read_as == "raw, black on white"
    assert decoded([saved(grey(mask)) for mask in inverted], inverted=False).read_as == "raw"


def test_aligned_frames_that_do_not_quite_fill_the_height(tmp_path):
    frames = np.pad(frames_of(map(grey, scene()))[:, 3:-3], ((0, 0), (3, 3), (10, 10)))
    write_frames(tmp_path / "raw/1/a/0", map(Image.fromarray, frames))
    assert "read as aligned already: 1" in call(*pretreating(tmp_path / "raw", tmp_path / "a")).out
    np.testing.assert_array_equal(Store(tmp_path / "a").frames("1", "a", "0"), frames[..., 10:54])
    assert "read as raw: 1" in call(*pretreating(tmp_path / "raw", tmp_path / "b", "--set", "data.aligned=False")).out
    assert Store(tmp_path / "b").frames("1", "a", "0")[:, 0].any(1).all()


def test_arrays_give_what_their_pngs_give(tmp_path):
    masks = scene()[:, :, 40:280]  # square, with a small walker
    write_frames(tmp_path / "raw/1/png/0", map(grey, masks))
    for name in ("pickle", "stack", "frames", "ccpg", "sustech"):
        (tmp_path / f"raw/1/{name}/0").mkdir(parents=True)
    sils, colour = pickle.dumps(masks * np.uint8(255)), pickle.dumps(np.zeros((2, 3, 8, 8), np.uint8))
    files = {"pickle/0/0.pkl": sils, "ccpg/0/0-aligned-sils.pkl": sils, "sustech/0/06-0-Camera-Sils_aligned.pkl": sils}
    others = ["ccpg/0/0-aligned-rgbs.pkl", "ccpg/0/0-ratios.pkl", "sustech/0/00-LiDAR-PCDs.pkl"]
    others += ["sustech/0/05-0-Camera-Sils_raw.pkl", "sustech/0/02-0-LiDAR-PCDs_sils.pkl"]
    for name, data in (files | dict.fromkeys(others, colour)).items():
        (tmp_path / "raw/1" / name).write_bytes(data)
    np.save(tmp_path / "raw/1/stack/0/walk.npy", masks)
    for i, mask in enumerate(masks):
        np.save(tmp_path / f"raw/1/frames/0/{i}.npy", mask.astype(np.float32)[..., None])
    call(*pretreating(tmp_path / "raw", tmp_path / "store"))
    found = contents(tmp_path / "store")
    assert len(found) == 6 and all(value == found["1", "png", "0"] for value in found.values())


def test_a_png_with_its_orientation_in_exif():
    upright, exif = grey(scene()[0]), Image.Exif()
    exif[0x112] = 6
    on_its_side = saved(upright.transpose(Image.Transpose.ROTATE_90), exif=exif)
    np.testing.assert_array_equal(decoded([on_its_side]).frames, frames_of([upright]))


def test_the_mirror_of_aligned_frames_is_the_alignment_of_mirrored_ones():
    masks = scene(54)
    difference = mirror(frames_of(map(grey, masks))).astype(int) - frames_of(map(grey, masks[..., ::-1]))
    assert np.abs(difference[..., 1:]).max() <= 1


def test_a_layout_of_ones_own(tmp_path):
    for path in ("p07/45_2", "p07/90_1", "p08/45_1"):
        write_frames(tmp_path / "people" / path, map(grey, scene(frames=2)))
    command = pretreating(tmp_path / "people", tmp_path / "store", "--set")
    assert "data.layout" in refusal(*command[:-1])
    assert "each once" in refusal(*command, "data.layout={person}/{view}")
    assert (
        "p08/45_1: subject p08, condition 1, view 45" in call(*command, "data.layout={subject}/{view}_{condition}").out
    )
    assert list(contents(tmp_path / "store")) == [("p07", "1", "90"), ("p07", "2", "45"), ("p08", "1", "45")]
    assert "unchanged: 3" in call(*command[:-1]).out  # the store remembers it
    call(*pretreating(tmp_path / "people", tmp_path / "other", "--set", "data.layout={subject}/{view}_*"))
    assert list(contents(tmp_path / "other")) == [("p07", "all", "45"), ("p07", "all", "90"), ("p08", "all", "45")]


def test_contact_sheets_show_raw_frames_beside_aligned_ones(tmp_path):
    images = drawn(scene(), LITTER["banner"])
    write_frames(tmp_path / "raw/1/a/0", images)
    call(*pretreating(tmp_path / "raw", tmp_path / "store"))
    for _ in range(2):
        call("infer", "show", tmp_path / "raw", "--output", tmp_path / "a.png")
    sheet = np.asarray(Image.open(tmp_path / "a.png"))
    assert (sheet == np.asarray(Image.open(tmp_path / "store/contact-sheet.png"))).all()
    assert (sheet[18:162, :192, 0] == np.asarray(images[1].resize((192, 144)))).all()
    assert (sheet[18:162, 194:293, 0] == np.asarray(Image.fromarray(frames_of(images)[1]).resize((99, 144)))).all()
    assert "is there already" in refusal("infer", "show", tmp_path / "raw", "--output", tmp_path / "raw/1/a/0/001.png")


@pytest.mark.parametrize(
    ("masks", "doubt"),
    [
        (lambda: scene(frames=25), None),
        (lambda: scene(0, frames=25), None),
        (lambda: [m[m.any(1)][:, m.any(0)] for m in scene(frames=25)], None),  # cropped to the figure
        (lambda: scene(frames=8), "too short"),
        (lambda: scene()[[0] * 25], "stands still"),
        (lambda: scene(frames=25)[:, :170], "cut off"),
        (lambda: scene(frames=25, size=(48, 36)), "too small"),
    ],
)
def test_doubts(masks, doubt):
    ((_, sequence, _),) = inputs.read(masks(), Recipe())
    assert [doubt in words for words in inputs.doubts(sequence)] == ([True] if doubt else [])


def test_of_two_people_one_is_followed():
    left, right = np.roll(scene(), -70, 2), np.roll(scene(), (3, 80), (0, 2))
    found = frames_of(map(grey, left | right))
    assert any(np.array_equal(found, frames_of(map(grey, one))) for one in (left, right))
