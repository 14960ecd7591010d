import hashlib
from collections import OrderedDict

import numpy as np
import pytest
import torch
from helpers import Bomb, call, make_net, newest, noise, pretreating, refusal, write_tree
from torch.utils.flop_counter import FlopCounterMode

import config
import model
import pipeline
from data_loader import walkers
from infer import Recognizer


def foreign(state, style):
    """The same weights under another tool's names and in its order of strips."""
    convs = [state[name] for name in state if name.endswith("weight")]
    strips = [(g, s, j) for g in (0, 1) for s in (1, 2, 4, 8, 16) for j in range(s)]
    hpm = torch.empty_like(state["hpm"])
    if style == "opengait":
        names = [f"set_block{i}.forward_block.{j}.conv.weight" for i in (1, 2, 3) for j in (0, 2)]
        names += [f"gl_block{i}.{j}.conv.weight" for i in (2, 3) for j in (0, 2)]
        hpm[[31 * g + 32 - 2 * s + j for g, s, j in strips]] = state["hpm"]
        return {"model": dict(zip(names, convs, strict=True)) | {"Head.fc_bin": hpm}, "iteration": 40000}
    names = [f"set_layer{i}.forward_block.conv.weight" for i in range(1, 7)] + [
        f"gl_layer{i}.conv.weight" for i in range(1, 5)
    ]
    hpm[[2 * (s - 1) + g * s + j for g, s, j in strips]] = state["hpm"]
    head = (
        {"fc_bin.0": hpm}
        if style == "original"
        else {"x_hpm.fc_bin.0": state["hpm"][:31], "gl_hpm.fc_bin.0": state["hpm"][31:]}
    )
    return {f"module.{name}": value for name, value in (dict(zip(names, convs, strict=True)) | head).items()}


@pytest.mark.parametrize("style", ["original", "original-oumvlp", "opengait"])
def test_other_tools_weights(style, tmp_path, tiny):
    net, frames, theirs = make_net(), noise(3, 1), net_state(style)
    torch.save(theirs, tmp_path / "w.ptm", _use_new_zipfile_serialization=style == "opengait")
    opened = Recognizer(tmp_path / "w.ptm").net
    assert torch.equal(opened.embed(opened(frames, [3])), net.embed(net(frames, [3])))
    ran = call("test", "--checkpoint", tmp_path / "w.ptm", *tiny)
    assert f"{'strip' if style == 'opengait' else 'concat'} distance" in ran.out and "does not say" in ran.err


def net_state(style):
    theirs = foreign(make_net().state_dict(), style)
    if style != "opengait":  # as Module.state_dict makes it
        theirs = OrderedDict(theirs)
        theirs._metadata = OrderedDict({"": {"version": 1}})
    return theirs


def test_the_old_format_runs_no_code_and_is_named_when_cut(tmp_path, tiny):
    for name, content in (("code", {"fc_bin.0": Bomb(tmp_path / "ran")}), ("cut", net_state("original"))):
        torch.save(content, tmp_path / name, _use_new_zipfile_serialization=False)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[: -5 if name == "cut" else None])
        assert "is damaged, or holds more" in refusal("test", "--checkpoint", tmp_path / name, *tiny)
    assert not (tmp_path / "ran").exists()


def test_data_resolution_gives_the_size_of_other_tools_weights(tmp_path, tiny):
    torch.save(net_state("opengait"), tmp_path / "w.pt")
    call(*pretreating(write_tree(tmp_path / "raw", [75, 76]), tmp_path / "big", "--set", "data.resolution=128"))
    command = ("test", "--checkpoint", tmp_path / "w.pt", *tiny, f"data.dataset_path={tmp_path / 'big'}")
    assert "data.resolution does" in refusal(*command) and "===Rank-1" in call(*command, "data.resolution=128").out
    big = Recognizer(tmp_path / "w.pt", settings={"data.resolution": 128})
    np.testing.assert_allclose(
        big.embed(tmp_path / "raw").embeddings, big.embed(tmp_path / "big").embeddings, atol=1e-6
    )


