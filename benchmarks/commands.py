"""Time every command as users call it, from start to exit, on a small and a large input."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import config
import experiments

type Commands = Iterator[tuple[str, list[object]]]
SHIPPED = ["--checkpoint", "pretrained"]


def python(*words: object, folder: Path = Path(config.__file__).parent) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, words)], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def on_raw(raw: Path, work: Path, large: bool) -> Commands:
    """One subject of `raw`, or up to 32."""
    tree = work / "raw"
    for folder in sorted(raw.iterdir())[: 32 if large else 1]:
        shutil.copytree(folder, tree / folder.name)
    python("-m", "py7zr", "c", "raw.7z", "raw", folder=work)
    packed = {kind: shutil.make_archive(str(tree), kind, tree) for kind in ("zip", "gztar")}
    for kind, source in ({"tree": tree, "7z": work / "raw.7z"} | packed).items():
        yield f"pretreatment.py, {kind}", ["pretreatment.py", "--input_path", source, "--output_path", work / kind]
    yield "pretreatment.py, unchanged", ["pretreatment.py", "--input_path", tree, "--output_path", work / "tree"]
    for kind, source in (("raw frames", tree), ("a store", work / "tree")):
        yield f"infer.py embed, {kind}", ["infer.py", "embed", source, "--output", work / "a.npz", *SHIPPED]
    probe = tree if large else min(tree.glob("*/*/*"))
    yield "infer.py identify", ["infer.py", "identify", probe, "--gallery", work / "a.npz", *SHIPPED]
    subject = min(tree.iterdir()).name
    saved: list[object] = ["--gallery", work / "a.npz", *SHIPPED]
    yield "infer.py verify", ["infer.py", "verify", min(tree.glob("*/*/*")), "--subject", subject, *saved]
    yield "infer.py enroll", ["infer.py", "enroll", min(tree.glob("*/*/*")), "--subject", "new", *saved]
    yield "infer.py remove", ["infer.py", "remove", "new", *saved]
    yield "infer.py show", ["infer.py", "show", tree, "--output", work / "a.png"]
    if not large:
        yield "infer.py export", ["infer.py", "export", "--output", work / "a.onnx", *SHIPPED]


def on_video(video: Path, work: Path, large: bool) -> Commands:
    """One video, or four copies of it."""
    for subject in range(4 if large else 1):
        (work / f"people/{subject}").mkdir(parents=True)
        shutil.copy(video, work / f"people/{subject}")
    yield "pretreatment.py, videos", ["pretreatment.py", "--input_path", work / "people", "--output_path", work / "s"]
    yield "infer.py embed, videos", ["infer.py", "embed", work / "people", "--output", work / "a.npz", *SHIPPED]
    yield "infer.py identify, a video", ["infer.py", "identify", video, "--gallery", work / "a.npz", *SHIPPED]
    yield "infer.py show, a video", ["infer.py", "show", video, "--output", work / "a.png"]


def on_store(store: Path, work: Path, large: bool) -> Commands:
    """Two steps on 8×4 sets of 8 frames or 8×16 of 30; tests on 2 subjects or 10."""
    tested = [f"{i:03d}" for i in range(75, 85 if large else 77)]
    (work / "split.json").write_text(json.dumps({"TRAIN_SET": [f"{i:03d}" for i in range(1, 11)], "TEST_SET": tested}))
    common = ["--set", f"WORK_PATH={work}", f"data.dataset_path={store}", f"data.partition={work / 'split.json'}"]
    common += ["model.total_iter=2", "model.reduce_iter=2"]
    if not large:
        common += ["model.batch_size=8,4", "model.frame_num=8"]
    runs = {kind: [f"model.set_pooling={kind}"] for kind in experiments.POOLINGS}
    runs |= {"cross-entropy": ["model.ce_iter=2"], "siamese": ["model.network=siamese"]}
    runs |= {"reduction": ["model.model_name=max", "model.reduce_dim=512"]}  # carries on from the first run
    for name, changes in runs.items():
        yield f"train.py, {name}", ["train.py", *common, f"model.model_name={name}", *changes]
    yield "test.py, the shipped network", ["test.py", *SHIPPED, *common]
    for name in ("max", "siamese"):
        yield f"test.py, {name}", ["test.py", "--iter", 2, *common, f"model.model_name={name}"]
    yield "experiments.py gei", ["experiments.py", "gei", *common]
    for name in ("lengths", "conditions", "views", "frames", "reduction"):
        yield f"experiments.py {name}", ["experiments.py", name, *SHIPPED, *common]
    common += ["data.dataset=CASIA-B", "data.resolution=64", "data.test_frames=2"]
    sweeps = [name for name, experiment in experiments.EXPERIMENTS.items() if experiment.sweep]
    for name in [] if large else [*sweeps, "oumvlp", "iterations", "curve"]:  # these only train and test
        yield f"experiments.py {name}", ["experiments.py", name, *common]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--store", type=Path, help="all of CASIA-B")
    options.add_argument("--raw", type=Path, help="raw PNGs in subject/condition/view")
    options.add_argument("--video", type=Path, help="of one walker")
    options.add_argument("--size", choices=("small", "large"), default="small")
    args = options.parse_args()
    for commands, source in ((on_raw, args.raw), (on_video, args.video), (on_store, args.store)):
        with tempfile.TemporaryDirectory() as work:
            for name, words in commands(source.resolve(), Path(work), args.size == "large") if source else ():
                print(f"| {name} | {python(*words):.1f} s |", flush=True)


if __name__ == "__main__":
    main()
