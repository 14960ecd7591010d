"""The fast path and the GPU's path, held to the network as it is written.

Gradients are compared in float64. In float32, rounding can put one value on the other side of a kink, such as that of
|a − b| or a near tie in a max, and with so few frames that one value moves a gradient by a per cent.
"""

import copy
import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from helpers import NETWORKS, call, make_net, newest, noise, runner_of, settings_of
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import data_loader
from model import fast
from model.fast import kernels, sparse, winograd
from model.fast.pieces import share_out
from model.fast.pooling import median
from model.fast.proof import prove
from model.fast.response_norm import normalise_and_pool
from model.network import Network
from model.network.set_pooling import SetPooling

PATHS = {
    "fast": {}, "fast, recomputing": {"memory": 1e-9},
    "plain": {"fast_path": False}, "plain, recomputing": {"fast_path": False, "memory": 1e-9},
}  # fmt: skip


def outcome(net, run, frames, lengths):
    """The features, every gradient, and the buffers afterwards."""
    torch.manual_seed(1)
    random.seed(1)
    features = run(frames, lengths)
    (features * torch.randn(features.shape, dtype=torch.float64)).sum().backward()
    gradients = {name: 0 * w if w.grad is None else w.grad for name, w in net.named_parameters()}
    return features.double(), gradients, dict(net.named_buffers())


def assert_runs_as_written(net, frames, lengths, tolerance=1e-9, **settings):
    twin = copy.deepcopy(net)
    ours, theirs = outcome(net, runner_of(net, **settings), frames, lengths), outcome(twin, twin, frames, lengths)
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("path", ["fast", "plain, recomputing"])
@pytest.mark.parametrize("variant", NETWORKS, ids=str)
def test_our_networks(variant, path, monkeypatch):
    monkeypatch.setattr(fast, "CACHE", 25_000)  # pieces of a few frames
    monkeypatch.setattr(sparse, "FEWEST_FRAMES", 1)
    net = make_net(**variant).double()
    if variant.get("network") == "siamese":
        net.fcnn[0].weight.data *= 60  # activations large enough for LRN to matter
    frames = noise(5, len(net.window)).double()[[0, 1, 2, 1, 3, 4, 0]]  # with repeats
    assert_runs_as_written(net, frames, [1, 4, 2], 1e-5, **PATHS[path])  # strips are pooled in float32


class Odd(Network):
    def __init__(self, *layers, before=None):
        super().__init__(settings_of())
        self.layers = nn.ModuleList([nn.Conv2d(1, 4, 3, 2, 1), *layers, SetPooling()])
        self.before, self.after = before or nn.Identity(), nn.Parameter(torch.randn(1))

    def forward(self, frames, lengths):
        pooled = self.pool_frames(self.before(frames / 255), lengths, list(self.layers))
        return torch.cat([maps.flatten(1) for maps in pooled], 1) * self.after


class Layer(nn.Module):
    def __init__(self, function, conv=None):
        super().__init__()
        self.function, self.conv, self.gain = (
            function,
            conv or nn.Conv2d(4, 4, 3, padding=1),
            nn.Parameter(torch.randn(4, 1, 1)),
        )

    def forward(self, x):
        return self.function(self, x)


class Standardised(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x, self.weight - self.weight.mean((1, 2, 3), keepdim=True), padding=1)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, grad: -grad)


def conv(**options):
    return nn.Conv2d(4, 4, 3, **{"padding": 1, "bias": False} | options)


def frozen(layer):
    return layer.requires_grad_(False).eval()


def hooked(layer):
    layer.register_forward_hook(lambda _, __, y: y - y.mean(0))
    return layer


