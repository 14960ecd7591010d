"""The fast networks and losses, held to the plain versions."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from helpers import make_net

import config
import data_loader
import model
from benchmarks import plain
from model.network import winograd
from model.network.distances import euclidean, weighted_l1
from model.network.losses import cross_entropy, triplet_loss
from model.network.pieces import share_out
from model.network.set_pooling import median
from model.network.siamese import band, normalise_and_pool

POOLINGS = ("max", "mean", "median", "sum", "conv", "pixel", "frame")
VARIANTS = [{"set_pooling": kind} for kind in POOLINGS] + [
    {"gei": True}, {"mgp": False}, {"mgp": False, "set_pooling": "pixel"}, {"hpm_scales": 1}, {"hpm_scales": 3},
    {"hpm_shared": True}, {"batch_norm": True}, {"stride": 2}, {"stride": 2, "mgp": False, "pyramid": False},
]  # fmt: skip
SIAMESE = [{"network": "siamese", "set_pooling": kind} for kind in ("max", "mean")]


def noise(*shape, seed=0):
    return torch.randint(256, (*shape, 64, 44), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))


def same_gradients(net, ours, theirs, tolerance=1e-3):
    weights = [w for w in net.parameters() if w.requires_grad]
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6)
    for a, b in zip(torch.autograd.grad(ours, weights), torch.autograd.grad(theirs, weights), strict=True):
        assert (a - b).norm() <= tolerance * b.norm() + 1e-6


def test_parameter_counts():
    for preset, count in ((None, 2_594_592), ("oumvlp", 6_313_536)):
        net = model.network.build(config.load(preset, {"model.batch_norm": False})["model"])
        assert sum(w.numel() for w in net.parameters()) == count


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_gaitset_output_and_gradients(variant):
    net, sets, labels = make_net(**variant), noise(6, 7, 1), torch.arange(6) // 2
    expected = plain.gaitset(net.state_dict(keep_vars=True), sets, net.settings, training=True)
    features = net.features(sets.flatten(0, 1), [7] * 6)
    torch.testing.assert_close(net.head(features), expected.flatten(1), rtol=1e-3, atol=1e-4)
    same_gradients(net, net.loss(features, labels, "triplet")["loss"], plain.triplet(expected, labels, 0.2), 5e-3)
    with torch.no_grad():
        expected = plain.gaitset(net.state_dict(), sets, net.settings)
        torch.testing.assert_close(net.eval()(sets.flatten(0, 1), [7] * 6), expected.flatten(1), rtol=1e-4, atol=1e-5)


def test_the_neck_and_its_loss():
    net, sets, labels = make_net(3, neck=True, hpm_scales=2), noise(6, 2, 1), torch.arange(6) // 2
    net.begin("triplet")
    strips = plain.gaitset(net.state_dict(keep_vars=True), sets, net.settings)
    standard = (strips - strips.mean(0)) / (strips.var(0, correction=0) + 1e-5).sqrt()
    logits = 10 * F.cosine_similarity(standard[..., None], net.classifier, dim=2)
    wanted = 0.9 * F.one_hot(labels)[:, None] + 0.1 / 3
    expected = plain.triplet(strips, labels, 0.2) - (wanted * logits.log_softmax(2)).sum(2).mean()
    features = net.features(sets.flatten(0, 1), [2] * 6)
    same_gradients(net, net.loss(features, labels, "triplet")["loss"], expected, 5e-3)
    unit = standard / standard.norm(dim=2, keepdim=True)
    torch.testing.assert_close(net.head(features), unit.flatten(1), rtol=1e-3, atol=1e-4)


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
def test_the_full_network_on_silhouettes(tiled, store, monkeypatch):
    monkeypatch.setattr(winograd, "pays", lambda x: tiled)
    net, opened, labels = make_net(channels=(32, 64, 128)), data_loader.Store(store), torch.arange(4) // 2
    sets = torch.stack([torch.tensor(opened.read(s)[:3, None]) for s in opened.sequences[::7][:4]])
    expected = plain.gaitset(net.state_dict(keep_vars=True), sets, net.settings)
    features = net.features(sets.flatten(0, 1), [3] * 4)
    torch.testing.assert_close(net.head(features), expected.flatten(1), rtol=1e-4, atol=1e-6)
    # Rounding can flip a near tie in a max. With so few frames, each flip moves the gradient by about 0.5%.
    same_gradients(net, net.loss(features, labels, "triplet")["loss"], plain.triplet(expected, labels, 0.2), 2e-2)


def test_dropping_repeats_and_recomputing_keep_the_gradient(store):
    net = make_net(batch_size=(3, 2), frame_num=20)
    net.cpu_piece, net.memory = 5, 1
    opened = data_loader.Store(store)
    sampler = data_loader.sampling.Sampler(opened, opened.sequences, (), net.settings)
    few, all_drawn = (sampler.batch(0, "triplet", slice(None), 1, distinct) for distinct in (True, False))
    assert sum(few.lengths) < sum(all_drawn.lengths) == 120
    labels, sets = torch.from_numpy(few.labels), torch.from_numpy(all_drawn.frames).unflatten(0, (6, 20))
    ours = net.loss(net.features(torch.from_numpy(few.frames), few.lengths), labels, "triplet")["loss"]
    same_gradients(
        net, ours, plain.triplet(plain.gaitset(net.state_dict(keep_vars=True), sets, net.settings), labels, 0.2)
    )


@pytest.mark.parametrize("variant", [{}, {"set_pooling": "pixel"}], ids=str)
@pytest.mark.parametrize("threads", [2, 9])
def test_cores_that_take_their_own_pieces_keep_the_gradient(threads, variant):
    net, sets, labels = make_net(**variant), noise(4, 3, 1), torch.arange(4) // 2
    net.cpu_piece, net.memory = 3, 4 * 7 * net.saved_values(sets[0, 0])  # two pieces are kept, and two run again
    expected = plain.triplet(plain.gaitset(net.state_dict(keep_vars=True), sets, net.settings), labels, 0.2)
    seen, maps = set(), net.frame_maps
    net.frame_maps = lambda frames: seen.add(torch.get_num_threads()) or maps(frames)
    torch.set_num_threads(threads)
    try:
        same_gradients(net, net.loss(net.features(sets.flatten(0, 1), [3] * 4), labels, "triplet")["loss"], expected)
        losses = (net.features(sets.flatten(0, 1), [3] * 4).square().sum() for _ in range(2))
        assert torch.equal(*(torch.autograd.grad(loss, net.blocks[0].first.weight)[0] for loss in losses))
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(1)
    assert seen == {max(1, threads // 4)}


def test_a_forked_process_gets_workers_of_its_own():
    def shares():
        return share_out(list, 5, on_cpu=True, fixed=True)

    torch.set_num_threads(2)
    try:
        assert shares() == [[0, 2, 4], [1, 3]]
        assert sorted(sum(share_out(list, 5, on_cpu=True, fixed=False), [])) == [0, 1, 2, 3, 4]
        child = multiprocessing.get_context("fork").Process(target=shares, daemon=True)
        child.start()
        child.join(30)
        assert child.exitcode == 0
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize("memory", [0, 1e9])
@pytest.mark.parametrize(
    "variant",
    [*VARIANTS[:8], {"neck": True}, {"hard_or_full_trip": "hard"}, *SIAMESE, {"network": "siamese", "pairs": "all"}],
    ids=str,
)
def test_no_step_on_a_gpu_waits_for_a_value(variant, memory):
    """Meta tensors have no values, so asking for one fails. They also take the branches that are not the CPU's."""
    net = make_net(2, batch_size=(2, 2), **variant).to("meta")
    net.memory, frames = memory, noise(12, net.window).to("meta")
    net.loss(net.features(frames, [3] * 4), torch.arange(4, device="meta"), "triplet")["loss"].backward()
    assert all(w.grad.shape == w.shape for w in net.parameters() if w.requires_grad)


