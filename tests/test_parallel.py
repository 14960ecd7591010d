"""Several processes take the same steps as one."""

import socket
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, call, finish, newest, start

# With plain SGD, the change in the weights is the gradient.
SGD = [
    "model.optimizer=sgd",
    "model.momentum=0",
    "model.lr=0.01",
    "model.ce_lr=0.001",
    "model.reduce_lr=0.01",
    "model.batch_size=3,2",
]
STAGED = ["model.ce_iter=1", "model.reduce_dim=4", "model.reduce_iter=1", "model.batch_norm=True", "model.dropout=0.2"]
SIAMESE = ["model.network=siamese", "model.dropout=0.5"]


def assert_same_steps(work, arguments):
    call("train", *arguments, "model.model_name=one")
    call("train", *arguments, "model.model_name=zero", "model.total_iter=0", "model.reduce_dim=0")
    many, one, zero = (newest(work, name)["weights"] for name in ("GaitSet", "one", "zero"))
    assert not torch.equal(
        next(w for w in one.values() if w.dim() == 4), next(w for w in zero.values() if w.dim() == 4)
    )
    for name in one:
        step = (one[name] - zero.get(name, 0)).float().norm()
        assert (many[name] - one[name]).float().norm() <= 0.01 * step + 1e-6, name


@pytest.mark.parametrize(
    ("processes", "settings"), [(2, []), (4, STAGED), (2, SIAMESE)], ids=["2", "4 staged", "2 siamese"]
)
def test_gloo_processes(tiny, tmp_path, processes, settings):
    arguments = [*tiny, *SGD, *settings]
    said = finish(start("train", *arguments, f"model.processes={processes}")).err
    assert f"on {processes} × cpu" in said and "Warning" not in said
    assert_same_steps(tmp_path, arguments)


def test_two_torchrun_nodes_without_a_shared_disk(tiny, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    call("train", *tiny, *SGD, "model.total_iter=1")
    torchrun = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port} --node-rank".split()
    nodes = [
        subprocess.Popen(
            [sys.executable, *torchrun, str(rank), ROOT / "train.py", *tiny, *SGD, f"WORK_PATH={work}"],
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank, work in enumerate([tmp_path, tmp_path / "other"])
    ]
    assert "from iteration 1 to 2 on 2 × cpu" in [finish(node) for node in nodes][0].err
    assert not (tmp_path / "other").exists()
    assert_same_steps(tmp_path, [*tiny, *SGD])
