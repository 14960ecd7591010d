"""Real kills of real processes, full disks, and two runs at once."""

import os
import signal
import threading
import time

import pytest
import torch
from helpers import (
    call,
    contents,
    finish,
    group_members,
    newest,
    pretreating,
    refusal,
    spawned,
    start,
    wait_for,
    write_tree,
)

from data_loader import DataError, Store, files
from data_loader.raw import workers

resource = pytest.importorskip("resource", reason="these faults need POSIX")


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Enough raw frames to interrupt their pretreatment, and what it should give."""
    folder = tmp_path_factory.mktemp("many")
    write_tree(folder / "raw", [1], views=range(0, 181, 18), frames=30)
    for subject in range(2, 12):
        (folder / f"raw/{subject:03d}").symlink_to(folder / "raw/001")
    call(*pretreating(folder / "raw", folder / "store"))
    return folder / "raw", contents(folder / "store")


def size(path):
    return path.stat().st_size if path.exists() else 0


def disk_of(limit):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))


def ended(process, *words):
    _, err = process.communicate(timeout=120)
    assert process.returncode != 0 and "Traceback" not in err and all(word in err for word in words), err
    wait_for(lambda: not group_members(process.pid))


@pytest.mark.parametrize("fault", ["kill", "term", "ctrl-c", "worker", "disk"])
def test_pretreatment_carries_on(many, tmp_path, fault):
    raw, expected = many
    limit = disk_of(1_000_000) if fault == "disk" else None
    process = start(*pretreating(raw, tmp_path, "--worker_num", 2), start_new_session=True, preexec_fn=limit)
    if fault != "disk":
        wait_for(lambda: size(tmp_path / "journal.jsonl") > 500, process)
    if fault == "worker":
        os.kill(spawned(process.pid)[0], signal.SIGKILL)
    elif fault == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    elif fault != "disk":
        process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
    ended(process, {"kill": "", "worker": "worker process died", "disk": str(tmp_path)}.get(fault, "Stopped"))
    with pytest.raises(DataError, match="has not finished"):
        Store(tmp_path)
    assert "unchanged" in call(*pretreating(raw, tmp_path)).out
    assert contents(tmp_path) == expected


def die_while_answering(job):
    def kill():
        time.sleep(0.001 * job)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=kill).start()
    return bytes(50_000_000)


def test_a_worker_that_dies_halfway_through_its_answer():
    with pytest.raises(DataError, match="worker process died"):
        list(workers.ordered_map(die_while_answering, range(20, 60), 2))


@pytest.mark.parametrize("survivors", range(4))
def test_an_update_can_stop_between_any_two_of_its_last_steps(tmp_path, monkeypatch, survivors):
    raw, store = write_tree(tmp_path / "raw", [1, 2]), tmp_path / "store"
    call(*pretreating(raw, store))
    (raw / "001/nm-01/000/001.png").unlink()
    left = iter(range(survivors))

    def mortal(function):
        def attempt(path, *args, **options):
            if os.path.exists(path) and next(left, None) is None:
                raise KeyboardInterrupt
            return function(path, *args, **options)

        return attempt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "replace", mortal(os.replace))
        patch.setattr(os, "unlink", mortal(os.unlink))
        call(*pretreating(raw, store, "--prune"))
    assert len(contents(store)) == 8
    call(*pretreating(raw, store, "--prune"))
    call(*pretreating(raw, tmp_path / "fresh"))
    assert contents(store) == contents(tmp_path / "fresh") and len(list(store.glob("frames-*"))) == 1


def test_training_killed_again_and_again_ends_the_same(tiny, tmp_path):
    arguments = [*tiny, "model.total_iter=150", "model.ce_iter=20", "model.dropout=0.1", "model.log_iter=1"]
    log = tmp_path / "checkpoint/GaitSet/log.jsonl"
    for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        before = size(log)
        process = start(
            "train", *arguments, f"model.save_iter={1 if number == signal.SIGKILL else 999}", start_new_session=True
        )
        wait_for(lambda before=before: size(log) > before + 1000, process)
        process.send_signal(number)
        ended(process, "" if number == signal.SIGKILL else "Saved iteration")
        if number != signal.SIGKILL:
            assert newest(tmp_path)["iteration"] == len(log.read_text().splitlines())
    call("train", *arguments)
    call("train", *arguments, "model.model_name=alone")
    torch.testing.assert_close(newest(tmp_path)["weights"], newest(tmp_path, "alone")["weights"], rtol=0, atol=0)


def test_training_on_a_full_disk(tiny, tmp_path):
    call("train", *tiny)
    ended(start("train", *tiny, "model.total_iter=4", start_new_session=True, preexec_fn=disk_of(20_000)), "0000004.pt")
    assert [path.name for path in (tmp_path / "checkpoint/GaitSet").glob("0*")] == ["0000002.pt"]
    assert "from iteration 2" in call("train", *tiny, "model.total_iter=4").err


@pytest.mark.parametrize("fault", ["rank", "parent", "ctrl-c"])
def test_no_rank_is_left_behind(tiny, tmp_path, fault):
    process = start("train", *tiny, "model.total_iter=99999", "model.processes=2", start_new_session=True)
    wait_for(lambda: size(tmp_path / "checkpoint/GaitSet/log.jsonl"), process)
    assert "Another run is writing" in refusal("train", *tiny)
    if fault == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        os.kill(spawned(process.pid)[1] if fault == "rank" else process.pid, signal.SIGKILL)
    ended(process, {"rank": "died", "parent": "", "ctrl-c": "Saved iteration"}[fault])


def test_a_mistake_on_several_ranks_is_one_message(tiny):
    process = start("train", *tiny, "model.batch_size=8,2", "model.processes=2")
    assert process.communicate()[1].count("\n") == 1 and process.returncode == 1


def test_a_second_pretreatment_keeps_out(raw, store, tmp_path):
    with files.locked(tmp_path):
        ended(start(*pretreating(raw, tmp_path), start_new_session=True), "Another run is writing")
    finish(start(*pretreating(raw, tmp_path, "--worker_num", 3)))
    assert (tmp_path / "frames-0.u8").read_bytes() == (store / "frames-0.u8").read_bytes()
