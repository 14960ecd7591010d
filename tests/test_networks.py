"""The plain networks and their losses, held to the papers' formulas."""

import pytest
import torch
import torch.nn.functional as F
from helpers import NETWORKS, POOLINGS, make_net, noise

import config
import model
from benchmarks import plain
from model.network.distances import euclidean, weighted_l1
from model.network.losses import cross_entropy, triplet_loss
from model.network.set_pooling import SetPooling


def assert_same_gradients(net, ours, theirs):
    weights = list(net.parameters())
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss, weights, retain_graph=True) for loss in (ours, theirs)))


def test_parameter_counts():
    for preset, count in ((None, 2_594_592), ("oumvlp", 6_313_536)):
        net = model.network.build(config.load(preset, {"model.batch_norm": False})["model"])
        assert sum(w.numel() for w in net.parameters()) == count


def section_3_2(v, kind, weight):
    """One set: (frames, C, H, W) → (C, H, W)."""
    basic = {"max": v.amax(0), "mean": v.mean(0), "median": v.sort(0).values[(len(v) - 1) // 2]}
    statistics = torch.cat(list(basic.values()))
    if kind in basic or kind == "sum":
        return basic.get(kind, sum(basic.values()))
    if kind == "frame":
        return (F.linear(v.amax((2, 3)), weight).softmax(0)[..., None, None] * v).sum(0)
    if kind == "conv":
        return F.conv2d(statistics, weight[..., None, None])
    attention = F.conv2d(torch.cat([v, statistics.expand(len(v), -1, -1, -1)], 1), weight[..., None, None]).sigmoid()
    return (v * attention + v).amax(0)


@pytest.mark.parametrize("lengths", [[4, 4, 4], [1, 5, 2]], ids=str)
@pytest.mark.parametrize("kind", POOLINGS)
def test_set_pooling(kind, lengths):
    torch.manual_seed(0)
    pooling, maps = SetPooling(kind, 3), torch.randn(sum(lengths), 3, 5, 2, requires_grad=True)
    theirs = torch.stack([section_3_2(v, kind, getattr(pooling, "weight", None)) for v in maps.split(lengths)])
    torch.testing.assert_close(
        *((y, torch.autograd.grad(y.square().sum(), maps)) for y in (pooling(maps, lengths), theirs))
    )


@pytest.mark.parametrize("shared", [False, True])
def test_horizontal_pyramid_mapping(shared):
    net, maps = make_net(hpm_shared=shared), torch.randn(2, 2, 8, 16, 11)
    strips = [(g, z.flatten(2)) for g in range(2) for scale in range(5) for z in maps[g].chunk(2**scale, 2)]
    expected = [(z.amax(2) + z.mean(2)) @ net.hpm[g if shared else i] for i, (g, z) in enumerate(strips)]
    torch.testing.assert_close(net.embed(torch.cat([net.pyramid(m) for m in maps], 1)), torch.cat(expected, 1))


def test_a_gait_energy_image_is_one_frame():
    frames = noise(5, 1)
    torch.testing.assert_close(make_net(gei=True)(frames, [5]), make_net()(frames.float().mean(0, keepdim=True), [1]))


def test_the_neck_and_its_loss():
    net, labels = make_net(3, neck=True, hpm_scales=2, triplet_weight=0.3).double(), torch.arange(6) // 2
    features = net(noise(12, 1).double(), [2] * 6).double()
    strips = torch.einsum("nsc,scd->nsd", features, net.hpm)
    standard = (strips - strips.mean(0)) / (strips.var(0, correction=0) + 1e-5).sqrt()
    logits = 10 * F.cosine_similarity(standard[..., None], net.classifier, dim=2)
    wanted = 0.9 * F.one_hot(labels)[:, None].double() + 0.1 / 3
    expected = 0.3 * plain.triplet(strips, labels, 0.2) - (wanted * logits.log_softmax(2)).sum(2).mean()
    assert_same_gradients(net, net.loss(features, labels, "triplet")["loss"], expected)
    torch.testing.assert_close(net.embed(features), (standard / standard.norm(dim=2, keepdim=True)).flatten(1))


@pytest.mark.parametrize("variant", NETWORKS, ids=str)
@torch.no_grad()
def test_a_set_ignores_order_and_company(variant):
    net, lengths = make_net(**variant).eval(), [1, 2, 2, 3]
    frames = noise(8, len(net.window))
    alone = torch.cat([net.embed(net(part.flip(0), [len(part)])) for part in frames.split(lengths)])
    torch.testing.assert_close(net.embed(net(frames, lengths)), alone, rtol=1e-4, atol=1e-5)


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
        cross_entropy(x, weight, labels)[0],
        sum(F.cross_entropy((x[i] - x[i].mean(0)) @ weight[i], labels) for i in range(3)),
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))


def test_the_siamese_network_sees_a_frame_and_its_difference():
    net, frames, seen = make_net(network="siamese"), noise(2, 2), []
    net.stretch.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0] * 255))
    assert net(frames, [2]).shape == (1, 64 * 27 * 27)
    torch.testing.assert_close(
        seen[0], torch.stack([frames[:, 0].float(), frames[:, 0].float() - frames[:, 1]], 1), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("pairs", ["half", "all"])
def test_siamese_loss_and_gradients(pairs):
    net = make_net(network="siamese", pairs=pairs, batch_size=(2, 2)).double()
    features = net(noise(4, 2).double(), [1] * 4)

    def judged(*pairs):
        return net.logits(*features[torch.tensor(pairs).T]).log_softmax(1)

    if pairs == "half":
        expected = F.nll_loss(judged((0, 1), (2, 3), (0, 3), (2, 1)), torch.tensor([1, 1, 0, 0]))
    else:  # the right partner comes first, and is to be picked out by its log-odds
        odds = [judged((a, a ^ 1), (a, a ^ 3)).diff()[:, 0] for a in range(4)]
        expected = F.cross_entropy(torch.stack(odds), torch.zeros(4, dtype=torch.long))
    assert_same_gradients(net, net.loss(features, torch.tensor([0, 0, 1, 1]), "pairs")["loss"], expected)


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
    layers = torch.stack([net.logits(x, b.flatten(1)) for x in a.flatten(1)])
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


def test_dropout_is_on_the_strips_and_only_in_training():
    net, features = make_net(dropout=0.5), torch.ones(40, 62, 8)
    net.hpm.data = torch.eye(8).repeat(62, 1, 1)
    assert net.embed(features).unique().tolist() == [0, 2] and net.eval().embed(features).unique().tolist() == [1]


def test_the_siamese_lrn_has_the_first_authors_constants():
    x = torch.full((1, 5, 2, 2), 100.0)
    assert make_net(network="siamese").shrink(x)[0, 2].item() == pytest.approx(100 / (2 + 1e-4 * 100**2) ** 0.75)
