"""The motion network and its augmentation."""

import numpy as np
import pytest
import torch
from helpers import call, make_net, newest, noise, write_frames
from test_cleaning import grey

import data_loader
from data_loader import augment, walkers
from infer import Recognizer


def test_it_sees_a_frame_and_its_two_differences():
    net, frames, seen = make_net(network="motion"), noise(2, 3).float(), []
    net.stem.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0] * 255))
    larger = frames.repeat_interleave(2, 2).repeat_interleave(2, 3)
    torch.testing.assert_close(net(larger, [2]), net(frames, [2]))
    now, before, after = frames[..., 2:42].unbind(1)
    torch.testing.assert_close(seen[1], torch.stack([now, before - now, after - now], 1), atol=1e-4, rtol=0)


def test_each_row_has_weights_of_its_own_and_the_torso_counts_for_less():
    net, x = make_net(network="motion", neck=True).eval(), torch.randn(2, 8, 16, 5)
    expected = torch.stack([x[:, :, row].mT @ net.rows.weight[row] for row in range(16)], 1)
    torch.testing.assert_close(net.rows(x), expected.permute(0, 3, 1, 2))
    lengths = net.embed(net(noise(2, 3), [2])).view(32, -1).norm(dim=1)
    assert lengths.tolist() == pytest.approx(([1] * 2 + [0.6] * 8 + [1] * 6) * 2)


def test_distortions_are_alike_in_every_frame_and_on_every_process(store):
    frames = np.repeat(noise(1, 1).numpy(), 6, 0).reshape(2, 3, 64, 44)
    changed = [augment.distort(frames, np.random.default_rng(seed)) for seed in range(100)]
    assert all((x == x[0, 0]).all() for x in changed) and 70 < sum((x != frames).any() for x in changed) < 90
    opened, net = data_loader.Store(store), make_net(network="motion", distort=True, batch_size=(2, 2), frame_num=3)
    sampler = data_loader.sampling.Sampler(opened, opened.sequences, (), net, net.settings)
    assert (sampler.batch("triplet", slice(2, 4), 0).frames == sampler.batch("triplet", slice(4), 0).frames[6:]).all()
    assert data_loader.sampling.members(20, [], net, tempo=2)[10].tolist() == [10, 6, 14]


def test_its_recipe_resumes_bit_for_bit(tiny, tmp_path):
    command = ("train", "--preset", "motion", *tiny, "model.total_iter=4", "model.save_iter=2")
    call(*command)
    expected = newest(tmp_path, "motion")["weights"]
    (tmp_path / "checkpoint/motion/0000004.pt").unlink()
    assert "from iteration 2 " in call(*command).err
    torch.testing.assert_close(newest(tmp_path, "motion")["weights"], expected, rtol=0, atol=0)


def test_frames_go_by_their_numbers_and_one_is_enough(tiny, tmp_path):
    call("train", "--preset", "motion", *tiny)
    recognizer, masks = (
        Recognizer(tmp_path / "checkpoint/motion/0000002.pt"),
        np.array(walkers.render(1, "nm-01", 90, 12)),
    )
    write_frames(tmp_path / "clip", map(grey, masks), "{}.png")
    in_order, in_memory, as_text, one = (
        recognizer.embed(source).embeddings
        for source in (tmp_path / "clip", masks, masks[[0, 9, 10, 11, *range(1, 9)]], masks[:1])
    )
    assert (in_order == in_memory).all() and np.abs(as_text - in_order).max() > 1e-4 and np.isfinite(one).all()
