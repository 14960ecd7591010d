import json

import pytest
import torch
from helpers import Bomb, call, make_net, newest, refusal
from torch.utils.flop_counter import FlopCounterMode

import config
import model
from model import checkpoint


def foreign(net, style):
    """The same weights under another tool's names and in its order of strips."""
    state = net.state_dict()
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
    net, frames = make_net(), torch.randint(256, (3, 1, 64, 44), dtype=torch.uint8)
    torch.save(foreign(net, style), tmp_path / "w.ptm", _use_new_zipfile_serialization=style == "opengait")
    opened = checkpoint.open_network(checkpoint.load(tmp_path / "w.ptm"), config.conf["model"])
    torch.testing.assert_close(opened(frames, [3]), net(frames, [3]))
    distance = "strip" if style == "opengait" else "concat"
    assert f"{distance} distance" in call("test", "--checkpoint", tmp_path / "w.ptm", *tiny).out


def test_ours_is_versioned_and_holds_only_plain_values(checkpoints):
    found = torch.load(checkpoints["gaitset"], weights_only=True)
    assert (found["format"], found["version"], found["config"]["model"]["hidden_dim"]) == ("gaitset-checkpoint", 2, 8)


def test_the_shipped_weights_are_the_fast_presets(tiny, tmp_path):
    found, preset = checkpoint.load(checkpoint.PRETRAINED), config.load("fast")["model"]
    assert checkpoint.PRETRAINED.stat().st_size < 6e6 and found["iteration"] == preset["total_iter"]
    assert [k for k, v in found["config"]["model"].items() if v != preset[k]] == ["num_workers", "processes"]
    assert [int(subject) for _, subject, _ in found["seen"]] == list(range(1, 75))
    call("test", "--checkpoint", "pretrained", "--json", tmp_path / "r.json", *tiny)
    assert json.loads((tmp_path / "r.json").read_text())["rank1"]["NM"]["mean"] > 50  # chance is 33


def test_fine_tuning_the_shipped_weights(tiny, tmp_path):
    call("train", *tiny, "model.start_from=pretrained", "model.channels=32,64,128", "model.hidden_dim=128")
    before, after = checkpoint.load(checkpoint.PRETRAINED)["weights"]["hpm"], newest(tmp_path)["weights"]["hpm"]
    assert 0 < (after - before).abs().max() < 1e-3


def test_the_fast_network_costs_less_than_the_papers():
    def cost(preset, frames):
        net = model.network.build(config.load(preset)["model"]).eval().to("meta")
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            net(torch.zeros(frames, 1, 64, 44, device="meta"), [frames])
        return counter.get_total_flops()

    assert all(cost("fast", frames) < 0.53 * cost(None, frames) for frames in (1, 100))


def test_version_1_opens_and_carries_on(tiny, tmp_path):
    call("train", *tiny)
    path = tmp_path / "checkpoint/GaitSet/0000002.pt"
    found, expected = torch.load(path), call("test", *tiny).out
    for keys in (found["settings"], found["config"]["model"]):
        for key in ("stride", "pyramid", "neck", "frame_steps", "augment"):
            keys.pop(key, None)
    torch.save(found | {"version": 1}, path)
    assert call("test", "--checkpoint", path, *tiny, "model.stride=2", "model.neck=True").out == expected
    assert "model.augment was False" in refusal("train", *tiny, "model.total_iter=3", "model.augment=True")
    assert "from iteration 2 to 3" in call("train", *tiny, "model.total_iter=3").err


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty", "other", "newer", "code"])
def test_bad_checkpoints_are_named(damage, checkpoints, tiny, tmp_path):
    path, data = tmp_path / "bad.pt", checkpoints["gaitset"].read_bytes()
    good = torch.load(checkpoints["gaitset"])
    at = data.index(good["weights"]["hpm"].numpy().tobytes()[:16])
    flipped = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
    if damage in ("cut", "flipped", "empty"):
        path.write_bytes({"cut": data[:-100], "flipped": flipped, "empty": b""}[damage])
    else:
        torch.save({"other": [1], "newer": good | {"version": 3}, "code": Bomb(tmp_path / "ran")}[damage], path)
    assert str(path) in refusal("test", "--checkpoint", path, *tiny)
    assert not (tmp_path / "ran").exists()
