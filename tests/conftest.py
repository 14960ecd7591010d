import os
import signal

os.environ["OMP_NUM_THREADS"] = "1"  # the tests' networks are tiny, and several tests run at once

import pytest
from helpers import TINY, call, pretreating, write_tree

CONDITIONS = ("nm-01", "nm-02", "nm-05", "bg-01", "bg-02", "cl-01", "cl-02")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job, and all it starts, ignores Ctrl-C


@pytest.fixture(autouse=True)
def default_sigterm():
    yield
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


@pytest.fixture(scope="session")
def raw(tmp_path_factory):
    """Walkers with CASIA-B's numbers: 1 to 5 train in every split, and 75 to 77 test."""
    return write_tree(tmp_path_factory.mktemp("raw"), [1, 2, 3, 4, 5, 75, 76, 77], CONDITIONS, (0, 18, 90), 4)


@pytest.fixture(scope="session")
def store(raw, tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    call(*pretreating(raw, path))
    return path


@pytest.fixture
def tiny(store, tmp_path):
    """Arguments for a tiny run. More KEY=VALUE pairs may follow them."""
    return ["--set", f"WORK_PATH={tmp_path}", f"data.dataset_path={store}", *TINY, "model.total_iter=2"]


@pytest.fixture(scope="session")
def checkpoints(store, tmp_path_factory):
    work = tmp_path_factory.mktemp("trained")
    for name in ("gaitset", "siamese"):
        settings = [f"WORK_PATH={work}", f"data.dataset_path={store}", *TINY, "model.total_iter=2"]
        call("train", "--set", *settings, f"model.network={name}", f"model.model_name={name}")
    return {name: work / "checkpoint" / name / "0000002.pt" for name in ("gaitset", "siamese")}