def test_a_name_or_a_weight_that_does_not_fit_is_an_error(checkpoints, tiny, tmp_path):
    assert "There is no network gaitpart. NETWORKS has gaitset" in refusal("train", *tiny, "model.network=gaitpart")
    ours, theirs = torch.load(checkpoints["gaitset"]), net_state("original") | {"extra": torch.zeros(1)}
    more, fewer = ours["weights"] | {"extra": torch.zeros(1)}, dict(list(ours["weights"].items())[1:])
    for content, name in ((ours | {"weights": more}, "extra"), (ours | {"weights": fewer}, "hpm"), (theirs, "extra")):
        torch.save(content, tmp_path / "w.pt")
        message = refusal("test", "--checkpoint", tmp_path / "w.pt", *tiny)
        assert "do not fit" in message and name in message


def test_a_released_siamese_checkpoint_keeps_its_fingerprint(checkpoints, tmp_path):
    state = torch.load(checkpoints["siamese"])
    state["weights"] |= {f"bands.{i}": torch.eye(n) for i, n in enumerate((16, 64))}
    torch.save(state | {"version": 2}, tmp_path / "old.pt")
    total = hashlib.sha1(
        b'["siamese", "max", false, 5]' + b"".join(w.numpy().tobytes() for w in state["weights"].values())
    )
    assert Recognizer(tmp_path / "old.pt").weights == total.hexdigest()


def test_a_checkpoint_knows_its_data_set_and_split(tiny, tmp_path, store):
    call("train", *tiny, "data.dataset=synthetic", "data.pid_num=3")
    command = ("test", "--checkpoint", tmp_path / "checkpoint/GaitSet/0000002.pt", "--json", tmp_path / "r.json")
    ran = call(*command)
    assert "synthetic, split first 3 subjects for training, 5 test" in ran.out and "data.pid_num=3" in ran.err
    assert "synthetic, split first 5 subjects" in call(*command, "--set", "data.pid_num=5").out
    assert "CASIA-B, split LT" in call(*command, "--set", "data.dataset=CASIA-B", f"data.dataset_path={store}").out
    assert "ONE TEST SUBJECT" in call(*command, "--set", "data.pid_num=7").out


def test_fine_tuning_the_shipped_weights(tiny, tmp_path):
    call("train", "--preset", "finetune", *tiny, "model.channels=32,64,128", "model.hidden_dim=256")
    before, after = pipeline.load("pretrained")["weights"]["hpm"], newest(tmp_path, "finetune")["weights"]["hpm"]
    assert 0 < (after - before).abs().max() < 1e-3


def test_the_fast_network_costs_less_than_the_papers():
    def cost(preset, frames):
        net = model.network.build(config.load(preset)["model"]).eval().to("meta")
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            net.embed(net(torch.zeros(frames, 1, 64, 44, device="meta"), [frames]))
        return counter.get_total_flops()

    assert all(cost("fast", frames) < 0.53 * cost(None, frames) for frames in (1, 100))


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty", "other", "newer", "code"])
def test_bad_checkpoints_are_named(damage, checkpoints, tiny, tmp_path):
    path, data = tmp_path / "bad.pt", checkpoints["gaitset"].read_bytes()
    good = torch.load(checkpoints["gaitset"])
    at = data.index(good["weights"]["hpm"].numpy().tobytes()[:16])
    flipped = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
    if damage in ("cut", "flipped", "empty"):
        path.write_bytes({"cut": data[:-100], "flipped": flipped, "empty": b""}[damage])
    else:
        torch.save({"other": [1], "newer": good | {"version": 4}, "code": Bomb(tmp_path / "ran")}[damage], path)
    assert str(path) in refusal("test", "--checkpoint", path, *tiny)
    assert not (tmp_path / "ran").exists()


def test_the_shipped_weights_are_the_fast_presets():
    found, wanted = pipeline.load("pretrained"), config.load("fast")["model"]
    assert found["iteration"] == wanted["total_iter"]
    assert {k for k, v in found["settings"].items() if v != wanted[k]} == {"num_workers", "processes"}
    assert [int(subject) for _, subject, _ in found["seen"]] == list(range(1, 75))
    assert sum(len(digests.split()) for _, _, digests in found["seen"]) > 8000


@pytest.mark.parametrize("name", ["pretrained", "fast"])
def test_the_shipped_weights_embedding_of_a_rendered_walker(name):
    gallery = Recognizer(name).embed(np.array(walkers.render(1, "nm-01", 54, 24)))
    assert gallery.weights.startswith("d5c822129ee6")
    assert gallery.embeddings[0, ::400].tolist() == pytest.approx([0.148, 0.045, 0.034, 0.043, 0.035, -0.103], abs=2e-3)
