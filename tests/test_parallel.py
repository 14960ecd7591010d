"""Several processes take the same steps as one."""

import os
import socket
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
from helpers import ROOT, call, finish, newest, start

import config
import pipeline
from model import devices
from model.training import parallel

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
    ("processes", "settings"),
    [(2, ["model.network=motion", "model.retime=True"]), (4, STAGED), (2, SIAMESE)],
    ids=["2 motion", "4 staged", "2 siamese"],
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


@pytest.mark.parametrize("ending", [None, parallel.Stopped, RuntimeError])
def test_ranks_on_gpus_leave_together_unless_one_fails(ending, monkeypatch):
    events = []
    monkeypatch.setattr(devices, "available", lambda *_, **__: [torch.device("cuda", i) for i in range(2)])
    monkeypatch.setattr(os, "environ", {})
    for owner, names in (
        (torch.cuda, "set_device synchronize"),
        (dist, "init_process_group barrier destroy_process_group"),
    ):
        for name in names.split():
            monkeypatch.setattr(owner, name, lambda *_, name=name, **__: events.append(name))

    def work(world):
        events.append(str(world.device))
        if ending:
            raise ending

    with pytest.raises(ending) if ending else nullcontext():
        parallel.take_part(work, "auto", 1, 2, 1, 2)
    leaving = [] if ending is RuntimeError else ["synchronize", "barrier", "destroy_process_group"]
    assert events == ["set_device", "init_process_group", "cuda:1", *leaving]
    assert os.environ["GLOO_SOCKET_IFNAME"] in ("lo", "lo0")
    os.environ.clear()
    parallel.take_part(events.append, "auto", 1, 4, 1, 2)  # on two machines, which loopback does not join
    assert "GLOO_SOCKET_IFNAME" not in os.environ


@pytest.mark.parametrize(("cards", "dtype"), [((8, 9), "bf16"), ((8, 7), "fp16"), ((7, 6, 8), "fp32")])
def test_unlike_gpus_agree_on_a_precision(cards, dtype, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (cards[device.index], 0))
    natives = [devices.native(torch.device("cuda", i)) for i in range(len(cards))]
    assert devices.training_precision("auto", natives) == dtype


def test_a_card_without_kernels_is_named(monkeypatch, capsys):
    answers = {"is_available": True, "device_count": 1, "get_arch_list": ["sm_75", "sm_120"]}
    for name, answer in (answers | {"get_device_capability": (6, 1), "get_device_name": "GTX 1080"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(devices, "cuda_fault", devices.cuda_fault.__wrapped__)
    assert devices.available()[0].type != "cuda" and "no kernels for the GTX 1080" in capsys.readouterr().err


def test_checkpoints_hold_only_the_cpus_tensors(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cpu", lambda x: torch.zeros(x.shape))  # meta tensors stand in for a GPU's
    elsewhere = torch.zeros(2, device="meta")
    run = pipeline.run_of(config.load(None, {"WORK_PATH": str(tmp_path)}))
    run.save({"iteration": 1, "weights": {"a": elsewhere}, "optimizer": {"state": {0: [elsewhere]}}}, True, False)
    state = newest(tmp_path)
    assert state["weights"]["a"].is_cpu and state["optimizer"]["state"][0][0].is_cpu
