"""Ordinary slips lose no work, and score no training subject. All through the commands."""

import os
import shutil
import signal
import sys
import zipfile

import numpy as np
import pytest
import torch
from helpers import (
    call,
    contents,
    finish,
    newest,
    pretreating,
    read_json,
    refusal,
    snapshot,
    start,
    wait_for,
    write_frames,
    write_tree,
)
from PIL import PngImagePlugin

from data_loader import Store, walkers
from infer import Recognizer


@pytest.fixture
def made(tmp_path):
    """A raw tree, and its store."""
    call(*pretreating(write_tree(tmp_path / "raw", [1, 2]), tmp_path / "store"))
    return tmp_path / "raw", tmp_path / "store"


def test_part_of_the_raw_folder_is_away(made):
    raw, store = made
    before = snapshot(store)
    shutil.rmtree(raw / "002")
    write_tree(raw, [3])
    message = refusal(*pretreating(raw, store))
    assert "4 of its 8 sequences" in message and "--prune" in message and snapshot(store) == before
    call(*pretreating(raw, store, "--prune"))
    assert {name[0] for name in contents(store)} == {"001", "003"}


@pytest.mark.parametrize("files", ["*.png", "002.png"])
@pytest.mark.parametrize("content", [b"", b"placeholder"])
def test_raw_files_that_have_become_placeholders(made, content, files):
    raw, store = made
    before = snapshot(store)
    for path in (raw / "001/nm-01/000").glob(files):
        path.write_bytes(content)
    assert "1 of its 8 sequences would lose frames" in refusal(*pretreating(raw, store))
    assert snapshot(store) == before


