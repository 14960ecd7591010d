import json

import numpy as np
import pytest
import torch
from helpers import Label, call, make_net, newest, read_json, refusal, settings_of, trial_of

import config
import experiments
import model
from data_loader import Store, protocols, studies
from model.fast import kernels


@pytest.mark.parametrize("preset", [name for name in config.PRESETS if name != "finetune"])
def test_every_preset(preset, tiny, tmp_path):
    run = ["--preset", preset, *tiny, "data.dataset=CASIA-B", "data.pid_num=74", "data.test_frames=1"]
    call("train", *run)
    state, wanted = newest(tmp_path, preset), config.load(preset)["model"]
    assert state["iteration"] == 2 and all(state["settings"][k] == wanted[k] for k in ("network", "optimizer", "lr"))
    assert "===Rank-1" in call("test", *run).out


ROWS = {"casia": 9, "oumvlp": 5, "pooling": 9, "hpm": 6, "losses": 9, "reduction": 7, "views": 2, "conditions": 9}
ROWS |= {"iterations": 2, "dimension": 18, "frames": 2, "map-pooling": 2, "curve": 2, "lengths": 2, "gei": 2}


@pytest.mark.parametrize("name", experiments.EXPERIMENTS)
def test_every_experiment_and_its_second_run(name, tiny, tmp_path, checkpoints, monkeypatch):
    needs_weights = name in ("reduction", "views", "conditions", "frames", "lengths")
    command = ["experiments", name, "--frames", 1, 3, "--repeats", 2, "--json", tmp_path / "out.json"]
    command += ["--checkpoint", checkpoints["siamese" if name == "lengths" else "gaitset"]] * needs_weights
    command += [
        *tiny,
        "data.dataset=CASIA-B",
        "data.pid_num=74",
        "data.test_frames=1",
        "model.reduce_iter=2",
        "model.save_iter=1",
    ]
    command += ["model.valid_iter=1"] * (name == "curve")
    first = call(*command).out
    table = json.loads((tmp_path / "out.json").read_text())[name]
    assert len(table) == ROWS[name] and all(0 <= value < 1000 for row in table.values() for value in row.values())
    assert (tmp_path / "out.png").exists() == bool(experiments.EXPERIMENTS[name].x_label)
    if name != "gei":
        monkeypatch.setattr(model.evaluation, "match", None)  # nothing is scored twice
    assert call(*command).out == first


def test_sweeps_keep_the_papers_stages_in_proportion(tiny, tmp_path):
    call(
        "experiments",
        "losses",
        "--preset",
        "short",
        "--rows",
        "CE + triplet, BN",
        *tiny,
        "model.total_iter=5",
        "model.log_iter=1",
    )
    (log,) = tmp_path.glob("checkpoint/*/log.jsonl")
    assert [json.loads(line)["stage"] for line in log.read_text().splitlines()] == ["ce"] * 3 + ["triplet"] * 2
    assert "has no row" in refusal("experiments", "hpm", "--rows", "6", *tiny)


def test_all_frames_is_the_ordinary_test(tiny, tmp_path, checkpoints):
    common = ["--checkpoint", checkpoints["gaitset"], "--json", tmp_path / "out.json", *tiny]
    call("test", *common)
    expected = model.evaluation.summaries.means(json.loads((tmp_path / "out.json").read_text()))
    (tmp_path / "out.json").unlink()
    call("experiments", "frames", "--frames", 99, "--repeats", 1, *common)
    assert json.loads((tmp_path / "out.json").read_text())["frames"]["99"] == pytest.approx(expected)


def test_shared_frames_are_computed_once_and_give_each_sets_own_embedding(store, monkeypatch):
    store, net, counted = Store(store), make_net().eval(), []
    protocol = protocols.Protocol(store, config.load()["data"])
    tests = [studies.two_views(protocol, 4, 0), studies.two_conditions(protocol, 1), studies.limited(protocol, 2, 0)]
    batches = [[item.frames(store, net) for item in batch] for batch in studies.batches(sum(tests, []))]
    maps = kernels.Chain.maps
    monkeypatch.setattr(kernels.Chain, "maps", lambda chain, x: counted.append(len(x)) or maps(chain, x))
    shared = model.evaluation.Embedder(net, settings_of()).embed(batches, sum(map(len, batches)))
    assert sum(counted) < 0.5 * sum(len(frames) for batch in batches for frames in batch)
    alone = [net.embed(net(torch.tensor(frames), [len(frames)])) for batch in batches for frames in batch]
    torch.testing.assert_close(shared, torch.cat(alone))
    assert [len(some) for some in studies.rounds(dict(enumerate(tests)), 1)] == [1, 1, 1]


def test_a_studys_sets_have_the_frames_that_its_table_says(store):
    store, net = Store(store), make_net()
    protocol = protocols.Protocol(store, config.load()["data"])
    one, three, other = (studies.limited(protocol, n, repeat) for n, repeat in ((1, 0), (3, 0), (3, 1)))
    assert all((a.frames(store, net) == b.frames(store, net)[:1]).all() for a, b in zip(one, three, strict=True))
    assert any((a.frames(store, net) != b.frames(store, net)).any() for a, b in zip(other, three, strict=True))
    first = studies.limited(protocol, 2, None)[0]
    assert (first.frames(store, net)[:, 0] == store.read(first.sequences[0])[:2]).all()
    assert {len(x.frames(store, net)) for x in studies.two_views(protocol, 2, 0) if x.role == "probe"} == {2}


def test_gait_energy_images_by_hand(tiny, store, tmp_path):
    call("experiments", "gei", "--json", tmp_path / "out.json", *tiny)
    store, hits = Store(store), []
    energy = {s.name: store.read(s).mean(0) for s in store.sequences if int(s.subject) > 74}
    for (subject, condition, view), probe in energy.items():
        for other in {"000", "018", "090"} - {view} if condition == "nm-05" else ():
            gallery = [name for name in energy if name[1:] in (("nm-01", other), ("nm-02", other))]
            hits.append(min(gallery, key=lambda name: np.linalg.norm(energy[name] - probe))[0] == subject)
    assert read_json(tmp_path / "out.json")["gei"]["rank-1"]["NM"] == pytest.approx(100 * np.mean(hits))


def test_table_8_leaves_out_the_probes_own_views():
    views = ["000", "018", "162", "180"]
    probes = [*views, "000+018", "000+162", "000+180"]
    labels = [Label("gallery", s, v) for v in views for s in "ab"]
    labels += [Label("probe", "a", v) for v in probes]

    def distances(a, b):  # right only in the probe's own views, but 000+162 is always right
        def right(probe, entry):
            return entry.view in probe.view or probe.view == "000+162"

        return torch.tensor([[float(right(labels[i], labels[j]) != (labels[j].subject == "a")) for j in b] for i in a])

    results = model.evaluation.match(torch.arange(len(labels)), trial_of(labels), distances, verify=False)
    assert model.evaluation.summaries.by_view_difference(model.evaluation.report.as_json(results)) == {
        "18/162": 50,
        "single": 0,
    }


def test_table_3_has_all_other_views_and_four_of_them():
    views = ["000", "015", "030", "060", "090"]
    cells = {"NM": {"matrix": [[99, 0, 10, 20, 60]]}}
    report = {"probe_views": ["000"], "gallery_views": views, "rank1": cells, "rank1_enrolled": cells}
    assert model.evaluation.summaries.by_gallery(report)["mean"] == {"all views": 22.5, "four views": 30}
