import csv
import json
from itertools import product

import numpy as np
import pytest
import torch
from helpers import Label, call, make_net, read_json, settings_of, trial_of
from sklearn.metrics import roc_curve

from benchmarks import plain
from model.evaluation import Embedder, batched, match, metrics, plots, report


def scores_of(embeddings, labels):
    trial = trial_of(labels)
    return {"title": "", "counts": trial.counts()} | report.as_json(match(embeddings, trial, torch.cdist))


@pytest.mark.parametrize("seed", range(4))
def test_ranks_equal_the_plain_evaluator(seed):
    rng = np.random.default_rng(seed)
    every = product(["gallery", "gallery", "NM", "CL"], "abcdefg", ["5", "40", "100"])
    labels = [Label(*label) for label in every if rng.random() < 0.8]
    x = torch.tensor(rng.normal(size=(len(labels), 3)) + [[ord(label.subject) % 7] for label in labels])
    found = scores_of(x, labels)
    assert found["probe_views"] == found["gallery_views"] == ["5", "40", "100"]
    for condition, rank in product(("NM", "CL"), (1, 2, 5)):
        expected = np.zeros((3, 3))
        for (i, probe_view), (j, gallery_view) in product(enumerate(found["probe_views"]), repeat=2):
            probes, gallery = (
                [n for n, s in enumerate(labels) if s[::2] == key]
                for key in ((condition, probe_view), ("gallery", gallery_view))
            )
            subjects = [[labels[n].subject for n in side] for side in (probes, gallery)]
            expected[i, j] = plain.rank_accuracy(torch.cdist(x[probes], x[gallery]).numpy(), *subjects, rank)
        cells = found[f"rank{rank}"][condition]
        np.testing.assert_allclose(cells["matrix"], expected)
        np.testing.assert_allclose(cells["per_view"], (expected.sum(1) - expected.diagonal()) / 2)
        assert cells["mean"] == pytest.approx(np.mean(cells["per_view"]))
        assert cells["mean_with_identical_views"] == pytest.approx(expected.mean())
        assert found["cmc"][condition][rank - 1] == pytest.approx(cells["mean"])
        assert (
            found["cmc"][condition][-1] == pytest.approx(found["cmc"][condition][14]) and len(found["cmc"]["NM"]) == 20
        )


@pytest.mark.parametrize("levels", [1, 2, 5, 20, 10**6])
def test_eer_equals_scikit_learns_roc_with_ties(levels):
    rng = np.random.default_rng(levels)
    for _ in range(30):
        genuine, impostor = (np.sort(np.floor(rng.beta(a, 2, rng.integers(1, 60)) * levels)) for a in (1, 3))
        accepts, hits, _ = roc_curve(
            [1] * len(genuine) + [0] * len(impostor), -np.r_[genuine, impostor], drop_intermediate=False
        )
        assert metrics.equal_error(genuine, impostor)[0] == pytest.approx(np.interp(0, accepts + hits - 1, accepts))
        assert (impostor <= metrics.threshold_at(impostor, 0.1)).mean() <= 0.1


def test_collapsed_embeddings_score_nothing():
    labels = [Label(*label) for label in product(["gallery", "NM"], "abc", "12")]
    found = scores_of(torch.zeros(len(labels), 2), labels)
    assert (found["rank1"]["NM"]["mean"], found["eer"]["NM"]["mean"]) == (0, 50)


def test_fourteen_views_and_probes_with_no_gallery_entry():
    labels = [
        Label(role, s, str(v))
        for role, s, v in product(["gallery", "NM"], "1234", range(14))
        if (role, s) != ("gallery", "4")
    ]
    found = scores_of(torch.tensor([[float(label.subject)] for label in labels]), labels)
    assert (found["rank1"]["NM"]["mean"], found["rank1_enrolled"]["NM"]["mean"]) == (75, 100)
    assert "probes with no gallery entry)===\nNM: 100.000" in report.text(found, True)


def test_one_view_a_small_gallery_and_an_empty_cell():
    labels = [Label(role, s, "side") for role, s in product(["gallery", "NM"], "1234")]
    found = scores_of(torch.tensor([[float(label.subject)] for label in labels]), labels)
    assert found["rank5"]["NM"] == {
        "mean": None,
        "mean_with_identical_views": 100,
        "per_view": [None],
        "matrix": [[100]],
    }
    assert "Same view" in report.text(found, True) and "no gallery entry" not in report.text(found, True)
    assert plots.cmc(found).axes[0].lines[0].get_ydata().tolist() == [100] * 20
    labels.append(Label("BG", "1", "front"))
    assert scores_of(torch.rand(9, 2), labels)["rank1"]["NM"]["matrix"][0] == [None]


def test_several_devices_give_the_same_embeddings():
    sets = [np.random.default_rng(i).integers(256, size=(i + 1, 1, 64, 44), dtype=np.uint8) for i in range(11)]
    one, three = (
        Embedder(make_net(), settings_of(), [torch.device("cpu")] * n).embed(batched(sets, 2), 11) for n in (1, 3)
    )
    assert torch.equal(one, three)


