"""Time the product beside the plain versions, on whichever device there is. Run nothing else meanwhile."""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import torch

import data_loader
import model
from benchmarks import jobs

type Job = Callable[[Path, bool], float]
NATIVE = model.devices.training_precision("auto", [model.devices.native(jobs.DEVICE)])
PRECISIONS = list(dict.fromkeys(["fp32", NATIVE]))  # an emulated half precision would take hours
step = partial(jobs.step, preset=None, overrides={})

GROUPS: dict[str, dict[str, Job]] = {
    "step": {f"GaitSet step, 8×16×30, {p}": partial(step, precision=p) for p in PRECISIONS},
    "embed": {f"Embedding 50 sequences, {p}": partial(jobs.embed, precision=p) for p in PRECISIONS},
    "motion": {
        f"Embedding them with the motion network, {p}": partial(jobs.embed, precision=p, preset="motion")
        for p in PRECISIONS
    },
    "pretreat": {
        f"Pretreatment, {n} workers": partial(jobs.pretreat, workers=n) for n in (1, os.process_cpu_count() or 1)
    },
    "siamese": {
        f"Siamese step, 16×2×20, {p}": partial(
            step,
            precision=p,
            preset="oulp",
            overrides={"model.batch_size": (16, 2), "model.frame_num": 20},
        )
        for p in PRECISIONS
    },
    "pairs": {"Scoring a million pairs": jobs.pairs},
    "poolings": {
        f"GaitSet step, 8×4×30, {kind}, {NATIVE}": partial(
            step, precision=NATIVE, overrides={"model.set_pooling": kind, "model.batch_size": (8, 4)}
        )
        for kind in ("mean", "median", "sum", "conv", "pixel", "frame")
    },
}
# These have no plain version.
ALONE: dict[str, dict[str, Job]] = {
    "peak": {f"A TFLOP of matrix products, {p}": partial(jobs.peak, precision=p) for p in PRECISIONS},
    "pooled": {"A pooled gallery of GREW's size": jobs.pooled},
    "index": {"Opening a store of 270,000 sequences": jobs.index},
    "oumvlp-step": {
        f"OU-MVLP step, 32×16×30, {stage}": partial(step, precision=NATIVE, preset=f"oumvlp-{stage}")
        for stage in ("ce", "triplet")
    },
    "oumvlp-matching": {
        "Matching at OU-MVLP's size": partial(
            jobs.matching, preset="oumvlp", subjects=5154, views=14, count=133_780, values=15_872
        )
    },
    "oulp-matching": {
        "Matching at OU-LP's size": partial(
            jobs.matching, preset="oulp", subjects=956, views=4, count=7648, values=46_656
        )
    },
}


def render(raw: Path, subjects: int) -> None:
    """Synthetic frames of CASIA-B's size and format: 8-bit PNGs of 320×240."""
    for subject, view in product(range(1, subjects + 1), data_loader.walkers.VIEWS):
        folder = raw / f"{subject:03d}" / "nm-01" / f"{view:03d}"
        folder.mkdir(parents=True)
        for i, image in enumerate(data_loader.walkers.render(subject, "nm-01", view, 80, (320, 240))):
            image.convert("L").save(folder / f"{i:03d}.png")


def measure(job: Job, path: Path, ours: bool) -> tuple[float, float]:
    seconds = job(path, ours)
    if jobs.DEVICE.type == "cuda":
        return seconds, torch.cuda.max_memory_allocated() / 1e9
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )


def fresh(job: Job, path: Path, ours: bool) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, job, path, ours).result()


def run() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument(
        "groups", nargs="*", default=list(GROUPS), help=f"default: {' '.join(GROUPS)}; also {' '.join(ALONE)}"
    )
    options.add_argument("--store", type=Path, help="real frames (default: synthetic walkers)")
    options.add_argument("--raw", type=Path, help="raw PNGs in subject/condition/view (default: synthetic walkers)")
    args = options.parse_args()
    if unknown := set(args.groups) - {*GROUPS, *ALONE}:
        options.error(f"there is no group {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        raw, store = args.raw or Path(folder, "raw"), args.store or Path(folder, "store")
        if not args.raw and (not args.store or "pretreat" in args.groups):
            render(raw, 32)
        if not args.store:
            data_loader.pretreat.Pretreatment(raw, store, data_loader.align.Recipe()).run(0, prune=False)
        print(f"torch {torch.__version__} on {jobs.DEVICE.type}, {torch.get_num_threads()} threads")
        print("| Job | Plain | Ours | Ratio |\n|---|---|---|---|")
        for group in args.groups:
            for name, job in (GROUPS | ALONE)[group].items():
                path = raw if group == "pretreat" else store
                sides = [fresh(job, path, False) if group in GROUPS else None, fresh(job, path, True)]
                form = "{:.3g} s" if group == "pretreat" else "{:.3g} s, {:.1f} GB"
                cells = [form.format(*side) if side else "" for side in sides]
                ratio = f"{sides[0][0] / sides[1][0]:.1f}x" if sides[0] and sides[1] else ""
                print(f"| {name} | {cells[0]} | {cells[1]} | {ratio} |", flush=True)