def test_another_input_with_the_same_names(made, tmp_path):
    raw, store = made
    before, other = contents(store), shutil.copytree(raw, tmp_path / "other")
    write_frames(other / "001/nm-01/000", walkers.render(9, "x", 0, 3))
    assert "another input" in refusal(*pretreating(other, store)) and contents(store) == before
    call(*pretreating(write_tree(shutil.copytree(raw, tmp_path / "moved"), [3]), store))  # the same frames, and more
    assert contents(store).items() > before.items()
    write_frames(tmp_path / "moved/001/nm-01/000", walkers.render(9, "x", 0, 3))  # an edit of its own input is meant
    call(*pretreating(tmp_path / "moved", store))
    assert contents(store)["001", "nm-01", "000"] != before["001", "nm-01", "000"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_rerun_leaves_the_finished_store_open(made, tmp_path, number):
    raw, store = made
    before = contents(store)
    write_tree(raw, [3], frames=60)
    for subject in range(4, 200):
        (raw / f"{subject:03d}").symlink_to(raw / "003")
    process = start(*pretreating(raw, store))
    wait_for(lambda: (store / "journal.jsonl").exists() and (store / "journal.jsonl").stat().st_size, process)
    process.send_signal(number)
    process.communicate()
    assert contents(store) == before


def short_of_memory(*_, **__):
    raise MemoryError


@pytest.mark.parametrize("error", [MemoryError(), OSError("out of memory when reading image file"), OSError(5, "I/O")])
def test_a_fault_of_the_machine_skips_no_frame(made, tmp_path, monkeypatch, error):
    def fail(_):
        raise error

    raw, store = made
    with monkeypatch.context() as patch:
        patch.setattr(PngImagePlugin.PngImageFile, "load", fail)
        message = refusal(*pretreating(raw, tmp_path / "new"))
    assert "unreadable" not in message and ("memory" in message or "I/O" in message)
    call(*pretreating(raw, tmp_path / "new"))
    assert contents(tmp_path / "new") == contents(store)


def test_a_lack_of_memory_is_no_verdict_on_a_file(made, tiny, checkpoints, tmp_path, monkeypatch):
    def allocation_fails(*_, **__):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4 bytes.")

    raw, weights = made[0], ["--checkpoint", checkpoints["gaitset"]]
    call("train", *tiny)
    call("infer", "embed", raw, "--output", tmp_path / "g.npz", *weights)
    for owner, name, fault, command in [
        (torch, "load", allocation_fails, ("train", *tiny)),
        (np, "load", short_of_memory, ("infer", "identify", raw, "--gallery", tmp_path / "g.npz", *weights)),
        (zipfile.ZipFile, "open", short_of_memory, pretreating(shutil.make_archive(raw, "zip", raw), tmp_path / "z")),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, fault)
            assert "ran out of memory" in refusal(*command)


def test_any_changed_character_of_the_index_is_noticed(made):
    index = made[1] / "index.json"
    data = index.read_bytes()
    for at in range(len(data)):
        index.write_bytes(data[:at] + bytes([data[at] ^ 3]) + data[at + 1 :])
        with pytest.raises(ValueError, match="index.json"):
            Store(made[1])


@pytest.mark.parametrize(("method", "name"), [(9, "Deflate64"), (99, "AES")])
def test_a_zip_that_python_cannot_read_is_called_what_it_is(made, tmp_path, method, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(made[0] / "001/nm-01/000/001.png", "001/nm-01/000/001.png")
        archive.infolist()[0].compress_type = method
    message = refusal(*pretreating(tmp_path / "a.zip", tmp_path / "new"))
    assert name in message and "Unpack it" in message and "damaged" not in message


def test_an_output_replaces_only_its_own_kind(made, tiny, checkpoints, tmp_path):
    (raw, store), weights = made, ["--checkpoint", checkpoints["gaitset"]]
    commands = {
        "g.npz": ("infer", "embed", raw, *weights, "--output"),
        "results.json": ("test", *tiny, *weights, "--json"),
        "answers.json": ("infer", "identify", raw, "--gallery", raw, *weights, "--json"),
        "gei.json": ("experiments", "gei", *tiny, "--json"),
    }
    for name, command in [*commands.items()] * 2:
        call(*command, tmp_path / name)
    shutil.copy(checkpoints["gaitset"], tmp_path / "w.pt")
    np.savez(tmp_path / "mine.npz", x=1)
    (tmp_path / "mine.csv").write_text("a,b\n")
    before = snapshot(tmp_path)
    others = [*commands, "w.pt", "mine.npz", "mine.csv", "store/index.json", "raw/001/nm-01/000/001.png"]
    commands |= {"a.onnx": ("infer", "export", *weights, "--output"), "a.log": (*pretreating(raw, store), "--log_file")}
    for own, command in commands.items():
        for other in set(others) - {own}:
            message = refusal(*command, tmp_path / other)
            assert "is there already" in message or "must end in" in message
    assert snapshot(tmp_path) == before


def test_embed_drops_nobody_from_a_gallery(made, checkpoints, tmp_path):
    raw, options = made[0], ["--output", tmp_path / "g.npz", "--checkpoint", checkpoints["gaitset"]]
    call("infer", "embed", raw, *options)
    shutil.rmtree(raw / "002")
    assert "--overwrite" in refusal("infer", "embed", raw, *options) and len(np.load(tmp_path / "g.npz")["names"]) == 8
    call("infer", "embed", raw, *options, "--overwrite")
    assert len(np.load(tmp_path / "g.npz")["names"]) == 4


def test_each_split_has_a_results_file_of_its_own(tiny, checkpoints, tmp_path):
    for more in ([], [], ["data.pid_num=75"], ["data.dataset=synthetic", "data.pid_num=5"]):
        call("test", "--checkpoint", checkpoints["gaitset"], *tiny, *more)
    assert len({read_json(path)["title"] for path in (tmp_path / "results").iterdir()}) == 3


def test_a_kept_best_checkpoint_is_never_replaced(tiny, tmp_path):
    command, folder = ("train", *tiny, "model.valid_iter=1", "model.save_iter=1"), tmp_path / "checkpoint/GaitSet"
    call(*command)
    best = torch.load(folder / "best.pt") | {"best": 100.5, "iteration": 2}
    torch.save(best, folder / "best.pt")
    kept = (folder / "best.pt").read_bytes()
    call(*command, "model.total_iter=3")
    assert (folder / "best.pt").read_bytes() == kept
    for path in sorted(folder.glob("0*.pt"))[1:]:  # as after a kill
        path.unlink()
    call(*command)
    assert kept in snapshot(folder).values()
    for path in folder.glob("0*.pt"):  # to save space
        path.unlink()
    torch.save(best, folder / "best.pt")
    assert "best.pt" in refusal(*command, "model.seed=1") and (folder / "best.pt").read_bytes() == kept


def test_a_run_carries_on_without_the_file_that_it_started_from(tiny, checkpoints, tmp_path):
    first = shutil.copy(checkpoints["gaitset"], tmp_path / "first.pt")
    command = ("train", *tiny, "model.hidden_dim=256", f"model.start_from={first}")  # the file's is 8
    call(*command)
    moved = first.rename(tmp_path / "moved.pt")
    assert "from iteration 2 to 3" in call(*command, "model.total_iter=3").err
    assert "from iteration 3 to 4" in call(*command, "model.total_iter=4", f"model.start_from={moved}").err
    assert "start_from was" in refusal(*command, "model.total_iter=5", f"model.start_from={checkpoints['siamese']}")


def test_subjects_seen_in_training_are_refused(tiny, checkpoints):
    command = ("test", "--checkpoint", checkpoints["gaitset"], *tiny, "data.pid_num=2")
    assert "003, 004" in refusal(*command)
    assert "003, 004" in refusal(*command, "data.dataset=synthetic")  # the frames give them away
    assert "SEEN IN TRAINING" in call(*command, "--allow_seen").out


def test_a_renamed_subject_is_known_by_any_sequence(raw, tiny, checkpoints, tmp_path):
    for subject, renamed in (("001", "080"), ("075", "075")):
        for condition in ("nm-01", "bg-01"):
            shutil.copytree(raw / subject / condition, tmp_path / "raw" / renamed / condition)
    call(*pretreating(tmp_path / "raw", tmp_path / "store"))
    assert "(080)" in refusal(
        "test", "--checkpoint", checkpoints["gaitset"], *tiny, f"data.dataset_path={tmp_path}/store"
    )


def test_validation_subjects_are_new_to_the_weights_that_a_run_starts_from(tiny, checkpoints, tmp_path):
    command = ("train", *tiny, "model.valid_iter=2")
    assert "2 of the validation subjects" in refusal(*command, f"model.start_from={checkpoints['gaitset']}")
    call(*command)
    again = [f"model.start_from={tmp_path}/checkpoint/GaitSet/best.pt", "model.model_name=again"]
    assert "from iteration 0" in call(*command, *again).err  # they were only validated on


def test_unknown_subjects_stay_unknown_and_known_ones_stay_known(tiny, checkpoints, tmp_path):
    from test_checkpoints import foreign

    torch.save(foreign(torch.load(checkpoints["gaitset"])["weights"], "opengait"), tmp_path / "theirs.pt")
    for total in (1, 2):
        call("train", *tiny, f"model.start_from={tmp_path}/theirs.pt", f"model.total_iter={total}")
        assert "does not say" in call("test", *tiny).err
    second = [*tiny, "model.model_name=second", "data.pid_num=2", f"model.start_from={tmp_path}/first.pt"]
    shutil.copy(checkpoints["gaitset"], tmp_path / "first.pt")
    call("train", *second, "model.total_iter=1")
    shutil.copy(tmp_path / "theirs.pt", tmp_path / "first.pt")
    call("train", *second)
    assert [subject for _, subject, _ in newest(tmp_path, "second")["seen"]] == ["001", "002", "003", "004"]


def test_a_partitions_missing_subjects_are_counted(tiny, checkpoints, tmp_path):
    command = ("test", "--checkpoint", checkpoints["gaitset"], *tiny, f"data.partition={tmp_path}/split.json")
    (tmp_path / "split.json").write_text('{"TRAIN_SET": [1, 2, 9], "TEST_SET": [75, 76, 98, 99]}')
    assert "2 of its 3 training subjects and 2 of its 4 test subjects" in call(*command).out
    (tmp_path / "split.json").write_text('{"TRAIN_SET": [1, 2], "TEST_SET": [98, 99]}')
    message = refusal(*command)
    assert "It tests 98, 99" in message and "has 001, 002" in message and "pid_num" not in message


@pytest.mark.parametrize(
    "arguments",
    [
        {"distance": "cosine"},
        {"precision": "int8"},
        {"workers": -1},
        {"workers": "2"},
        {"checkpoint": None},
        {"checkpoint": "."},
    ],
    ids=str,
)
def test_bad_arguments_raise_value_errors(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        Recognizer(**arguments)


def test_bad_arguments_of_identify(made, checkpoints, tmp_path):
    identify = Recognizer(checkpoints["gaitset"]).identify
    good = {"probe": made[0], "gallery": made[0]}
    for bad in (
        {"top": 0},
        {"top": "3"},
        {"threshold": None},
        {"threshold": np.nan},
        {"probe": 3},
        {"probe": tmp_path / "no"},
        {"gallery": None},
        {"gallery": tmp_path / "no.npz"},
    ):
        with pytest.raises(ValueError):
            identify(**good | bad)


@pytest.mark.skipif(torch.cuda.is_available() or sys.platform == "win32", reason="needs a machine without a GPU")
def test_an_nvidia_card_that_torch_cannot_use(tiny, tmp_path):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: GeForce GTX 1080'\n")
    tool.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "0"}
    first, *_ = finish(start("train", *tiny, "model.device=auto", env=environment)).err.splitlines()
    assert "has an NVIDIA card" in first and "--index-url" in first
    assert "model.device is cuda" in refusal("train", *tiny, "model.device=cuda")
    assert "on 1 × cpu" in call("train", *tiny, "model.device=cpu", "model.total_iter=3").err


def test_what_was_unreadable_gets_another_try(made, tmp_path, monkeypatch):
    def fail(image):
        raise SyntaxError

    raw, store = made
    load, calls = PngImagePlugin.PngImageFile.load, iter(range(1))
    with monkeypatch.context() as patch:
        patch.setattr(PngImagePlugin.PngImageFile, "load", lambda x: (load if next(calls, None) is None else fail)(x))
        assert "1 frames: unreadable" in call(*pretreating(raw, tmp_path / "new")).out
    call(*pretreating(raw, tmp_path / "new"))
    assert contents(tmp_path / "new") == contents(store)
