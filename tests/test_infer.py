import json
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, Bomb, call, make_net, refusal

import model
from data_loader import sampling
from infer import Recognizer


@pytest.fixture
def people(raw, tmp_path):
    for subject in ("075", "076", "077"):
        shutil.copytree(raw / subject / "nm-01", tmp_path / "people" / subject)
    return tmp_path / "people"


@pytest.mark.parametrize("network", ["gaitset", "siamese"])
def test_embed_and_identify(network, checkpoints, people, store, tmp_path):
    weights, saved, answers = ["--checkpoint", checkpoints[network]], tmp_path / "g.npz", []
    call("infer", "embed", people, "--output", saved, *weights)
    found = np.load(saved)
    assert found["names"].tolist() == [f"{s}/{v}" for s in ("075", "076", "077") for v in ("000", "018", "090")]
    pretreated = Recognizer(checkpoints[network]).embed(store)
    np.testing.assert_allclose(
        found["embeddings"][5], pretreated.embeddings[pretreated.names.index("076/nm-01/090")], atol=1e-6
    )
    for gallery in (shutil.make_archive(people, "zip", tmp_path, "people"), people, saved):
        call(
            "infer",
            "identify",
            people / "076/090",
            "--gallery",
            gallery,
            "--top",
            2,
            "--json",
            tmp_path / "a.json",
            *weights,
        )
        answers += json.loads((tmp_path / "a.json").read_text())
    first, second = answers[0]["matches"]
    assert (
        answers[1] == answers[2]
        and answers[0]["matches"][0]["subject"] == answers[1]["matches"][0]["subject"]
        and answers[0]["probe"] == "090"
        and first["distance"] <= second["distance"]
    )
    assert network == "siamese" or first == {"subject": "076", "distance": pytest.approx(0, abs=1e-5)}
    ran = call(
        "infer", "identify", people / "076/090", "--gallery", saved, f"--threshold={first['distance'] - 1}", *weights
    )
    assert ran.out == "090: no match\n"


def test_merged_clips_are_one_set(checkpoints, people, tmp_path):
    recognizer = Recognizer(checkpoints["gaitset"])
    (tmp_path / "all").mkdir()
    for i, path in enumerate((people / "076").rglob("*.png")):
        shutil.copy(path, tmp_path / f"all/{i}.png")
    merged = recognizer.embed(people, merge=True)
    assert merged.names == ["075", "076", "077"]
    np.testing.assert_allclose(merged.embeddings[1], recognizer.embed(tmp_path / "all").embeddings[0], atol=1e-6)
    (answer,) = recognizer.identify(people / "076", merged, top=1, merge=True)
    assert answer["matches"] == [{"subject": "076", "distance": pytest.approx(0, abs=1e-5)}]


def test_bad_galleries_are_refused(checkpoints, people, tmp_path):
    command = ("infer", "identify", people, "--gallery", tmp_path / "g.npz", "--checkpoint", checkpoints["gaitset"])
    Recognizer(checkpoints["siamese"]).embed(people / "075").save(tmp_path / "g.npz")
    assert "other weights" in refusal(*command)
    np.savez(tmp_path / "g.npz", version=1, names=np.array([Bomb(tmp_path / "ran")]), embeddings=[[0]])
    assert "g.npz is damaged" in refusal(*command) and not (tmp_path / "ran").exists()


def assert_runs_like(graph, net):
    session = pytest.importorskip("onnxruntime").InferenceSession(graph)
    for count in (1, 4, 37):
        frames = torch.randint(256, (count, 64, 44), dtype=torch.uint8)
        expected = net.embed(net(frames[sampling.members(count, [], net)], [count]))
        np.testing.assert_allclose(session.run(None, {"frames": frames.numpy()})[0], expected, atol=1e-5)


def test_export(checkpoints, tmp_path):
    call("infer", "export", "--output", tmp_path / "g.onnx", "--checkpoint", checkpoints["gaitset"])
    assert_runs_like(tmp_path / "g.onnx", Recognizer(checkpoints["gaitset"]).net)
    assert str(ROOT).encode() not in (tmp_path / "g.onnx").read_bytes()
    assert "distance is learnt" in refusal(
        "infer", "export", "--output", tmp_path / "s.onnx", "--checkpoint", checkpoints["siamese"]
    )


@pytest.mark.parametrize(
    "variant",
    [
        {"set_pooling": "pixel"},
        {"set_pooling": "frame"},
        {"gei": True, "stride": 2, "neck": True},
        {"network": "motion"},
    ],
    ids=str,
)
def test_export_of_variants(variant):
    net = make_net(mgp=False, hpm_scales=2, batch_norm=True, dropout=0.1, **variant)
    net.add_reduction(3)
    net.eval().requires_grad_(False)
    assert_runs_like(model.export.to_onnx(net, (64, 44)), net)
