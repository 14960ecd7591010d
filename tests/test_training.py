import json
from functools import reduce

import pytest
import torch
from helpers import call, make_net, newest, refusal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import config
import data_loader
import model
from model.training import muon, soap, stages

STAGED = [
    "model.ce_iter=3",
    "model.total_iter=6",
    "model.reduce_dim=5",
    "model.reduce_iter=3",
    "model.batch_norm=True",
    "model.dropout=0.2",
]


def log(work, name="GaitSet"):
    return [json.loads(line) for line in (work / "checkpoint" / name / "log.jsonl").read_text().splitlines()]


def names(work):
    return sorted(path.name for path in (work / "checkpoint/GaitSet").glob("*.pt"))


@pytest.mark.parametrize(
    ("precision", "optimizer"), [("fp32", "muon"), ("bf16", "adam"), ("fp16", "adam"), ("fp16", "sgd")]
)
def test_every_stage_resumes_bit_for_bit(tiny, tmp_path, precision, optimizer):
    command = ("train", *tiny, *STAGED, "model.save_iter=1", "model.log_iter=1", f"model.precision={precision}")
    command += (f"model.optimizer={optimizer}",)
    call(*command)
    expected, logged = newest(tmp_path)["weights"], log(tmp_path)
    assert [record["stage"] for record in logged] == ["ce"] * 3 + ["triplet"] * 3 + ["reduce"] * 3
    for iteration in (2, 3, 5, 6, 7):
        for path in names(tmp_path)[iteration:]:
            (tmp_path / "checkpoint/GaitSet" / path).unlink()
        assert f"from iteration {iteration} " in call(*command).err
        torch.testing.assert_close(newest(tmp_path)["weights"], expected, rtol=0, atol=0)
        assert [record["loss"] for record in log(tmp_path)] == [record["loss"] for record in logged]


def test_reduction_leaves_the_network_alone_and_is_used(tiny, tmp_path):
    call("train", *tiny, "model.batch_norm=True")
    before = newest(tmp_path)["weights"]
    call("train", *tiny, "model.batch_norm=True", "model.reduce_dim=5", "model.reduce_iter=2")
    after = newest(tmp_path)["weights"]
    assert after.pop("reduction").shape == (62 * 8, 5)
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert "5 reduced values" in call("test", *tiny).out


def test_start_from_takes_the_files_network_and_its_subjects(tiny, tmp_path, checkpoints):
    more = [
        f"model.start_from={checkpoints['gaitset']}",
        "model.hidden_dim=256",
        "model.total_iter=0",
        "data.pid_num=2",
    ]
    call("train", *tiny, *more)
    torch.testing.assert_close(newest(tmp_path)["weights"], torch.load(checkpoints["gaitset"])["weights"])
    assert "trained on" in refusal("test", *tiny, "data.pid_num=2")
    assert "model.set_pooling is max" in refusal("train", *tiny, *more, "model.set_pooling=mean")


def test_a_run_is_extended_but_never_overwritten(tiny, tmp_path):
    call("train", *tiny)
    assert "nothing to do" in call("train", *tiny).err
    assert "nothing to do" in call("train", *tiny, "model.total_iter=1").err
    assert "model.lr was 0.0001, and is 0.5" in refusal("train", *tiny, "model.lr=0.5", "model.total_iter=9")
    assert "training sequences differ" in refusal("train", *tiny, "data.pid_num=74")
    assert "from iteration 2 to 4" in call("train", *tiny, "model.total_iter=4").err
    assert "from iteration 2 to 5" in call("train", *tiny, "model.total_iter=5", "model.restore_iter=2").err
    assert "from iteration 5 to 6" in call("train", *tiny, "model.total_iter=6", "model.restore_iter=2").err
    assert [path.name for path in tmp_path.glob("checkpoint/*/after-2-*/*")] == ["0000004.pt"]
    assert "It has 2, 5, 6" in refusal("test", "--iter", 3, *tiny)
    assert "0000006.pt" in call("test", *tiny).err