def test_recomputing_saves_memory():
    def saved_bytes(memory):
        net, sizes = make_net(), []
        net.memory = memory
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes) or x, lambda x: x):
            net.features(noise(120, 1), [30] * 4)
        return sum(sizes)

    assert saved_bytes(1) < saved_bytes(1e9) / 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_median_of_any_number_of_frames(dtype):
    torch.manual_seed(0)
    for count in [*range(1, 35), 63, 64, 65, 128, 129]:
        x = torch.randn(2, count, 5, 3).round(decimals=count % 3).to(dtype).requires_grad_()  # with ties
        expected, found = x.median(1).values, median(x)
        assert torch.equal(found, expected) and torch.equal(median(x.detach()), expected)
        (grad,) = torch.autograd.grad(found.sum(), x)
        assert (grad.count_nonzero(1) == 1).all() and torch.equal((grad * x).sum(1), expected)


@pytest.mark.parametrize("peak", [1, 7.9, 8, 100])
def test_lrn_in_bf16_with_and_without_its_shortcut(peak):
    torch.manual_seed(0)
    x = (peak * (2 * torch.rand(2, 16, 8, 8) - 1)).to(torch.bfloat16, memory_format=torch.channels_last)
    x[0, :5, 0, 0] = peak
    found = normalise_and_pool(x.requires_grad_(), band(16))
    expected = F.max_pool2d(F.local_response_norm(x.float().relu(), 5, 1e-4, 0.75, 2), 2)
    torch.testing.assert_close(found.float(), expected, rtol=0.02, atol=0)
    ours, theirs = (torch.autograd.grad(y.sum(), x)[0].float().sum((2, 3)) for y in (found, expected))
    torch.testing.assert_close(ours, theirs, rtol=0.03, atol=0)
    assert torch.equal(normalise_and_pool(torch.cat([x, 100 * x]), band(16))[:2], found)  # whatever its company


