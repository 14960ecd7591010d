"""Pooled galleries, and the outdoor data sets' protocols on rendered walkers."""

import csv
import json

import numpy as np
import pytest
import torch
from helpers import call, pretreating, read_json, refusal, write_frames
from sklearn.metrics import average_precision_score

from data_loader import walkers
from model.evaluation import pooled


@pytest.mark.parametrize("seed", range(6))
def test_ranks_ap_and_inp_by_their_definitions(seed, monkeypatch):
    monkeypatch.setattr(pooled, "BLOCK", 3 * 7)
    monkeypatch.setattr(pooled, "ENTRIES", 4)
    rng = np.random.default_rng(seed)
    subjects, groups, x = rng.integers(12, size=60), rng.integers(9, size=60), torch.tensor(rng.normal(size=(60, 3)))
    probes, gallery = np.arange(25), np.arange(20, 60)
    found = pooled.rank(x, list(map(str, subjects)), list(map(str, groups)), probes, gallery, torch.cdist)
    expected = []
    for probe in probes:
        order = sorted((i for i in gallery if groups[i] != groups[probe]), key=lambda i: (x[i] - x[probe]).norm())
        assert found.nearest[probe].tolist() == order[:20]
        if len(places := 1 + np.flatnonzero(right := subjects[order] == subjects[probe])):
            precision = average_precision_score(right, -np.arange(len(order)))
            expected.append([*(places[0] <= k for k in (1, 5, 10, 20)), precision, len(places) / places[-1]])
    assert list(found.figures().values()) == pytest.approx(100 * np.mean(expected, 0))


def test_a_tie_counts_against_the_probe():
    found = pooled.rank(torch.zeros(5, 2), list("aabab"), list("vwxyz"), np.arange(1), np.arange(1, 5), torch.cdist)
    assert (found.rank[0], found.penalty[0]) == (3, 0.5)


@pytest.fixture
def score(tiny, checkpoints, tmp_path):
    """Sequences named path:walk are the same frames where their walks are the same."""

    def run(dataset, sequences, *more, probes=(), options=()):
        for entry in sequences:
            path, walk = entry.split(":")
            write_frames(tmp_path / "raw" / path, walkers.render(100 + int(walk), "nm-01", 90, 2))
        tested = sorted({entry.split("/")[0] for entry in sequences})
        (tmp_path / "split.json").write_text(json.dumps({"TRAIN_SET": [], "TEST_SET": tested, "PROBE_SET": probes}))
        call(*pretreating(tmp_path / "raw", tmp_path / "store"))
        command = ["test", "--checkpoint", checkpoints["gaitset"], "--json", tmp_path / "r.json", *options, *tiny]
        command += [f"data.dataset={dataset}", f"data.dataset_path={tmp_path / 'store'}", *more]
        assert dataset == "own" or "data.partition" in refusal(*command)
        out = call(*command, f"data.partition={tmp_path / 'split.json'}").out
        return read_json(tmp_path / "r.json"), out

    return run


def test_gait3d_takes_its_probes_from_the_split(score):
    sequences = ["0002/camid3_videoid2/seq0:1", "0002/camid9_videoid1/seq0:1", "0007/camid3_videoid2/seq1:2"]
    sequences += ["0007/camid3_videoid2/seq0:1", "0009/camid1_videoid1/seq0:3"]
    found, out = score("Gait3D", sequences, probes=["0007-camid3_videoid2-seq0", "0009-camid1_videoid1-seq0"])
    assert found["counts"] == {"gallery": 3, "probe": 2} and "rank1" not in found
    assert found["pooled"]["probe"] == pytest.approx(
        {"rank1": 0, "rank5": 100, "rank10": 100, "rank20": 100, "mAP": 100 / 3, "mINP": 100 / 3}
    )
    assert out.splitlines()[-1].split() == ["probe", "0.00", "100.00", "100.00", "100.00", "33.33", "33.33"]


def test_grew_and_its_submission(score, tmp_path):
    sequences = [f"{s:05d}/0{k}/clip{s}{k}:{s}" for s in range(1, 12) for k in (1, 2)] + ["probe/03/aB3:7"]
    found, _ = score("GREW", sequences, options=["--submission", tmp_path / "s.csv"])
    assert found["counts"] == {"gallery": 11, "probe": 11} and found["pooled"]["probe"]["mAP"] == 100
    header, row = (tmp_path / "s.csv").read_text().splitlines()
    assert header == "videoId," + ",".join(f"rank{k}" for k in range(1, 21))
    assert row.startswith("aB3,7,7,") and len(next(csv.reader([row]))) == 21


def test_ccpg_has_a_gallery_for_each_set_and_leaves_out_the_own_camera(score):
    sequences = ["100/U0_D0_BG/01_0:1", "100/U0_D0/01_1:1", "100/U0_D0/02_0:2", "101/U0_D0/01_0:1", "101/U0_D0/02_0:3"]
    found, _ = score("CCPG", [*sequences, "100/U3_D3/01_0:4", "100/U0_D3/02_0:4"])
    assert list(found["pooled"]) == ["CL", "UP", "BG"] and found["gallery_views"] == ["01", "02"]
    assert (found["pooled"]["BG"]["rank1"], found["pooled"]["UP"]["rank1"]) == (0, 100)
    assert found["rank1"]["UP"]["matrix"] == [[None, 100], [None, None]]


def test_sustech1ks_sets_overlap(score):
    walks = ("00-nm", "01-nm", "01-bg-nt", "02-cl-bg")
    found, _ = score(
        "SUSTech1K", [f"{s:04d}/{walk}/{view}:{s}" for s in (11, 13) for walk in walks for view in ("000", "090")]
    )
    assert found["counts"] == {"gallery": 4, "Normal": 4, "Bag": 8, "Clothing": 4, "Night": 4, "Overall": 12}
    assert found["rank1"]["Overall"]["mean"] == 100 and "pooled" not in found


@pytest.mark.parametrize(("view", "keys"), [("clip{s}{walk}", {"pooled"}), ("door", {"pooled", "rank1"})])
def test_own_data_without_views_is_pooled(score, view, keys):
    sequences = [f"p{s}/{walk}/{view.format(s=s, walk=walk)}:{s}" for s in range(3) for walk in ("mon", "tue", "wed")]
    found, out = score("own", sequences, "data.gallery=mon", "data.probes=tue,LATE:wed:tue")
    assert {"pooled", "rank1"} & set(found) == keys and "probe\\gallery" not in out
    assert [figures["rank1"] for figures in found["pooled"].values()] == [100, 100]