IN_PIECES = {
    "stride": lambda: [conv(stride=2)],
    "dilation": lambda: [conv(dilation=2)],
    "groups": lambda: [conv(groups=2)],
    "bias": lambda: [conv(bias=True)],
    "padding": lambda: [conv(padding_mode="reflect"), conv(padding="same"), conv(padding=0)],
    "subclass": lambda: [Standardised(4, 4, 3)],
    "residual": lambda: [Layer(lambda m, x: F.relu(x + m.conv(x)))],
    "gate": lambda: [Layer(lambda m, x: x * m.gain * m.conv(x).mean((2, 3), keepdim=True).sigmoid())],
    "own backward": lambda: [Layer(lambda m, x: Reversed.apply(m.conv(x)))],
    "no gradient": lambda: [Layer(lambda m, x: x + torch.no_grad()(m.conv)(x))],
    "frozen BatchNorm": lambda: [frozen(nn.BatchNorm2d(4)), nn.GroupNorm(2, 4), frozen(nn.Dropout())],
    "not monotone": lambda: [nn.LeakyReLU(-0.5), nn.MaxPool2d(2), conv(), nn.GELU()],
    "other pools": lambda: [nn.ReLU(), nn.MaxPool2d(3, 2), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True), nn.AvgPool2d(2)],
    "other LRN": lambda: [nn.ReLU(), nn.LocalResponseNorm(5, 0.5, k=3), nn.MaxPool2d(2),
                          nn.ReLU(), nn.LocalResponseNorm(3), nn.MaxPool2d(2)],
    "in place after a pooling": lambda: [SetPooling("mean"), nn.ReLU(inplace=True), conv()],
    "shared weights": lambda: [conv()] * 2,
}  # fmt: skip
AS_WRITTEN = {
    "BatchNorm": lambda: [nn.BatchNorm2d(4)],
    "BatchNorm without statistics": lambda: [frozen(nn.BatchNorm2d(4, track_running_stats=False))],
    "dropout": lambda: [nn.Dropout(0.5), conv(), nn.Dropout2d(0.5)],
    "mean of the batch": lambda: [Layer(lambda m, x: x - x.mean(0))],
    "mean of everything": lambda: [Layer(lambda m, x: x - x.mean())],
    "softmax over frames": lambda: [Layer(lambda m, x: x.softmax(-4))],
    "next frame": lambda: [Layer(lambda m, x: x - x.roll(1, 0))],
    "frames as channels": lambda: [Layer(lambda m, x: F.avg_pool2d(x.transpose(0, 2), 3, 1, 1).transpose(0, 2))],
    "number of frames": lambda: [Layer(lambda m, x: x / len(x))],
    "by its values": lambda: [Layer(lambda m, x: x / 2 if x.max() > 0.5 else x)],
    "noise": lambda: [Layer(lambda m, x: x + torch.randn_like(x))],
    "Python's noise": lambda: [Layer(lambda m, x: x * random.random())],
    "hook": lambda: [hooked(conv())],
    "spectral norm": lambda: [nn.utils.parametrizations.spectral_norm(conv())],
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", IN_PIECES | AS_WRITTEN)
def test_networks_that_it_was_not_written_for(name, path, monkeypatch):
    monkeypatch.setattr(fast, "CACHE", 6000)
    monkeypatch.setattr(sparse, "FEWEST_FRAMES", 1)
    monkeypatch.setattr(winograd, "pays", lambda x: name in ("stride", "dilation", "groups", "bias"))
    torch.manual_seed(0)
    net, frames = Odd(*(IN_PIECES | AS_WRITTEN)[name]()).double(), noise(8, 1).double()
    assert (prove(frames, list(net.layers)) is not None) == (name in IN_PIECES)
    assert_runs_as_written(net, frames, [4, 4] if "in place" in name else [3, 1, 4], **PATHS[path])


@pytest.mark.parametrize("path", PATHS)
def test_weights_outside_the_frame_layers(path):
    torch.manual_seed(0)
    frames = noise(6, 1).double()
    assert_runs_as_written(Odd(before=nn.Conv2d(1, 1, 3)).double(), frames, [3, 3], **PATHS[path])
    net = Odd(nn.Identity()).double()
    net.layers[1] = Layer(lambda m, x: x * net.after)
    expected = torch.autograd.grad(net(frames, [3, 3]).sum(), net.after)
    torch.testing.assert_close(
        torch.autograd.grad(runner_of(net, **PATHS[path])(frames, [3, 3]).sum(), net.after), expected
    )
    early = Odd(SetPooling(), conv()).double()
    early.layers[0].requires_grad_(False)
    assert_runs_as_written(early, frames, [3, 3], **PATHS[path])


@pytest.mark.parametrize("seed", range(12))
def test_winograd_is_a_convolution(seed, monkeypatch):
    torch.manual_seed(seed)
    monkeypatch.setattr(winograd, "PIXELS", 200)
    frames, inputs, outputs, height, width = torch.randint(1, 14, (5,)).tolist()
    x = torch.randn(frames, inputs, height, width)
    x = x.contiguous(memory_format=torch.channels_last) if seed % 2 else x
    weight, grad = torch.randn(outputs, inputs, 3, 3), torch.randn(frames, outputs, height, width)
    given = (x.requires_grad_(), weight.requires_grad_())
    ours, theirs = winograd.Winograd.apply(*given), F.conv2d(*given, padding=1)
    for a, b in zip(*((y, *torch.autograd.grad(y, given, grad)) for y in (ours, theirs)), strict=True):
        assert (a - b).abs().max() < 2e-5 * b.abs().max()


@pytest.mark.parametrize("tiled", [False, True])
def test_the_full_network_on_silhouettes_in_float32(tiled, store, monkeypatch):
    monkeypatch.setattr(winograd, "pays", lambda x: tiled)
    net, opened = make_net(channels=(32, 64, 128)), data_loader.Store(store)
    frames = torch.cat([torch.tensor(opened.read(s)[:3, None]) for s in opened.sequences[::7][:4]])
    twin = copy.deepcopy(net)
    ours, theirs = outcome(net, runner_of(net), frames, [3] * 4), outcome(twin, twin, frames, [3] * 4)
    torch.testing.assert_close(ours[0], theirs[0], rtol=1e-4, atol=1e-6)
    assert all((ours[1][name] - grad).norm() <= 0.02 * grad.norm() for name, grad in theirs[1].items())


@pytest.mark.parametrize("seed", range(8))
def test_the_sparse_backward_pass_behind_a_sets_max(seed):
    torch.manual_seed(seed)
    frames, inputs, outputs, height, width = torch.randint(1, 9, (5,)).tolist()
    x = torch.randn(frames, inputs, height, width, requires_grad=True)
    weight, grad = torch.randn(outputs, inputs, 3, 3, requires_grad=True), torch.randn(1, outputs, height, width)
    ours = sparse.ConvThenMax.apply(x, weight, lambda x: F.conv2d(x, weight, padding=1))
    theirs = F.conv2d(x, weight, padding=1).amax(0, keepdim=True)
    torch.testing.assert_close(*((y, *torch.autograd.grad(y, (x, weight), grad)) for y in (ours, theirs)))


@pytest.mark.parametrize(("kind", "computed"), [("max", 3), ("mean", 6)])
def test_only_a_max_ignores_repeats(kind, computed, monkeypatch):
    counted, maps = [], kernels.Chain.maps
    monkeypatch.setattr(kernels.Chain, "maps", lambda chain, x: counted.append(len(x)) or maps(chain, x))
    frames = noise(2, 1)
    runner_of(make_net(set_pooling=kind))(torch.cat([frames, frames, frames[:1], frames[:1].flip(3)]), [6])
    assert sum(counted) == computed  # a mirror image has the same norm, and is another frame


@pytest.mark.parametrize("variant", [{}, {"set_pooling": "pixel"}], ids=str)
@pytest.mark.parametrize("threads", [2, 9])
def test_cores_that_take_their_own_pieces_keep_the_gradient(threads, variant, monkeypatch):
    monkeypatch.setattr(fast, "CACHE", 3 * 4 * 64 * 44)
    net, frames, seen, maps = make_net(**variant).double(), noise(12, 1).double(), set(), kernels.Chain.maps
    monkeypatch.setattr(kernels.Chain, "maps", lambda chain, x: seen.add(torch.get_num_threads()) or maps(chain, x))
    torch.set_num_threads(threads)
    try:
        assert_runs_as_written(net, frames, [3] * 4, 1e-5, memory=0.002)  # some pieces are kept, and some run again
        losses = (runner_of(net)(frames, [3] * 4).square().sum() for _ in range(2))
        assert torch.equal(*(torch.autograd.grad(loss, net.blocks[0].first.weight)[0] for loss in losses))
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(1)
    assert seen == {max(1, threads // 4)}


@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_process_gets_workers_of_its_own():
    def shares():
        return share_out(list, 5, fixed=True)

    torch.set_num_threads(2)
    try:
        assert shares() == [[0, 2, 4], [1, 3]]
        assert sorted(sum(share_out(list, 5, fixed=False), [])) == [0, 1, 2, 3, 4]
        child = multiprocessing.get_context("fork").Process(target=shares, daemon=True)
        child.start()
        child.join(30)
        assert child.exitcode == 0
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize("memory", [1e-9, 9])
@pytest.mark.parametrize(
    "variant", [*NETWORKS, {"hard_or_full_trip": "hard"}, {"network": "siamese", "pairs": "all"}], ids=str
)
def test_no_step_on_a_gpu_waits_for_a_value(variant, memory):
    """Meta tensors have no values, so asking for one fails. They also take the branches that are not the CPU's."""
    net = make_net(2, batch_size=(2, 2), **variant)
    net.pool_frames = runner_of(net, device="meta", memory=memory).pool_frames
    features = net(noise(12, len(net.window)).to("meta"), [3, 2, 4, 3])
    net.loss(features, torch.arange(4, device="meta"), "triplet")["loss"].backward()
    assert all(w.grad.shape == w.shape for w in net.parameters())


class Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append((func, result := func(*args, **kwargs or {})))
        return result


@pytest.mark.parametrize("pooling", ["max", "mean"])
def test_a_gpu_launches_no_kernels_set_by_set(pooling):
    def launches(sets):
        net = make_net(network="siamese", set_pooling=pooling, batch_size=(sets // 2, 2))
        net.pool_frames = runner_of(net, device="meta", memory=99).pool_frames
        lengths = list(range(1, sets + 1))
        with Kernels() as watched:
            net.loss(net(noise(sum(lengths), 2).to("meta"), lengths), None, "pairs")["loss"].backward()
        return len(watched.calls)

    assert launches(4) == launches(16)


def test_the_gpus_path_takes_the_whole_batch_channels_last_in_half_precision():
    with Kernels() as watched:
        runner_of(make_net(mgp=False), torch.bfloat16, fast_path=False)(noise(80, 1), [40, 40])
    maps = [x for func, x in watched.calls if func is torch.ops.aten.convolution.default and len(x) == 80]
    assert [(x.dtype, x.stride(1)) for x in maps] == [(torch.bfloat16, 1)] * 6


def test_the_gpus_path_trains_as_the_fast_path_does_and_compiles(tiny, tmp_path, monkeypatch):
    graphs, compile = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda f: compile(f, backend=lambda graph, _: graphs.append(graph) or graph))
    run = [*tiny, "model.optimizer=sgd", "model.lr=0.1"]
    call("train", *run)
    call("train", *run, "model.model_name=plain", "model.fast_path=False", "model.compile=True")
    torch.testing.assert_close(newest(tmp_path, "plain")["weights"], newest(tmp_path)["weights"], rtol=0, atol=1e-4)
    assert len(graphs) == 1


@pytest.mark.parametrize("fast_path", [True, False])
def test_recomputing_saves_memory(fast_path):
    def saved_bytes(memory):
        runner, sizes = runner_of(make_net(), memory=memory, fast_path=fast_path), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes) or x, lambda x: x):
            runner(noise(120, 1), [30] * 4)
        return sum(sizes)

    assert saved_bytes(1e-9) < saved_bytes(1) / 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_median_of_any_number_of_frames(dtype):
    torch.manual_seed(0)
    for count in [*range(1, 35), 63, 64, 65, 128, 129]:
        x = torch.randn(2, count, 5, 3).round(decimals=count % 3).to(dtype).requires_grad_()  # with ties
        expected, found = x.median(1).values, median(x)
        assert torch.equal(found, expected) and torch.equal(median(x.detach()), expected)
        (grad,) = torch.autograd.grad(found.sum(), x)
        assert (grad.count_nonzero(1) == 1).all() and torch.equal((grad * x).sum(1), expected)


LRN = nn.LocalResponseNorm(5, 1e-4, 0.75, 2)


@pytest.mark.parametrize("peak", [1, 7.9, 8, 100])
def test_lrn_in_bf16_with_and_without_its_shortcut(peak):
    torch.manual_seed(0)
    x = (peak * (2 * torch.rand(2, 16, 8, 8) - 1)).to(torch.bfloat16, memory_format=torch.channels_last)
    x[0, :5, 0, 0] = peak
    found = normalise_and_pool(LRN, x.requires_grad_())
    expected = F.max_pool2d(F.local_response_norm(x.float().relu(), 5, 1e-4, 0.75, 2), 2)
    torch.testing.assert_close(found.float(), expected, rtol=0.02, atol=0)
    ours, theirs = (torch.autograd.grad(y.sum(), x)[0].float().sum((2, 3)) for y in (found, expected))
    torch.testing.assert_close(ours, theirs, rtol=0.03, atol=0)
    assert torch.equal(normalise_and_pool(LRN, torch.cat([x, 100 * x]))[:2], found)  # whatever its company


@pytest.mark.parametrize("variant", NETWORKS, ids=str)
@pytest.mark.parametrize("path", ["fast", "plain"])
def test_bf16_is_close_to_fp32(variant, path):
    net = make_net(**variant)
    frames = noise(6, len(net.window))
    expected, found = net(frames, [3, 3]), runner_of(net, torch.bfloat16, **PATHS[path])(frames, [3, 3])
    assert found.dtype == torch.float32 and 0 < (found - expected).norm() < 0.03 * expected.norm()
    ours, theirs = (
        torch.autograd.grad(y.square().sum(), next(w for w in net.parameters() if w.dim() == 4))[0]
        for y in (found, expected)
    )
    assert (ours - theirs).norm() < 0.2 * theirs.norm()