def test_only_max_ignores_repeats():
    assert [v for v in VARIANTS[:8] if make_net(**v).ignores_repeats] == [{"set_pooling": "max"}]


@pytest.mark.parametrize("variant", [*VARIANTS, {"neck": True}, *SIAMESE], ids=str)
@torch.no_grad()
def test_a_set_ignores_order_and_company(variant):
    net = make_net(**variant).eval()
    net.cpu_piece = 6
    for seed in range(2):
        torch.manual_seed(seed)
        lengths = [1, 2, 2, *torch.randint(1, 10, (2,)).tolist()]
        frames = noise(sum(lengths), net.window, seed=seed)
        together = net(frames, lengths)
        alone = torch.cat([net(part[torch.randperm(len(part))], [len(part)]) for part in frames.split(lengths)])
        torch.testing.assert_close(together, alone, rtol=1e-4, atol=1e-5)
        shared = net.head(net.subset_features(frames, list(torch.arange(len(frames)).split(lengths))))
        torch.testing.assert_close(together, shared, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("variant", [*VARIANTS[:8], *SIAMESE], ids=str)
def test_bf16_is_close_to_fp32(variant):
    net = make_net(**variant)
    frames = noise(6, net.window)
    expected = net(frames, [3, 3])
    net.dtype = torch.bfloat16
    found = net(frames, [3, 3])
    assert found.dtype == torch.float32 and (found - expected).norm() < 0.03 * expected.norm()
    found.square().sum().backward()
    assert next(net.parameters()).grad.isfinite().all()


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_triplet_loss(seed, hard):
    torch.manual_seed(seed)
    p, k = torch.randint(2, 6, (2,)).tolist()
    labels = torch.arange(p).repeat(k)[torch.randperm(p * k)]
    x = (torch.randn(p * k, 3, 5) * 0.3 + labels[:, None, None] * 0.1 * seed).requires_grad_()
    ours, theirs = triplet_loss(x.transpose(0, 1), labels, 0.2, hard)["loss"], plain.triplet(x, labels, 0.2, hard)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))


