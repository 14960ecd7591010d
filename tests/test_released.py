"""Files that releases 0.1.0 (741dbbe) and 0.2.1 (3dbb1c5) wrote, of rendered walkers.

Each zip has a store, a run with checkpoints at 2 and 4 steps, and the results and the gallery of the first.
"""

import json
import zipfile

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, call, contents, newest, pretreating, read_json, refusal, write_frames, write_tree

from data_loader import Gallery, Store, walkers
from infer import Recognizer

RUN = ["--set", "WORK_PATH=.", "data.dataset_path=store", *TINY, "model.hidden_dim=4", "model.hpm_scales=3"]
RUN += ["model.batch_norm=True", "model.total_iter=4", "model.save_iter=2"]
MORE = {"0.1.0": [], "0.2.1": ["model.optimizer=soap", "model.neck=True", "model.stride=2", "model.augment=True"]}
WEIGHTS = "checkpoint/GaitSet/0000002.pt"


@pytest.fixture(params=MORE)
def release(request, tmp_path, monkeypatch):
    zipfile.ZipFile(ROOT / f"tests/released/{request.param}.zip").extractall(tmp_path)
    write_tree(tmp_path / "raw", [1, 2, 75, 76, 77], ("nm-01", "nm-05"), (18, 90), 2)
    monkeypatch.chdir(tmp_path)
    return request.param


def test_the_same_tables_whatever_the_config_says(release, tmp_path):
    call("test", "--checkpoint", WEIGHTS, "--json", "now.json", *RUN, "model.pyramid=False", "model.gei=True")
    now, then = read_json(tmp_path / "now.json"), read_json(tmp_path / "result.json")
    assert now["rank1"]["NM"] == then["rank1"]["NM"] and now["eer"]["NM"] == then["eer"]["NM"]
    assert now["thresholds"] == pytest.approx(then["thresholds"], rel=1e-4)
    assert "trained on 1 of the test" in refusal("test", "--checkpoint", WEIGHTS, *RUN, "data.pid_num=1")


def test_a_run_carries_on_to_the_same_weights(release, tmp_path):
    then, log = newest(tmp_path)["weights"], tmp_path / "checkpoint/GaitSet/log.jsonl"
    loss = json.loads(log.read_text().splitlines()[-1])["loss"]
    (tmp_path / "checkpoint/GaitSet/0000004.pt").unlink()
    assert "model.pyramid was True" in refusal("train", *RUN, *MORE[release], "model.pyramid=False")
    assert "from iteration 2 to 4" in call("train", *RUN, *MORE[release]).err
    before, now = torch.load(WEIGHTS)["weights"], newest(tmp_path)["weights"]
    assert list(now) == list(then)
    assert json.loads(log.read_text().splitlines()[-1])["loss"] == pytest.approx(loss, rel=1e-3)
    for name in ["hpm"] if release == "0.2.1" else ["hpm", "blocks.0.first.weight"]:  # SOAP magnifies early rounding
        assert (now[name] - then[name]).norm() < 0.05 * (before[name] - then[name]).norm()


def test_a_store_opens_and_goes_on_as_it_was_made(release, tmp_path):
    before = contents("store")
    call(*pretreating("raw", "fresh"))
    assert contents("fresh") == before
    specked = walkers.render(3, "nm-01", 90, 2)
    for image in specked:
        image.putpixel((1, 1), 1)
    write_frames(tmp_path / "raw/003/nm-01/090", specked)
    assert "data.clean=False" in call(*pretreating("raw", "store")).err
    call(*pretreating("raw", "published", "--set", "data.clean=False"))
    assert contents("store") == contents("published") and contents("store").items() > before.items()
    assert "--prune" in refusal(*pretreating("raw", "store", "--set", "data.clean=True"))


def test_a_changed_name_in_an_index_without_a_checksum(release, tmp_path):
    index = tmp_path / "store/index.json"
    index.write_text(index.read_text().replace('"075", "nm-05"', '"076", "nm-05"', 1))
    with pytest.raises(ValueError, match="index.json is damaged"):
        Store("store")


def test_a_gallery_matches_as_it_did_and_takes_more_people(release, tmp_path):
    old = Gallery.load("gallery.npz")
    np.testing.assert_allclose(Recognizer(WEIGHTS).embed("raw").embeddings, old.embeddings, atol=1e-4)
    ran = call(
        "infer", "identify", "raw/076/nm-05", "--gallery", "gallery.npz", "--json", "a.json", "--checkpoint", WEIGHTS
    )
    assert "Embed it again" in ran.err
    if release == "0.2.1":
        for now, then in zip(read_json(tmp_path / "a.json"), read_json(tmp_path / "answers.json"), strict=True):
            assert now["matches"] == [m | {"distance": pytest.approx(m["distance"], abs=1e-4)} for m in then["matches"]]
    call(
        "infer", "enroll", "raw/001/nm-01/090", "--subject", "ann", "--gallery", "gallery.npz", "--checkpoint", WEIGHTS
    )
    new = Gallery.load("gallery.npz")
    assert new.names == [*old.names, "ann/090"] and (new.embeddings[:-1] == old.embeddings).all()


@pytest.mark.parametrize("release", ["0.2.1"], indirect=True)
@pytest.mark.parametrize("name", ["pretrained", "fast"])
def test_a_gallery_of_the_weights_that_were_called_pretrained(release, name, tmp_path):
    call("infer", "identify", "raw/075", "--gallery", "pretrained.npz", "--json", "a.json", "--checkpoint", name)
    distances = [answer["matches"][0]["distance"] for answer in read_json(tmp_path / "a.json")]
    assert distances == pytest.approx([0] * 4, abs=1e-3)
