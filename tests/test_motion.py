"""The motion network and its augmentation."""

import numpy as np
import torch
from helpers import call, make_net, newest, noise, write_frames
from test_cleaning import grey

import data_loader
from data_loader import augment, walkers
from infer import Recognizer


def test_its_streams_see_a_frame_alone_or_with_its_two_differences():
    net, frames, seen = make_net(network="motion"), noise(2, 3).float(), []
    larger = frames.repeat_interleave(2, 2).repeat_interleave(2, 3)
    torch.testing.assert_close(net(larger, [2]), net(frames, [2]))
    for stream in net.streams:
        stream.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].mT * 255))
    net(frames, [2])
    now, before, after = frames[..., 2:42].unbind(1)
    window = torch.stack([now, before - now, after - now], 1)
    torch.testing.assert_close(seen, [window[:, :1], window, window], atol=1e-4, rtol=0)


def test_each_row_has_weights_of_its_own_and_each_stream_its_reach():
    net, x = make_net(network="motion", channels=(16, 16, 16)), torch.randn(2, 16, 5, 16)
    rows = net.streams[0][-1]
    expected = torch.stack([x[..., row].mT @ rows.weight[row] for row in range(16)], 3)
    torch.testing.assert_close(rows(x), expected.transpose(1, 2))
    frames = noise(2, 3)
    bald = torch.cat([0 * frames[:, :, :2], frames[:, :, 2:]], 2)
    changed = (net(frames, [2]) != net(bald, [2])).any(2).view(3, 16)
    assert changed.sum(1).tolist() == [4, 5, 3]


def test_other_tempos_are_alike_on_every_process(store):
    tempos = augment.retime(1000, np.random.default_rng(0))
    assert set(tempos) == {0.5, 1, 1.5, 2} and 700 < tempos.count(1) < 800
    opened, net = data_loader.Store(store), make_net(network="motion", retime=True, batch_size=(4, 4), frame_num=3)
    sampler = data_loader.sampling.Sampler(opened, opened.sequences, (), net, net.settings)
    assert (sampler.batch("triplet", slice(2, 16), 0).frames == sampler.batch("triplet", slice(16), 0).frames[6:]).all()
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
