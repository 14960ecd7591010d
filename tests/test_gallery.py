"""From masks to a verdict, with the shipped weights and rendered walkers."""

import re

import numpy as np
import pytest
from helpers import ROOT, call, finish, pretreating, read_json, refusal, start, write_frames
from test_cleaning import LITTER, drawn, grey, scene

from data_loader import Gallery, walkers
from infer import Recognizer
from model.evaluation import verdict

SHIPPED = ["--checkpoint", "pretrained"]


def walk(subject, number, view=90):
    return np.array(walkers.render(subject, f"nm-0{number}", view, 24))


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer()


@pytest.fixture(scope="module")
def gallery(recognizer):
    return recognizer.embed({f"p{subject}/monday": walk(subject, 1) for subject in range(14)})


def test_people_are_found_whichever_way_they_walk_and_strangers_are_nobody(recognizer, gallery):
    probes = {f"p{subject}": walk(subject, 2) for subject in range(34)}
    forth = recognizer.identify(probes, gallery)
    assert sum(answer["identity"] == answer["probe"] for answer in forth[:14]) >= 0.85 * 14
    assert sum(answer["identity"] is not None for answer in forth[14:]) <= 0.1 * 20
    assert not any(answer["warnings"] for answer in forth)
    back = recognizer.identify({name: probes[name][..., ::-1] for name in list(probes)[:8]}, gallery)
    for a, b in zip(forth, back, strict=False):
        assert a["identity"] == b["identity"] and a["matches"][0] == b["matches"][0] | {
            "distance": pytest.approx(b["matches"][0]["distance"], abs=0.01)
        }


def test_litter_changes_no_answer(recognizer, gallery):
    clean = recognizer.identify(scene(subject=3), gallery)
    for litter in ("specks", "clock", "line"):
        assert recognizer.identify(drawn(scene(subject=3), LITTER[litter]), gallery) == clean


@pytest.mark.parametrize("rate", [0.02, 0.05, 0.2])
@pytest.mark.parametrize("scale", [0.1, 30])
def test_the_rate_of_false_accepts_holds_at_any_scale(scale, rate):
    rng, named = np.random.default_rng(0), []
    for _ in range(200):
        points = rng.normal(size=(2, 12, 64))
        known, strangers = scale * points / np.linalg.norm(points, axis=2, keepdims=True)
        among, to = (np.linalg.norm(x[:, None] - known, axis=2) for x in (known, strangers))
        named += list(verdict.lead(to) > verdict.least_lead(among, np.arange(12), rate))
    assert 0 < np.mean(named) < rate


def test_a_subject_is_as_near_as_its_nearest_sequence():
    distances = np.array([[5.0, 1, 4, 2, 3]])
    assert verdict.by_subject(distances, np.array([1, 2, 0, 1, 2])).tolist() == [[4, 2, 1]]


def test_a_small_gallery_gives_no_verdict_but_a_threshold_does(recognizer):
    few = {f"p{subject}": walk(subject, 1) for subject in range(3)}
    (answer,) = recognizer.identify(walk(1, 2), few)
    assert (
        answer["identity"] is None and answer["matches"][0]["subject"] == "p1" and "too small" in answer["warnings"][0]
    )
    assert recognizer.verify(walk(1, 2), "p1", few)[0]["verified"] is None
    limit = answer["matches"][0]["distance"]
    for threshold, identity in ((limit + 0.01, "p1"), (limit - 0.01, None)):
        assert recognizer.identify(walk(1, 2), few, threshold=threshold)[0]["identity"] == identity
        assert recognizer.verify(walk(1, 2), "p1", few, threshold)[0]["verified"] is bool(identity)


def test_enroll_verify_and_remove(gallery, tmp_path):
    path, clip = tmp_path / "g.npz", tmp_path / "clip"
    gallery.save(path)
    saved = ["--gallery", path, *SHIPPED]
    for number in (1, 1, 3):  # the same clip twice, and then another of the same name
        write_frames(clip, map(grey, walk(50, number)))
        call("infer", "enroll", clip, "--subject", "Zoë", *saved)
    assert Gallery.load(path).names == [*gallery.names, "Zoë/clip", "Zoë/clip/16"]
    write_frames(clip, map(grey, walk(50, 2)))
    assert "=> Zoë" in call("infer", "identify", clip, *saved).out
    for subject, expected in (("Zoë", True), ("p1", False)):
        call("infer", "verify", clip, "--subject", subject, "--json", tmp_path / "v.json", *saved)
        assert read_json(tmp_path / "v.json")[0]["verified"] is expected
    call("infer", "remove", "Zoë", "--gallery", path)
    assert all(np.array_equal(a, b) for a, b in zip(Gallery.load(path), gallery, strict=True))
    assert "nobody called Zoë" in refusal("infer", "remove", "Zoë", "--gallery", path)
    assert "nobody called Zoë" in refusal("infer", "verify", clip, "--subject", "Zoë", *saved)


def test_changes_at_once_are_all_kept(gallery, tmp_path):
    gallery.save(tmp_path / "g.npz")
    write_frames(tmp_path / "clip", map(grey, walk(50, 1)))
    saved = ["--gallery", tmp_path / "g.npz", *SHIPPED]
    runs = [start("infer", "enroll", tmp_path / "clip", "--subject", name, *saved) for name in ("ann", "bo")]
    runs += [start("infer", "remove", f"p{subject}", *saved) for subject in range(3)]
    for run in runs:
        finish(run)
    assert set(Gallery.load(tmp_path / "g.npz").subjects) == {"ann", "bo", *gallery.subjects[3:]}


def test_on_ones_own_data_a_test_matches_as_identify_does(recognizer, tmp_path):
    for subject in range(4):
        write_frames(tmp_path / f"raw/p{subject}/there/door", map(grey, walk(subject, 1)))
        write_frames(tmp_path / f"raw/p{subject}/back/door", map(grey, walk(subject, 2)[..., ::-1]))
    call(*pretreating(tmp_path / "raw", tmp_path / "store"))
    run = [
        *SHIPPED,
        "--csv",
        tmp_path / "p.csv",
        "--set",
        f"WORK_PATH={tmp_path}",
        f"data.dataset_path={tmp_path}/store",
    ]
    run += ["data.dataset=office", "data.pid_num=0", "data.gallery=there", "data.probes=back"]
    assert "matched in either direction" in call("test", *run).out
    there = {f"p{subject}": walk(subject, 1) for subject in range(4)}
    nearest = recognizer.identify(tmp_path / "raw/p0/back", there)[0]["matches"][0]
    row = (tmp_path / "p.csv").read_text().splitlines()[1].split(",")
    assert (row[4], float(row[5])) == ('"p0"', pytest.approx(nearest["distance"], abs=1e-4))
    assert "either direction" not in call("test", *run, "data.mirror=False").out


def test_the_manuals_python_and_its_onnx(recognizer, tmp_path, monkeypatch, capsys):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    for subject, name in enumerate(["ann", "bo", "cy", "di", "ed"]):
        write_frames(tmp_path / f"people/{name}/monday", map(grey, walk(subject, 1)))
    write_frames(tmp_path / "clip", map(grey, walk(2, 2)[..., ::-1]))
    call("infer", "export", "--output", "gaitset.onnx", *SHIPPED)
    for page in ("README.md", "docs/infer.md"):
        for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
            exec(code, names := {})
            assert "cy" in capsys.readouterr().out
    expected = {match["subject"]: match["distance"] for match in recognizer.identify("clip", "people")[0]["matches"]}
    assert names["distances"] == pytest.approx(expected, abs=1e-3)
