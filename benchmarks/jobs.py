"""What is timed. Each function runs in a fresh process, as `ours` or as the plain version, and returns seconds."""

import pickle
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from multiprocessing import Pool
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F

import config
import data_loader
import model
from benchmarks import commands, plain

DEVICE = model.devices.available()[0]


def timed(work: Callable[[int], object], repeats: int = 1) -> float:
    """The fastest of `repeats`."""
    seconds = []
    for i in range(repeats):
        start = time.perf_counter()
        work(i)
        if DEVICE.type != "cpu":
            torch.accelerator.synchronize()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def autocast(precision: str) -> torch.autocast:
    dtype = model.devices.DTYPES[precision]
    return torch.autocast(DEVICE.type, dtype if precision != "fp32" else None, enabled=precision != "fp32")


def step(
    store_path: Path,
    ours: bool,
    precision: str,
    preset: str | None,
    overrides: dict[str, Any],
    stage: str,
) -> float:
    """Draw a batch, run forward and backward, and update."""
    settings = config.load(preset, overrides | {"model.precision": precision})["model"]
    store = data_loader.Store(store_path)
    sampler = data_loader.sampling.Sampler(store, store.sequences, (), settings)
    job = model.training.Job(sampler.batch, lambda _: {}, 5153, {})
    net = model.training.loop.prepare(settings, job, None, DEVICE) if ours else model.network.build(settings).to(DEVICE)
    net.begin(stage)
    optimizer = model.training.stages.optimizer(net, settings) if ours else torch.optim.Adam(net.parameters(), 1e-4)

    def work(i: int) -> None:
        batch = sampler.batch(i, stage, slice(None), net.window, ours and net.ignores_repeats and DEVICE.type == "cpu")
        frames, labels = torch.from_numpy(batch.frames).to(DEVICE), torch.from_numpy(batch.labels).to(DEVICE)
        if ours:
            loss = net.loss(net.features(frames, batch.lengths), labels, stage)["loss"]
        else:
            weights, sets = net.state_dict(keep_vars=True), frames.unflatten(0, (len(labels), -1))
            with autocast(precision):
                if stage == "pairs":
                    probes, gallery = plain.fused_maps(weights, sets).unflatten(0, (-1, 2)).unbind(1)
                    found = plain.pair_head(
                        weights, torch.cat([probes, probes]), torch.cat([gallery, gallery.roll(1, 0)])
                    )
                    loss = F.nll_loss(found, (torch.arange(len(found), device=DEVICE) < len(probes)).long())
                else:
                    loss = plain.triplet(plain.gaitset(weights, sets, settings).float(), labels, settings["margin"])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return timed(work, 2 if DEVICE.type == "cpu" else 10)


def embed(store_path: Path, ours: bool, precision: str) -> float:
    """Every frame of 50 sequences from all over the store."""
    store, settings = data_loader.Store(store_path), config.load()["model"]
    chosen = (store.sequences[i * len(store.sequences) // 50] for i in range(50))
    sets = [data_loader.sampling.whole_set(store, s, 1) for s in chosen]
    net = model.network.build(settings).to(DEVICE).requires_grad_(False)
    if ours:
        embedder = model.evaluation.Embedder(net, precision, [DEVICE])
        return timed(lambda _: embedder.embed(sets, len(sets), quiet=True), 3)
    with autocast(precision):
        w = net.state_dict()
        return timed(lambda _: [plain.gaitset(w, torch.from_numpy(s)[None].to(DEVICE), settings) for s in sets], 3)


def pairs(_: Path, ours: bool) -> float:
    """Seconds for a million pairs through the second paper's head."""
    net = model.network.build(config.load("oulp")["model"]).to(DEVICE).eval().requires_grad_(False)
    maps = torch.rand(956, 64, 27, 27, device=DEVICE)
    if ours:
        embedder = model.evaluation.Embedder(net, "fp32", [DEVICE])
        return timed(lambda _: embedder.distances(maps.flatten(1), maps.flatten(1))) * 1e6 / 956**2
    return timed(lambda i: [plain.pair_head(net.state_dict(), maps[i], part) for part in maps.split(64)], 2) * 1e6 / 956


def plain_sequence(folder: Path, output: Path) -> None:
    frames = [plain.align(np.asarray(cv2.imread(str(file), cv2.IMREAD_GRAYSCALE))) for file in sorted(folder.iterdir())]
    (output / "-".join(folder.parts[-3:])).write_bytes(pickle.dumps(np.array(frames)))


def pretreat(raw: Path, ours: bool, workers: int) -> float:
    """Ours is the whole command. The plain version is OpenCV in a pool of processes, without its start-up."""
    with tempfile.TemporaryDirectory() as output:
        if ours:
            paths = ["--input_path", raw.resolve(), "--output_path", output]
            return commands.python("pretreatment.py", *paths, "--worker_num", workers)
        with Pool(workers, cv2.setNumThreads, (1,)) as pool:
            return timed(lambda _: pool.map(partial(plain_sequence, output=Path(output)), list(raw.glob("*/*/*"))))


def matching(_: Path, ours: bool, preset: str, subjects: int, views: int, count: int, values: int) -> float:
    """Ranks and EERs for random embeddings, as many as a real test has."""
    torch.manual_seed(0)
    labels = [model.evaluation.Label(*map(str, x)) for x in product(("gallery", "NM"), range(subjects), range(views))]
    labels = [labels[i] for i in sorted(torch.randperm(len(labels))[:count].tolist())]
    embedder = model.evaluation.Embedder(model.network.build(config.load(preset)["model"]))
    embeddings = torch.rand(count, values)
    return timed(lambda _: model.evaluation.match(embeddings, labels, embedder.distances))


def index(_: Path, ours: bool) -> float:
    """Open a store with as many sequences as OU-MVLP, of one blank frame each."""
    names = list(product(range(9643), ("00", "01"), range(14)))
    rows = [
        data_loader.Sequence(f"{s:05d}", c, f"{v:03d}", i, 1, "0" * 16, [], "0" * 16, {})
        for i, (s, c, v) in enumerate(names)
    ]
    with tempfile.TemporaryDirectory() as folder:
        writer = data_loader.writer.Writer(Path(folder), 64)
        writer.rows = len(rows)
        writer.file.truncate(len(rows) * 64 * 44)
        writer.finish(rows, "")
        return timed(lambda _: data_loader.Store(folder))


def peak(_: Path, ours: bool, precision: str) -> float:
    """Seconds for a TFLOP of large matrix products, written as a convolution."""
    x = torch.rand(32, 256, 16, 16).to(DEVICE, model.devices.DTYPES[precision], memory_format=torch.channels_last)
    weight = x.new_ones(256, 256, 3, 3)
    return timed(lambda _: F.conv2d(x, weight), 30) * 1e12 / (2 * 32 * 14 * 14 * weight.numel())
