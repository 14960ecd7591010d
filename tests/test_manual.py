"""The manual's new network, added to a copy of the project as its page says."""

import re
import shlex
import shutil
import subprocess
import sys

import torch
from helpers import ROOT, TINY


def test_adding_a_network(tmp_path, raw, store):
    for name in ("model", "data_loader"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for path in ROOT.glob("*.py"):
        shutil.copy(path, tmp_path)
    page = (ROOT / "docs/networks.md").read_text("utf-8")
    network, line, key = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "model/network/residual.py").write_text(network, "utf-8")
    for name, after, added in [
        ("model/network/__init__.py", "import GaitSet\n", re.search(r"`(from \.\w+ import \w+)`", page)[1] + "\n"),
        ("model/network/__init__.py", '"gaitset": GaitSet,\n', line),
        ("config.py", '    "model": {\n', key),
    ]:
        (tmp_path / name).write_text((tmp_path / name).read_text("utf-8").replace(after, after + added), "utf-8")

    def run(command):
        ran = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    train, test = (shlex.split(command)[1:] for command in re.findall(r"python (?:train|test)\.py .*", page))
    small = [*TINY, f"data.dataset_path={store}", "data.pid_num=5", "model.total_iter=3"]
    run([*train, *small])
    path = tmp_path / "work/checkpoint/residual/0000003.pt"
    assert [name for name in torch.load(path)["weights"] if "second.w" in name] == ["blocks.0.second.weight"]
    assert "===Rank-1" in run([*test, *small])
    assert run(["infer.py", "identify", raw / "076/nm-05/090", "--gallery", raw, "--checkpoint", path]).startswith(
        "090: 076 ("
    )
