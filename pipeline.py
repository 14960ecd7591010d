"""What joins data_loader to model: train a run, and score a checkpoint."""

from __future__ import annotations  # or the NamedTuples below would load torch, even for --help

import hashlib
import json
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING or not __package__:
    import cli
    import config
    import data_loader
    import model
    from data_loader import protocols, sampling
else:
    from . import cli, config, data_loader, model
    from .data_loader import protocols, sampling

if TYPE_CHECKING:
    from torch import Tensor

    from model.checkpoint import Checkpoint
    from model.evaluation.report import Report


SPLIT = ("dataset", "pid_num", "pid_shuffle", "partition", "gallery", "probes", "matching", "mirror", "dataset_path")


def digest(*parts: object) -> str:
    """For a file's name."""
    return hashlib.sha1(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def run_of(conf: config.Conf) -> model.training.Run:
    return model.training.Run(conf, config.conf["model"], data_loader.files.atomic)


def load(path: str | Path) -> Checkpoint:
    return model.checkpoint.load(model.checkpoint.locate(path), config.conf["model"])


def find_checkpoint(conf: config.Conf, file: str | None, iteration: int | None) -> Path:
    """For --checkpoint and --iter."""
    if file and file != "best":
        return model.checkpoint.locate(file)
    path = run_of(conf).best if file else run_of(conf).find(iteration)
    print(f"Using {path}", file=sys.stderr)
    return path


def with_split_of(path: Path, preset: str | None, overrides: dict[str, object]) -> config.Conf:
    """The config, with the data set and the split of a checkpoint wherever the user chose none."""
    conf = config.load(preset, overrides)
    theirs = load(path).get("config", {}).get("data", {})
    ours = {key: value for key, value in conf["data"].items() if key in SPLIT and key in theirs}
    chosen = {key for key in ours if f"data.{key}" in overrides | config.PRESETS.get(preset or "", {})}
    chosen |= {key for key in ours if config.conf["data"][key] != config.KEYS[f"data.{key}"].default}
    if "dataset" in chosen and ours["dataset"] != theirs["dataset"]:
        return conf
    if chosen & {"pid_num", "pid_shuffle", "partition"}:  # which are one choice
        chosen |= {"pid_num", "pid_shuffle", "partition"}
    if (
        "WORK_PATH" in overrides
        or path in model.checkpoint.SHIPPED.values()
        or not Path(theirs.get("dataset_path", "")).exists()
    ):
        chosen.add("dataset_path")
    taken = {f"data.{key}": theirs[key] for key in ours if key not in chosen and theirs[key] != ours[key]}
    if taken:
        pairs = (f"{key}={','.join(value) if isinstance(value, tuple) else value}" for key, value in taken.items())
        print("From the checkpoint:", *pairs, file=sys.stderr)
    return config.load(preset, taken | overrides)


def check_resolution(checkpoint: Checkpoint, name: str | Path, conf: config.Conf, store: data_loader.Store) -> None:
    height = checkpoint.get("resolution", conf["data"]["resolution"])
    if height != store.shape[0]:
        mend = f"Pretreat into another folder with --set data.resolution={height}."
        if "resolution" not in checkpoint:
            mend = "That file does not say its size, so data.resolution does. Set it to the height that it trained on."
        raise model.ModelError(
            f"{name} takes frames {height} high, but those in {store.path} are {store.shape[0]}. {mend}"
        )


def check_unseen(known: list[str], checkpoint: Checkpoint, name: str | Path, role: str, allow_seen: bool) -> None:
    """`known` are those of the subjects to be scored that the checkpoint has seen."""
    if known and not allow_seen:
        raise model.ModelError(
            f"{name} trained on {len(known)} of the {role} subjects ({protocols.some(known)}). "
            "Use the split that it trained with, or pass --allow_seen."
        )
    if not checkpoint["seen_is_whole"]:
        print(f"{name} does not say all the subjects that it trained on. Score it on its own split.", file=sys.stderr)


class Scores(NamedTuple):
    sequences: list[data_loader.Sequence]
    trial: protocols.Trial
    embeddings: Tensor
    by_view: model.evaluation.Results | None
    report: Report


class Evaluator(NamedTuple):
    """A network, and the data to test it on."""

    store: data_loader.Store
    protocol: protocols.Protocol
    embedder: model.evaluation.Embedder
    heading: str = ""
    fingerprint: str = ""  # of the weights

    def embed(
        self, sequences: list[data_loader.Sequence], limit: int, batch_size: int = 16, mirror: bool = False
    ) -> Tensor:
        """With `mirror`, a row goes on with the embedding of its sequence's mirror image."""
        net, store = self.embedder.net, self.store
        sets = (sampling.whole_set(store.read(s), s.breaks, net, limit) for s in sequences)
        if mirror:
            sets = (either for frames in sets for either in (frames, data_loader.align.mirror(frames)))
        count = len(sequences) * (2 if mirror else 1)
        embeddings = self.embedder.embed(model.evaluation.batched(sets, batch_size), count, quiet=not self.heading)
        return embeddings.view(len(sequences), -1)

    def digest(self, *more: object) -> str:
        """Other weights, sequences or settings give another."""
        test = protocols.fingerprint(self.protocol.test)
        return digest(
            self.fingerprint, test, self.heading, self.protocol.data, str(self.embedder.runners[0].dtype), more
        )

    def distances(self, a: Tensor, b: Tensor) -> Tensor:
        return self.embedder.either_way(a, b) if self.protocol.mirror else self.embedder.distances(a, b)

    def score(self, sequences: list[data_loader.Sequence], batch_size: int = 16) -> Scores:
        sequences, trial = self.protocol.trial(sequences)
        embeddings = self.embed(sequences, self.protocol.data["test_frames"], batch_size, self.protocol.mirror)
        report: Report = {"title": self.heading, "counts": trial.counts()}
        by_view = None
        if trial.by_view:
            by_view = model.evaluation.match(embeddings, trial, self.distances)
            report |= model.evaluation.report.as_json(by_view)
        if trial.pooled:
            rank = partial(model.evaluation.rank, embeddings, trial.subjects, trial.groups, distances=self.distances)
            rankings = {name: rank(probes, gallery) for name, (probes, gallery) in trial.sets.items()}
            report["pooled"] = {name: ranking.figures() for name, ranking in rankings.items()}
            report["cmc"] = {name: list(ranking.cmc()) for name, ranking in rankings.items()}
        return Scores(sequences, trial, embeddings, by_view, report)


def open_evaluator(conf: config.Conf, path: Path, distance: str | None, allow_seen: bool) -> Evaluator:
    data = conf["data"]
    store = data_loader.Store(data["dataset_path"])
    protocol = protocols.Protocol(store, data)
    if not protocol.test:
        raise data_loader.DataError(f"There are no test subjects under {protocol.title}. {protocol.tested}")
    checkpoint = load(path)
    check_resolution(checkpoint, path, conf, store)
    seen = protocols.among(checkpoint["seen"], protocol.test, data["dataset"])
    check_unseen(seen, checkpoint, path, "test", allow_seen)
    net = model.checkpoint.open_network(checkpoint, distance)
    subjects = len({s.subject for s in protocol.test})
    tested = f"{subjects} test subjects" if subjects > 1 else "ONE TEST SUBJECT, SO NO MATCH CAN BE WRONG"
    heading = [protocol.title, tested, net.describe()]
    if protocol.mirror:
        heading.append("matched in either direction, as identify does")
    if data["test_frames"]:
        heading.append(f"at most {data['test_frames']} frames a sequence")
    if seen:
        heading.append(f"{len(seen)} SUBJECTS SEEN IN TRAINING")
    embedder = model.evaluation.Embedder(net, conf["model"])
    return Evaluator(store, protocol, embedder, ", ".join(heading), checkpoint["fingerprint"])


def with_network_of(checkpoint: Checkpoint, conf: config.Conf) -> config.Conf:
    """For model.start_from, whose file gives the keys that build the network."""
    settings, defaults = conf["model"], config.conf["model"]
    theirs = model.network.build(checkpoint["settings"]).architecture
    if clashes := [f"model.{k} is {value}" for k, value in theirs.items() if settings[k] not in (value, defaults[k])]:
        raise model.ModelError(f"In the weights to start from, {' and '.join(clashes)}. A run cannot change that.")
    return conf | {"model": settings | theirs}


def train_process(conf: config.Conf, cache: bool, allow_seen: bool, world: model.training.World) -> None:
    """What each process of a run does."""
    import torch

    cli.tame_progress()
    data, start_from = conf["data"], conf["model"]["start_from"]
    store = data_loader.Store(data["dataset_path"])
    protocol = protocols.Protocol(store, data, validate=conf["model"]["valid_iter"] > 0)
    if conf["model"]["valid_iter"]:
        protocol.trial(protocol.valid)  # fail now if these subjects cannot be scored
    sequences = protocols.fingerprint(protocol.train)

    # The first weights are the run's own newest, or model.start_from's, or random.
    newest = world.from_leader(run_of(conf).newest)
    start = world.from_leader(partial(load, start_from)) if start_from and not newest else None
    if newest and newest["settings"]["start_from"]:
        conf = with_network_of(newest, conf)
    if start:
        conf = with_network_of(start, conf)
        check_resolution(start, start_from, conf, store)
        if protocol.valid:
            seen = protocols.among(start["trained"], protocol.valid, data["dataset"])
            check_unseen(seen, start, start_from, "validation", allow_seen)
    run, settings = run_of(conf), conf["model"]
    state = world.from_leader(partial(run.resume, newest, sequences))
    before: Checkpoint = state or start or {"seen": [], "trained": [], "seen_is_whole": True}

    torch.manual_seed(settings["seed"])
    net = model.network.build(settings)
    net.prepare_training(len({s.subject for s in protocol.train}))
    sampler = sampling.Sampler(store, protocol.train, protocol.gallery, net, settings)
    if state:
        model.checkpoint.restore(net, state["weights"])
    elif start:  # without the layers that were made for its own subjects and its own last stage
        weights = {name: w for name, w in start["weights"].items() if name not in ("classifier", "reduction")}
        model.checkpoint.restore(net, weights)
    if cache:
        store.warm(protocol.train)

    def validate(net: model.network.Network) -> dict[str, float]:
        evaluator = Evaluator(store, protocol, model.evaluation.Embedder(net, settings, [world.device]))
        each = model.evaluation.summaries.means(evaluator.score(protocol.valid).report)
        overall = {"rank1": model.evaluation.summaries.average(each.values())}
        return {f"valid_{name}": value or 0.0 for name, value in (overall | each).items()}

    facts: Checkpoint = {
        "data": sequences,
        "resolution": store.shape[0],
        "seen": protocols.remember(before["seen"], protocol.train + protocol.valid, data["dataset"]),
        "trained": protocols.remember(before["trained"], protocol.train, data["dataset"]),
        "seen_is_whole": before["seen_is_whole"],
        "started_from": start["fingerprint"] if start else before.get("started_from", ""),
    }
    if world.leads:
        print(f"{protocol.title}, {len(sampler.subjects)} training subjects", file=sys.stderr)
    model.training.train(run, net, model.training.Data(sampler.batch, validate, facts), state, world)


def locked_process(conf: config.Conf, cache: bool, allow_seen: bool, world: model.training.World) -> None:
    with data_loader.files.locked(run_of(conf).folder) if world.leads else nullcontext():
        train_process(conf, cache, allow_seen, world)


def train(conf: config.Conf, cache: bool = False, allow_seen: bool = False) -> model.training.Run:
    data_loader.Store(conf["data"]["dataset_path"])  # say that the data is missing before torch takes its time to load
    work = partial(locked_process, conf, cache, allow_seen)
    model.training.launch(work, conf["model"]["device"], conf["model"]["processes"])
    return run_of(conf)
