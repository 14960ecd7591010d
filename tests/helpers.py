import importlib
import io
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch

import config
import model
from data_loader import Store, studies, walkers

ROOT = Path(__file__).parent.parent
TINY = [
    "model.channels=2,4,4",
    "model.hidden_dim=8",
    "model.batch_size=2,2",
    "model.frame_num=2",
    "model.precision=fp32",
    "model.device=cpu",  # where runs repeat bit for bit, and any number of processes fit
]
POOLINGS = ("max", "mean", "median", "sum", "conv", "pixel", "frame")
NETWORKS = [{"set_pooling": kind} for kind in POOLINGS] + [
    {"gei": True}, {"mgp": False}, {"hpm_scales": 3, "hpm_shared": True, "batch_norm": True, "neck": True},
    {"stride": 2, "mgp": False, "pyramid": False}, {"network": "siamese"},
    {"network": "siamese", "set_pooling": "mean"}, {"network": "motion", "neck": True},
]  # fmt: skip


class Ran(NamedTuple):
    out: str
    err: str


def call(script, *args):
    """Run a script in this process, as from the command line."""
    out, err = io.StringIO(), io.StringIO()
    with patch.object(sys, "argv", [script, *map(str, args)]), redirect_stdout(out), redirect_stderr(err):
        importlib.import_module(script).main()
    return Ran(out.getvalue(), err.getvalue())


def refusal(script, *args):
    """The one message with which a script refuses."""
    try:
        call(script, *args)
    except SystemExit as error:
        assert isinstance(error.code, str) and "Traceback" not in error.code
        return error.code
    raise AssertionError(f"{script} did not refuse")


def start(script, *args, **options):
    command = [sys.executable, str(ROOT / f"{script}.py"), *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process):
    out, err = process.communicate(timeout=240)
    assert process.returncode == 0, err
    return Ran(out, err)


def wait_for(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.005)


def group_members(leader):
    """The live processes of a process group, with their command lines."""
    lines = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,pgid=,stat=,args="], text=True).splitlines()
    rows = [line.split(None, 3) for line in lines]
    return {int(pid): args for pid, group, state, args in rows if int(group) == leader and state[0] != "Z"}


def spawned(leader):
    return sorted(pid for pid, args in group_members(leader).items() if "spawn_main" in args)


def write_tree(root, subjects, conditions=("nm-01", "nm-05"), views=(0, 90), frames=3):
    for subject in subjects:
        for condition in conditions:
            for view in views:
                write_frames(
                    root / f"{subject:03d}" / condition / f"{view:03d}",
                    walkers.render(subject, condition, view, frames),
                )
    return root


def write_frames(folder, images, name="{:03d}.png", first=1):
    folder.mkdir(parents=True, exist_ok=True)
    for i, image in enumerate(images, first):
        image.save(folder / name.format(i))


def pretreating(raw, store, *more):
    return ("pretreatment", "--input_path", raw, "--output_path", store, "--worker_num", 1, *more)


def contents(store):
    store = Store(store)
    return {s[:3]: (store.read(s).tobytes(), s.breaks) for s in store.sequences}


def settings_of(**changes):
    overrides = {"channels": (4, 6, 8), "hidden_dim": 8} | changes
    return config.load(None, {f"model.{k}": v for k, v in overrides.items()})["model"]


def make_net(subjects=0, **changes):
    torch.manual_seed(0)
    net = model.network.build(settings_of(**changes))
    if subjects:
        net.prepare_training(subjects)
    return net


def runner_of(net, dtype=torch.float32, device="cpu", **changes):
    return model.runner.Runner(net, torch.device(device), dtype, settings_of(**changes))


def noise(*shape, seed=0):
    return torch.randint(256, (*shape, 64, 44), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))


def snapshot(folder):
    """Every byte under a folder."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_json(path):
    return json.loads(path.read_text())


def newest(work, name="GaitSet"):
    return torch.load(max((work / "checkpoint" / name).glob("0*.pt")))


class Bomb:
    """Unpickling this makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class Label(NamedTuple):
    role: str  # "gallery", or the name of a probe set
    subject: str
    view: str


def trial_of(labels):
    return studies.trial_of([studies.Set(label.role, label.view, (label,)) for label in labels])
