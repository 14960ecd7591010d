"""A GPU, held to the plain network on the CPU."""

import copy

import pytest
import torch
from helpers import NETWORKS, call, make_net, newest, noise, runner_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


def outcome(net, run, frames, lengths):
    features = run(frames, lengths).cpu()
    (features * torch.randn(features.shape, generator=torch.Generator().manual_seed(1))).sum().backward()
    return features.double(), {name: w.grad.cpu() for name, w in net.named_parameters() if w.grad is not None}


@pytest.mark.parametrize(("lengths", "memory"), [([3, 3, 3], 0.0), ([1, 5, 3], 0.0), ([1, 5, 3], 1e-9)])
@pytest.mark.parametrize("variant", NETWORKS, ids=str)
def test_features_and_gradients(variant, lengths, memory):
    net = make_net(**variant).double()
    twin, frames = copy.deepcopy(net), noise(9, len(net.window)).double()
    ours = outcome(net, runner_of(net, device="cuda", memory=memory), frames, lengths)
    torch.testing.assert_close(ours, outcome(twin, twin, frames, lengths), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float16, 5e-3), (torch.bfloat16, 3e-2)])
@pytest.mark.parametrize("variant", NETWORKS, ids=str)
@torch.no_grad()
def test_each_precision_is_close_to_the_cpus_fp32(variant, dtype, error):
    net = make_net(**variant).eval()
    frames = noise(9, len(net.window))
    wanted = net(frames, [4, 5])
    features = runner_of(net, dtype, "cuda")(frames, [4, 5]).cpu()
    assert (features - wanted).norm() < error * wanted.norm()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("optimizer", ["adam", "sgd", "muon", "soap"])
def test_a_run_moves_between_the_gpu_and_the_cpu(tiny, tmp_path, optimizer, precision):
    for steps, device in ((2, "cuda"), (4, "cpu"), (6, "cuda")):
        machine = f"model.device={device}", f"model.precision={precision if device == 'cuda' else 'fp32'}"
        call("train", *tiny, *machine, f"model.optimizer={optimizer}", f"model.total_iter={steps}")
    assert newest(tmp_path)["iteration"] == 6
    assert all(weight.isfinite().all() and weight.is_cpu for weight in newest(tmp_path)["weights"].values())


@pytest.mark.parametrize("matching", ["views", "pooled"])
@pytest.mark.parametrize("network", ["gaitset", "siamese"])
def test_both_print_the_same_tables(tiny, checkpoints, network, matching):
    command = ["test", "--checkpoint", checkpoints[network], *tiny, f"data.matching={matching}"]
    assert call(*command, "model.device=cuda").out == call(*command, "model.device=cpu").out
