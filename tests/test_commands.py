"""The config, the layout's rules, the demo and the installed package."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, TINY, call, refusal
from tqdm import tqdm

import cli
import config

SCRIPTS = ("pretreatment", "train", "test", "experiments", "infer")


@pytest.mark.parametrize(
    ("pair", "cause"),
    [
        ("model.totl_iter=5", "nearest is model.total_iter"),
        ("lr=1", "nearest is model.lr"),
        ("model.lr=fast", "model.lr must be a number above 0, not 'fast'"),
        ("model.lr=nan", "model.lr must be"),
        ("model.batch_size=8", "model.batch_size must be 2 values"),
        ("model.mgp=maybe", "True or False"),
        ("model.set_pooling=min", "one of max, mean"),
        ("model.model_name=../x", "a plain name"),
        ("model.seed", "model.seed=VALUE"),
    ],
)
def test_mistakes_in_the_config(pair, cause):
    assert cause in refusal("train", "--set", pair)


def test_mistakes_made_by_editing_the_dict(monkeypatch):
    monkeypatch.setitem(config.conf["model"], "hidden_dim", "256")
    assert "model.hidden_dim must be a whole number" in refusal("train")
    monkeypatch.undo()
    monkeypatch.setitem(config.conf["model"], "margn", 1)
    assert "nearest is model.margin" in refusal("train")


def test_set_wins_over_a_preset():
    model = config.load("oumvlp", cli.parse(["model.batch_size=(4, 4)", "model.mgp=false"]))["model"]
    assert (model["batch_size"], model["mgp"], model["channels"]) == ((4, 4), False, (64, 128, 256))


def test_every_key_has_a_comment_and_the_docs_name_every_preset_and_experiment():
    import experiments

    source = (ROOT / "config.py").read_text("utf-8")
    assert [key for key in config.KEYS if not re.search(rf'"{key.split(".")[-1]}": .*  # \w', source)] == []
    docs = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in (*config.PRESETS, *experiments.EXPERIMENTS) if f"`{name}`" not in docs] == []


def test_no_script_imports_a_script_and_no_network_the_fast_path():
    for path in ROOT.glob("*.py"):
        assert not re.search(rf"(?m)^\s*(from|import) ({'|'.join(SCRIPTS)})\b", path.read_text("utf-8")), path
    for path in ROOT.glob("model/network/*.py"):
        assert not re.search(r"(?m)^\s*(from|import) .*\b(fast|runner)\b", path.read_text("utf-8")), path


def test_make_says_when_python_is_too_old(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 11, 2)")
    command = ["make", "demo", f"PYTHON={sys.executable}", f"VENV={tmp_path / 'venv'}"]
    ran = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert "needs Python 3.14 or later, and this is 3.11" in ran.stderr and not (tmp_path / "venv").exists()


def test_progress_is_a_line_now_and_then_without_a_terminal(monkeypatch):
    clock, file = [0], io.StringIO()
    monkeypatch.setattr(cli.time, "monotonic", lambda: clock[0])
    stream = cli.SparseProgress(file)
    for clock[0] in tqdm(range(100), file=stream, mininterval=0, miniters=1):  # noqa: B020
        pass
    print("done", file=stream)
    assert (
        "\r" not in file.getvalue() and len(file.getvalue().splitlines()) == 4 and file.getvalue().endswith("\ndone\n")
    )


def test_no_script_loads_torch_before_it_must():
    code = f"import sys, {', '.join(SCRIPTS)}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_the_packages_know_neither_each_other_nor_the_config():
    for path in [*ROOT.glob("model/**/*.py"), *ROOT.glob("data_loader/**/*.py")]:
        assert not re.search(r"(?m)^\s*(from|import) \.*(config|model|data_loader)\b", path.read_text("utf-8")), path


def test_training_beats_the_untrained_network_on_unseen_walkers(tmp_path):
    run = [
        "--preset",
        "demo",
        "--set",
        f"WORK_PATH={tmp_path}",
        "data.walkers=14",
        "data.pid_num=8",
        "data.test_frames=3",
    ]
    run += ["model.channels=8,16,32", "model.frame_num=2", "model.precision=fp32"]
    call("pretreatment", *run)
    scores = []
    for steps in (0, 150):
        call("train", *run, f"model.total_iter={steps}")
        assert "synthetic" in call("test", "--json", tmp_path / "r.json", *run).out
        scores.append(json.loads((tmp_path / "r.json").read_text())["rank1"]["NM"]["mean"])
    assert scores[1] > scores[0] + 15


def test_the_wheel_holds_only_gaitset_and_runs_elsewhere(tmp_path):
    shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "work", "build", "*.egg-info"))
    (tmp_path / "source/work").mkdir()
    for weights in ROOT.glob("work/*.pt"):
        shutil.copy(weights, tmp_path / "source/work")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, tmp_path / "source"]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"gaitset"}
        wheel.extractall(tmp_path / "site")
    entries = next(tmp_path.glob("site/*.dist-info/entry_points.txt")).read_text()
    assert all(f"gaitset-{script} = gaitset.{script}:main" in entries for script in SCRIPTS)
    arguments = ["--preset", "demo", "--set", *TINY, "data.walkers=3", "data.pid_num=2", "model.total_iter=1"]
    code = "; ".join(f"import gaitset.{script}" for script in SCRIPTS) + "".join(
        f"; gaitset.{s}.main()" for s in SCRIPTS[:3]
    )
    code += "; gaitset.infer.Recognizer('pretrained'); gaitset.infer.Recognizer('fast')"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    ran = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert "===Rank-1" in ran.stdout and ran.returncode == 0, ran.stderr
    assert (tmp_path / "work/checkpoint/demo/0000001.pt").exists()