@pytest.mark.parametrize("network", ["gaitset", "siamese"])
def test_any_batch_size_prints_the_same_tables(tiny, checkpoints, tmp_path, network):
    outputs = [
        call(
            "test",
            "--checkpoint",
            checkpoints[network],
            "--full",
            "--batch_size",
            n,
            "--json",
            tmp_path / "r.json",
            *tiny,
        ).out
        for n in (1, 7)
    ]
    assert outputs[0].split("Threshold")[0] == outputs[1].split("Threshold")[0]
    for title in (
        "(Include identical-view cases)===",
        "(Exclude identical-view cases)===",
        "of each angle",
        "split LT",
        "CL EER",
    ):
        assert title in outputs[0]
    found = json.loads((tmp_path / "r.json").read_text())
    assert found["counts"] == {"gallery": 18, "NM": 9, "BG": 18, "CL": 18}
    row = [f"{found[m]['CL']['mean']:.2f}" for m in ("rank1", "rank2", "rank5", "eer")]
    assert outputs[1].splitlines()[-1].split() == ["CL", *row]


def test_plots_and_the_distance_option(tiny, checkpoints, tmp_path):
    ran = call(
        "test",
        "--checkpoint",
        checkpoints["gaitset"],
        "--plots",
        tmp_path,
        "--cache",
        "True",
        *tiny,
        "model.distance=strip",
    )
    assert "strip distance" in ran.out
    assert all((tmp_path / name).stat().st_size > 5000 for name in ("rank1.png", "cmc.png", "roc.png"))


def test_the_two_thresholds():
    # Each probe is 0.25 from its own entry, and 0.75, 1.25, 1.75, ... from the others.
    labels = [Label(role, str(s), "0") for role, s in product(["gallery", "NM"], range(200))]
    x = torch.cat([torch.arange(200), torch.arange(200) + 0.25]).double()[:, None]
    thresholds = scores_of(x, labels)["thresholds"]
    impostors = torch.cdist(x[200:], x[:200])[~torch.eye(200, dtype=torch.bool)]
    assert thresholds["eer"] == pytest.approx(0.25) and thresholds["far_1_percent"] == pytest.approx(1.75)
    assert (impostors < 1.7).double().mean() <= 0.01 < (impostors < 1.8).double().mean()


def test_the_short_report_ends_with_the_headline_and_the_second_papers_is_whole(tiny, checkpoints):
    short, siamese = (call("test", "--checkpoint", path, *tiny).out for path in checkpoints.values())
    assert "CL Rank-1 (%)" in short and "Rank-2 (%)" not in short and "CL EER (%)" in siamese
    assert [line.split()[0] for line in short.splitlines()[-4:]] == ["Cross-view", "NM", "BG", "CL"]


def test_the_csv_and_the_latex_table_agree_with_the_json(tiny, checkpoints, tmp_path):
    files = ["--json", tmp_path / "r.json", "--csv", tmp_path / "r.csv", "--latex", tmp_path / "r.tex"]
    for _ in range(2):  # each may replace its own kind
        call("test", "--checkpoint", checkpoints["gaitset"], *files, "--plots", tmp_path, "--format", "pdf", *tiny)
    found = read_json(tmp_path / "r.json")["rank1"]["BG"]
    rows = [row for row in csv.DictReader((tmp_path / "r.csv").read_text().splitlines()) if row["set"] == "BG"]
    assert len(rows) == 18 and rows[0]["probe"] == "075/bg-01/000"
    assert all((row["rank"] == "1") == (row["subject"] == row["nearest_subject"]) for row in rows)
    misses = sum(len(row["missed_views"].split()) for row in rows)
    assert 100 - 100 * misses / (18 * 3) == pytest.approx(found["mean_with_identical_views"])
    line = " & ".join(["BG", *(f"{x:.1f}" for x in [*found["per_view"], found["mean"]])])
    assert line in (tmp_path / "r.tex").read_text() and (tmp_path / "cmc.pdf").read_bytes().startswith(b"%PDF")


def test_users_names_stay_text():
    rows = report.spreadsheet([["=1+1", "@x", "-y", "075", 'Zoë, "Z"', -1.5]]).decode("utf-8-sig")
    assert rows == '''"'=1+1","'@x","'-y","075","Zoë, ""Z""",-1.5\r\n'''
    labels = [Label(role, s, v) for role, s, v in product(["gallery", "50%\\input"], "12", ["a_b", "c&d"])]
    table = report.latex(scores_of(torch.rand(8, 2), labels) | {"title": "two\nlines"})
    assert r"rank-1 (\%) & a\_b & c\&d" in table and r"50\%\char92{}input" in table and "two lines" in table


def test_the_cmc_curve_to_rank_20():
    # Probe s has s wrong entries before its own.
    labels = [Label(role, f"{s:02d}", view) for role, view in (("gallery", "a"), ("NM", "b")) for s in range(25)]
    found = scores_of(torch.cat([torch.arange(25.0), torch.zeros(25)])[:, None], labels)
    assert found["cmc"]["NM"] == pytest.approx([4 * k for k in range(1, 21)])
