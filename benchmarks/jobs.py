"""What is timed. Each function runs in a fresh process, as `ours` or as the plain version, and returns seconds.

A plain network is the product's own as it is written: NCHW, a whole batch at a time, under autocast.
"""

import pickle
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from multiprocessing import Pool
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F

import config
import data_loader
import model
from benchmarks import commands, plain
from model.network.siamese import Siamese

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


def step(store_path: Path, ours: bool, precision: str, preset: str | None, overrides: dict[str, object]) -> float:
    """Draw a batch, run forward and backward, and update."""
    settings = config.load(preset, overrides)["model"]
    store, net = data_loader.Store(store_path), model.network.build(settings).to(DEVICE)
    net.prepare_training(5153)
    sampler = data_loader.sampling.Sampler(store, store.sequences, (), net, settings)
    stage = model.training.stages.plan(net)[0]
    runner = model.runner.Runner(net, DEVICE, model.devices.DTYPES[precision], settings) if ours else None
    scaler = torch.amp.GradScaler(DEVICE.type, enabled=precision == "fp16")
    trainer = model.training.step.Trainer(runner, model.training.World(DEVICE), stage, scaler) if runner else None
    optimizer = torch.optim.Adam(net.parameters(), 1e-4)

    def work(i: int) -> None:
        batch = sampler.batch(stage.name, slice(None), i)
        frames, labels = torch.from_numpy(batch.frames).to(DEVICE), torch.from_numpy(batch.labels).to(DEVICE)
        if trainer:
            trainer.step(i, frames, batch.lengths, labels)
            return
        with autocast(precision):
            features = net(frames, batch.lengths)
            if stage.name == "triplet":
                strips = net.embed(features).float().unflatten(1, (features.shape[1], -1))
                loss = plain.triplet(strips, labels, settings["margin"])
            else:
                loss = net.loss(features, labels, stage.name)["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return timed(work, 2 if DEVICE.type == "cpu" else 10)


def embed(store_path: Path, ours: bool, precision: str, preset: str | None = None) -> float:
    """Every frame of 50 sequences from all over the store. The plain side is always the paper's GaitSet."""
    store = data_loader.Store(store_path)
    settings = config.load(preset if ours else None, {"model.precision": precision})["model"]
    net = model.network.build(settings).to(DEVICE).eval().requires_grad_(False)
    chosen = (store.sequences[i * len(store.sequences) // 50] for i in range(50))
    sets = [data_loader.sampling.whole_set(store.read(s), s.breaks, net) for s in chosen]
    if ours:
        embedder = model.evaluation.Embedder(net, settings, [DEVICE])
        return timed(lambda _: embedder.embed(model.evaluation.batched(sets), len(sets), quiet=True), 3)
    with autocast(precision):
        return timed(lambda _: [net.embed(net(torch.from_numpy(x).to(DEVICE), [len(x)])) for x in sets], 3)


@torch.no_grad()
def pairs(_: Path, ours: bool) -> float:
    """Seconds for a million pairs through the second paper's head."""
    net = Siamese(config.load("oulp")["model"]).to(DEVICE).eval()
    maps = torch.rand(956, 64 * 27 * 27, device=DEVICE)
    if ours:
        return timed(lambda _: net.distances(maps, maps)) * 1e6 / 956**2
    return timed(lambda i: [net.logits(maps[i], part) for part in maps.split(64)], 2) * 1e6 / 956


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
    labels = np.array(list(product(range(2), range(subjects), range(views))))  # is a probe, subject, view
    is_probe, subject, view = labels[torch.randperm(len(labels))[:count].sort().values].T
    sets = {"NM": (np.flatnonzero(is_probe), np.flatnonzero(1 - is_probe))}
    trial = data_loader.protocols.Trial(list(map(str, subject)), list(map(str, view)), sets, [])
    settings = config.load(preset)["model"]
    embedder = model.evaluation.Embedder(model.network.build(settings), settings)
    embeddings = torch.rand(count, values)
    return timed(lambda _: model.evaluation.match(embeddings, trial, embedder.distances))


def pooled(_: Path, ours: bool) -> float:
    """Rank-k, mAP and mINP at GREW's size, on random embeddings of the paper's GaitSet."""
    torch.manual_seed(0)
    settings = config.load("grew")["model"]
    embedder = model.evaluation.Embedder(model.network.build(settings), settings)
    embeddings = torch.rand(18_000, 15_872)
    subjects, names = [str(i % 6000) for i in range(18_000)], list(map(str, range(18_000)))
    probes, gallery = np.split(np.arange(18_000), [6000])
    return timed(lambda _: model.evaluation.rank(embeddings, subjects, names, probes, gallery, embedder.distances))


def index(_: Path, ours: bool) -> float:
    """Open a store with as many sequences as OU-MVLP, of one blank frame each."""
    names = list(product(range(9643), ("00", "01"), range(14)))
    rows = [
        data_loader.Sequence(f"{s:05d}", c, f"{v:03d}", i, 1, "0" * 16, [], "0" * 16, {})
        for i, (s, c, v) in enumerate(names)
    ]
    with tempfile.TemporaryDirectory() as folder:
        writer = data_loader.writer.Writer(Path(folder), data_loader.align.Recipe())
        writer.rows = len(rows)
        writer.file.truncate(len(rows) * 64 * 44)
        writer.finish(rows, "")
        return timed(lambda _: data_loader.Store(folder))


def peak(_: Path, ours: bool, precision: str) -> float:
    """Seconds for a TFLOP of large matrix products, written as a convolution."""
    x = torch.rand(32, 256, 16, 16).to(DEVICE, model.devices.DTYPES[precision], memory_format=torch.channels_last)
    weight = x.new_ones(256, 256, 3, 3)
    return timed(lambda _: F.conv2d(x, weight), 30) * 1e12 / (2 * 32 * 14 * 14 * weight.numel())