def test_active_share_and_identical_sets():
    labels = torch.tensor([0, 0, 1, 1])
    for x, loss, active in ((torch.zeros(1, 4, 2), 0.2, 1), (labels.float().view(1, 4, 1), 0, 0)):
        found = triplet_loss(x.requires_grad_(), labels, 0.2)
        assert (found["loss"].item(), found["active"].item()) == pytest.approx((loss, active))
        assert torch.autograd.grad(found["loss"], x)[0].isfinite().all()


def test_cross_entropy_sums_over_strips():
    torch.manual_seed(0)
    x, weight, labels = torch.randn(3, 6, 4).requires_grad_(), torch.randn(3, 4, 5), torch.randint(5, (6,))
    ours, theirs = (
        cross_entropy(x, weight, labels)["loss"],
        sum(F.cross_entropy((x[i] - x[i].mean(0)) @ weight[i], labels) for i in range(3)),
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))


@pytest.mark.parametrize("pairs", ["half", "all"])
@pytest.mark.parametrize("pooling", ["max", "mean"])
def test_siamese_loss_and_gradients(pooling, pairs):
    net = make_net(network="siamese", set_pooling=pooling, pairs=pairs, batch_size=(2, 2))
    net.fcnn[0].weight.data *= 60  # activations large enough for LRN to matter
    net.classifier.weight.data.normal_(0, 1e-5)
    sets, labels, weights = noise(4, 2, 2), torch.tensor([0, 0, 1, 1]), net.state_dict(keep_vars=True)
    maps, features = plain.fused_maps(weights, sets, pooling), net.features(sets.flatten(0, 1), [2] * 4)
    torch.testing.assert_close(features, maps.flatten(1), rtol=1e-3, atol=1e-3)

    def judged(*pairs):
        return plain.pair_head(weights, *maps[torch.tensor(pairs).T])

    if pairs == "half":
        expected = F.nll_loss(judged((0, 1), (2, 3), (0, 3), (2, 1)), torch.tensor([1, 1, 0, 0]))
    else:  # the right partner comes first, and is to be picked out by its log-odds
        odds = [judged((a, a ^ 1), (a, a ^ 3)).diff()[:, 0] for a in range(4)]
        expected = F.cross_entropy(torch.stack(odds), torch.zeros(4, dtype=torch.long))
    same_gradients(net, net.loss(features, labels, "pairs")["loss"], expected, 5e-3)


@pytest.mark.parametrize("on_cpu", [False, True])
def test_weighted_l1_on_any_device(on_cpu, monkeypatch):
    torch.manual_seed(0)
    given = a, b, weight = [torch.randn(*shape, requires_grad=True) for shape in ((3, 2000), (4, 2000), (2000,))]
    monkeypatch.setattr(torch.Tensor, "is_cpu", on_cpu)
    ours, theirs = weighted_l1(*given), (a[:, None] - b).abs() @ weight
    for x, y in zip(*((z, *torch.autograd.grad(z.sum(), given)) for z in (ours, theirs)), strict=True):
        torch.testing.assert_close(x, y, rtol=1e-3, atol=1e-3)


@torch.no_grad()
def test_folded_head_equals_the_layers():
    net = make_net(network="siamese", dropout=0.5).eval()
    a, b = torch.rand(3, 64, 27, 27), torch.rand(4, 64, 27, 27) * 2
    layers = torch.stack([plain.pair_head(net.state_dict(), x, b) for x in a])
    torch.testing.assert_close(
        net.distances(a.flatten(1), b.flatten(1)), layers[..., 0] - layers[..., 1], rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("rows", [1, 9, 130])
def test_euclidean_and_strip_distances(rows):
    torch.manual_seed(rows)
    a, b = torch.randn(rows, 62 * 10), torch.randn(530, 62 * 10)
    differences = a[:, None] - b
    torch.testing.assert_close(euclidean(a, b), differences.norm(dim=2))
    strips = differences.unflatten(2, (62, 10)).norm(dim=3).mean(2)
    torch.testing.assert_close(make_net(hidden_dim=10, distance="strip").distances(a, b), strips)