def test_few_checkpoints_are_kept(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(model.training.loop, "SAVE_SECONDS", 0)
    call("train", *tiny, "model.total_iter=9", "model.save_iter=4")
    assert names(tmp_path) == ["0000004.pt", "0000008.pt", "0000009.pt"]


@pytest.mark.parametrize(("value", "cause"), [(float("nan"), "no longer finite"), (1e-4, "collapsed")])
def test_a_ruined_run_stops_and_keeps_its_checkpoint(tiny, tmp_path, monkeypatch, value, cause):
    call("train", *tiny)
    features = model.network.gaitset.GaitSet.forward
    monkeypatch.setattr(model.network.gaitset.GaitSet, "forward", lambda *args: features(*args) * value)
    assert cause in refusal("train", *tiny, "model.total_iter=30")
    assert names(tmp_path) == ["0000002.pt"]


def test_too_few_subjects(tiny):
    message = refusal("train", *tiny, "model.batch_size=8,2")
    assert "takes 8 subjects" in message and "has 4" in message and "model.batch_size" in message


@pytest.mark.parametrize("network", ["gaitset", "siamese"])
def test_validation_keeps_the_best(tiny, tmp_path, network):
    call("train", *tiny, f"model.network={network}", "model.valid_iter=1", "data.test_frames=1")
    scores = [record["valid_rank1"] for record in log(tmp_path)]
    best = torch.load(tmp_path / "checkpoint/GaitSet/best.pt")
    assert len(scores) == 2 and scores[best["iteration"] - 1] == best["best"] == max(scores)
    assert "best.pt" in call("test", "--checkpoint", "best", *tiny, "data.test_frames=1").err


def test_the_log_and_tensorboard(tiny, tmp_path):
    call("train", *tiny, "model.tensorboard=True", "model.num_workers=0", "--cache", "True", "--format", "pdf")
    assert log(tmp_path)[0].keys() >= {"iteration", "loss", "active", "distance", "lr", "seconds"}
    events = EventAccumulator(str(tmp_path / "checkpoint/GaitSet")).Reload()
    assert [(x.step, x.value) for x in events.Scalars("triplet/loss")] == [(2, pytest.approx(log(tmp_path)[0]["loss"]))]
    assert (tmp_path / "checkpoint/GaitSet/curves.pdf").read_bytes().startswith(b"%PDF")
    records = [{"iteration": i, "stage": "ce", "loss": 9 - i} | ({"valid_NM": 50} if i == 2 else {}) for i in (1, 2)]
    records.append({"iteration": 3, "stage": "triplet", "loss": 0.2, "active": 0.5})
    loss, validation, active = model.evaluation.plots.training("run", records).axes
    assert active.lines[0].get_xydata().tolist() == [[3, 0.5]]
    assert loss.lines[0].get_xydata().tolist() == [[1, 8], [2, 7]]
    assert validation.lines[0].get_xydata().tolist() == [[2, 50]]


def test_muon_steps_along_the_gradients_orthogonal_factor():
    torch.manual_seed(0)
    kernel = torch.zeros(4, 2, 3, 3, requires_grad=True)
    kernel.grad = torch.randn_like(kernel)
    u, _, v = torch.linalg.svd(kernel.grad.flatten(1), full_matrices=False)
    muon.Muon([kernel], [kernel], 20, 0).step()
    inner = u.T @ kernel.detach().flatten(1) @ v.T / (-20 * 1e-3)
    torch.testing.assert_close(inner, inner.diag().diag(), rtol=0, atol=1e-4)
    assert 0.6 < inner.diag().min() < inner.diag().max() < 1.25


@pytest.mark.parametrize("shape", [(4, 3, 3, 3), (2, 4, 3), (5,)])
def test_soap_is_adam_in_the_eigenvectors_of_kronecker_factors(shape):
    torch.manual_seed(0)
    weight = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    optimizer, expected = soap.Soap([weight], [weight] * (len(shape) > 1), 0.1), weight.detach().flatten().clone()
    grads, mean, square = [], 0, 0
    for step in range(1, 24):
        weight.grad = torch.randn_like(weight)
        optimizer.step()
        grads.append(weight.grad)
        if step in (1, 3, 6, 11, 21):
            past = torch.stack([g * 0.95 ** (age / 2) for age, g in enumerate(grads[::-1])])
            groups = [past.flatten(3)] if len(shape) == 4 else past.unbind(1) if len(shape) == 3 else []
            blocks = []
            for g in groups:
                others = [[d for d in range(g.dim()) if d != axis] for axis in range(1, g.dim())]
                bases = [torch.linalg.eigh(torch.tensordot(g, g, (d, d)))[1].contiguous() for d in others]
                blocks.append(reduce(torch.kron, bases))
            q = torch.block_diag(*blocks) if blocks else torch.eye(5).double()
        g = weight.grad.flatten()
        mean, square = 0.9 * mean + 0.1 * g, 0.95 * square + 0.05 * (q.T @ g) ** 2
        update = q @ (q.T @ mean / (1 - 0.9**step) / (square / (1 - 0.95**step)).sqrt())
        expected = expected if step == 1 else expected * (1 - 1e-4) - 1e-3 * update
    torch.testing.assert_close(weight.detach().flatten(), expected, rtol=0, atol=1e-7)


def test_the_fast_recipe_resumes_bit_for_bit(tiny, tmp_path):
    command = ("train", "--preset", "fast", *tiny, "model.total_iter=5", "model.frame_steps=3", "model.save_iter=2")
    call(*command)
    expected = newest(tmp_path, "fast")["weights"]
    for path in sorted(tmp_path.glob("checkpoint/fast/0*.pt"))[1:]:
        path.unlink()
    assert "from iteration 2 " in call(*command).err
    torch.testing.assert_close(newest(tmp_path, "fast")["weights"], expected, rtol=0, atol=0)
    assert log(tmp_path, "fast")[-1].keys() >= {"active", "accuracy"}


def test_sets_grow_and_wear_coats_alike_on_every_process(store):
    opened, changed = data_loader.Store(store), []
    settings = config.conf["model"] | {"batch_size": (4, 4), "frame_num": 1, "frame_steps": (2, 4)}
    plain, coated = (
        data_loader.sampling.Sampler(opened, opened.sequences, (), make_net(), settings | {"augment": on})
        for on in (False, True)
    )
    for step, count in enumerate([1, 1, 2, 2, 4, 4]):
        before, after = (sampler.batch("triplet", slice(None), step) for sampler in (plain, coated))
        assert after.lengths == [count] * 16 and (after.frames >= before.frames).all()
        assert (coated.batch("triplet", slice(8, 16), step).frames == after.frames[8 * count :]).all()
        moved = after.frames != before.frames
        assert not moved[:, :, :8].any() and not moved[:, :, 50:].any()  # heads and feet
        changed += moved.reshape(16, -1).any(1).tolist()
    assert 0.25 < sum(changed) / len(changed) < 0.55


def test_learning_rates_of_table_1():
    def rates(preset, *steps):
        plan = stages.plan(model.network.build(config.load(preset)["model"]))
        return [next((s.name, round(s.rate(at, "steps"), 9)) for s in plan if at < s.end) for at in steps]

    assert rates("lt-tune", 89_999, 90_000, 149_999) == [("ce", 1e-4), ("triplet", 1e-5), ("triplet", 1e-5)]
    assert rates("oumvlp", 149_999, 150_000, 800_000, 1_400_000) == [
        ("ce", 1e-4),
        ("ce", 1e-5),
        ("triplet", 1e-4),
        ("triplet", 1e-5),
    ]
    assert rates("opengait", 0, 10_000, 39_999) == [("triplet", 0.1), ("triplet", 0.01), ("triplet", 1e-4)]


def test_the_linear_schedule():
    stage = stages.Stage("triplet", 100, 1100, 2.0, ())
    rates = [stage.rate(100 + done, "linear") for done in (0, 14, 29, 300, 650, 999)]
    assert rates == pytest.approx([2 / 30, 1, 2, 2, 1, 2 / 700])


@pytest.mark.parametrize(("optimizer", "after"), [("adam", 2 * (1 - 1e-3 * 0.25)), ("adam-l2", 2 - 1e-3)])
def test_weight_decay_is_decoupled_or_part_of_the_gradient(optimizer, after):
    net = make_net(optimizer=optimizer, weight_decay=0.25)
    net.hpm.data.fill_(2)
    net.hpm.grad = torch.zeros_like(net.hpm)
    stages.make_optimizer(net, torch.float32).step()
    assert net.hpm[0, 0, 0].item() == pytest.approx(after, abs=1e-6)


def test_the_oulp_preset_counts_pairs_and_a_run_of_the_old_length_carries_on(tiny, tmp_path):
    settings = config.load("oulp")["model"]
    assert settings["total_iter"] == pytest.approx(1_800_000 / 128, abs=1) and settings["save_iter"] < 2000
    run = ["--preset", "oulp", *tiny, "data.dataset=CASIA-B", "data.pid_num=74", "data.test_frames=1"]
    call("train", *run, "model.total_iter=1", "model.valid_iter=100", "model.save_iter=200000")
    state = newest(tmp_path, "oulp")
    state["config"]["model"]["total_iter"] = 1_800_000
    torch.save(state, tmp_path / "checkpoint/oulp/0000001.pt")
    assert "from iteration 1 to 2" in call("train", *run).err
