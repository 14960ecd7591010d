"""How each experiment's table is made. Finished training and scores are kept, and never made twice."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

if TYPE_CHECKING or not __package__:
    import config
    import data_loader
    import keys
    import model
    import pipeline
    from data_loader import studies
else:
    from . import config, data_loader, keys, model, pipeline
    from .data_loader import studies

if TYPE_CHECKING:
    from torch import Tensor

    from model.evaluation.report import Report, Row

type Table = dict[str, Row]
type Sweep = dict[str, tuple[str, dict[str, object]]]
MEMORY = 4e9  # bytes of embeddings that a study holds at a time


class Request:
    """The user's options, and the headings of what has been scored for them."""

    def __init__(self, args: argparse.Namespace, conf: config.Conf, sweep: Sweep) -> None:
        self.args, self.conf, self.sweep = args, conf, sweep
        self.has_checkpoint = bool(args.checkpoint) or args.iter is not None
        self.headings: list[str] = []

    def evaluator(self, conf: config.Conf, path: Path | None = None) -> pipeline.Evaluator:
        path = path or pipeline.find_checkpoint(conf, self.args.checkpoint, self.args.iter)
        evaluator = pipeline.open_evaluator(conf, path, self.args.overrides.get("model.distance"), self.args.allow_seen)
        self.headings.append(evaluator.heading)
        return evaluator

    def memo(self, evaluator: pipeline.Evaluator, *what: object) -> Path:
        return Path(self.conf["WORK_PATH"], "experiments", "done", f"{evaluator.digest(*what)}.json")

    def report(self, conf: config.Conf, path: Path | None = None) -> Report:
        """What test.py would write for a checkpoint."""
        evaluator = self.evaluator(conf, path)
        return remembered(self.memo(evaluator), lambda: evaluator.score(evaluator.protocol.test).report)

    def chosen(self, rows: list[str]) -> list[str]:
        if unknown := set(self.args.rows or ()) - set(rows):
            raise keys.ConfigError(
                f"{self.args.name} has no row {unknown.pop()!r}. It has {', '.join(map(repr, rows))}."
            )
        return self.args.rows or rows

    def row_conf(self, preset: str, changes: dict[str, object]) -> config.Conf:
        conf = config.load(self.args.preset or preset, self.args.overrides | changes)
        papers, settings = config.load(preset)["model"], conf["model"]
        compares_stages = len({config.load(name)["model"]["ce_iter"] > 0 for name, _ in self.sweep.values()}) > 1
        if not self.args.preset or compares_stages:  # the paper's stages, in proportion to the budget
            if "model.ce_iter" not in self.args.overrides:
                settings["ce_iter"] = settings["total_iter"] * papers["ce_iter"] // papers["total_iter"]
            if self.args.preset and 0 < papers["ce_iter"] < papers["total_iter"]:
                settings["lr"] /= 10
        # Rows that are the same run, in any sweep, have the same folder.
        free = model.training.run.FREE | {"test_frames", "raw_path", "CUDA_VISIBLE_DEVICES"}
        changed = {path: x for path, x in keys.flatten(conf).items() if x != config.KEYS[path].default}
        settings["model_name"] += "-" + pipeline.digest(
            {k: x for k, x in changed.items() if k.split(".")[-1] not in free}
        )
        return conf

    def rows(self) -> Iterator[tuple[str, Report]]:
        """Train and test each row of the sweep."""
        for name in self.chosen(list(self.sweep)):
            print(f"Row: {name}", file=sys.stderr)
            conf = self.row_conf(*self.sweep[name])
            run = pipeline.train(conf)
            report = self.report(conf, run.best if run.best.exists() else run.find())
            self.headings[-1] += f", {conf['model']['total_iter']} iterations"
            yield name, report


def remembered[T](path: Path, compute: Callable[[], T]) -> T:
    if not path.exists():
        with data_loader.files.atomic(path) as file:
            file.write(json.dumps(compute()).encode())
    return cast(T, json.loads(path.read_bytes()))


def rank1(request: Request) -> Table:
    return {name: model.evaluation.summaries.means(report) for name, report in request.rows()}


def rank1_and_eer(request: Request) -> Table:
    return {name: model.evaluation.summaries.rank1_and_eer(report) for name, report in request.rows()}


def by_probe_view(request: Request) -> Table:
    summary = model.evaluation.summaries.by_probe_view
    if request.has_checkpoint:
        return summary(request.report(request.conf), data_loader.datasets.casia(request.conf["data"]["pid_num"])[0])
    return {name: row for split, report in request.rows() for name, row in summary(report, split).items()}


def by_gallery(request: Request) -> Table:
    path = None if request.has_checkpoint else pipeline.train(request.conf).find()
    return model.evaluation.summaries.by_gallery(request.report(request.conf, path))


def iterations(request: Request) -> Table:
    paths = pipeline.train(request.conf).checkpoints()
    return {str(at): model.evaluation.summaries.means(request.report(request.conf, path)) for at, path in paths.items()}


def curve(request: Request) -> Table:
    """The loss since the last validation, and the rank-1 of this one."""
    if not request.conf["model"]["valid_iter"]:
        raise keys.ConfigError("The curve needs a run with validation. Set model.valid_iter.")
    table: Table = {}
    losses = []
    for record in pipeline.train(request.conf).records():
        losses.append(100 * record["loss"])
        if "valid_rank1" in record:
            table[str(record["iteration"])] = {
                "100 × loss": float(np.mean(losses)),
                "validation rank-1": record["valid_rank1"],
            }
            losses = []
    request.headings.append(request.conf["data"]["dataset"])
    return table


def gei(request: Request) -> Table:
    """No network at all: the nearest mean silhouette."""
    import torch

    store = data_loader.Store(request.conf["data"]["dataset_path"])
    protocol = data_loader.protocols.Protocol(store, request.conf["data"])
    sequences, trial = protocol.trial(protocol.test)
    request.headings.append(protocol.title)
    images = torch.from_numpy(np.stack([store.read(s).mean(0, np.float32).ravel() for s in sequences]))
    report = model.evaluation.report.as_json(model.evaluation.match(images, trial, model.network.distances.euclidean))
    return {"rank-1": model.evaluation.summaries.means(report), "EER": model.evaluation.summaries.means(report, "eer")}


def reduction(request: Request) -> Table:
    evaluator, settings = request.evaluator(request.conf), request.conf["model"]
    protocol, embedder = evaluator.protocol, evaluator.embedder
    if not isinstance(embedder.net, model.network.strips.StripNetwork) or embedder.net.reduction is not None:
        raise keys.ConfigError("Table 7 needs a network with strips that has no reduction yet.")
    sampler = data_loader.sampling.Sampler(evaluator.store, protocol.train, protocol.gallery, embedder.net, settings)
    sequences, trial = protocol.trial(protocol.test)
    row_of = {s.name: i for i, s in enumerate(protocol.train)}

    @cache
    def embedded(training: bool) -> Tensor:
        if training:
            return evaluator.embed(protocol.train, settings["frame_num"])
        return evaluator.embed(sequences, protocol.data["test_frames"])

    def batch(step: int) -> tuple[list[int], list[int]]:
        drawn = sampler.sequences(np.random.default_rng([settings["seed"], step]), "reduce")
        return [row_of[s.name] for _, s in drawn], [label for label, _ in drawn]

    def row(dim: str) -> Row:
        embeddings, distances = embedded(False), embedder.distances
        if dim != "none":
            layer = model.training.fit_reduction(embedded(True), batch, int(dim), settings, embedder.device)
            embeddings, distances = embeddings @ layer, model.network.distances.euclidean
        results = model.evaluation.match(embeddings, trial, distances, verify=False)
        return model.evaluation.summaries.means(model.evaluation.report.as_json(results))

    request.headings[-1] += f", {settings['reduce_iter']} iterations"
    dims = request.chosen(list(model.evaluation.papers.figures("reduction")))
    training = data_loader.protocols.fingerprint(protocol.train)
    return {dim: remembered(request.memo(evaluator, dim, settings, training), partial(row, dim)) for dim in dims}


type Tests = dict[tuple[str, int], list[studies.Set]]  # by row and repeat


def study(
    request: Request,
    evaluator: pipeline.Evaluator,
    tests: Tests,
    summary: Callable[[Report], Row],
    verify: bool = False,
) -> Table:
    """Tests on sets made from parts of sequences. Each row is the mean of its repeats."""
    embedder = evaluator.embedder
    if (repeats := len({repeat for _, repeat in tests})) > 1:
        request.headings[-1] += f", {repeats} repeats"
    paths = {key: request.memo(evaluator, request.args.name, key) for key in tests}
    capacity = int(MEMORY / evaluator.embed(evaluator.protocol.test[:1], 1).nbytes)
    for some in studies.rounds({key: sets for key, sets in tests.items() if not paths[key].exists()}, capacity):
        batches = studies.batches(item for sets in some.values() for item in sets)
        row_of = {item.key: i for i, item in enumerate(item for batch in batches for item in batch)}
        frames = ([item.frames(evaluator.store, embedder.net) for item in batch] for batch in batches)
        embeddings = embedder.embed(frames, len(row_of))
        for key, sets in some.items():
            own = embeddings[[row_of[item.key] for item in sets]]
            results = model.evaluation.match(own, studies.trial_of(sets), embedder.distances, verify)
            remembered(paths[key], partial(summary, model.evaluation.report.as_json(results)))
        del embeddings
    rows: dict[str, list[Row]] = {}
    for (name, _), path in paths.items():
        rows.setdefault(name, []).append(json.loads(path.read_bytes()))
    return {name: model.evaluation.summaries.average_rows(repeated) for name, repeated in rows.items()}


def few_frames(request: Request) -> Table:
    evaluator, repeats = request.evaluator(request.conf), range(request.args.repeats)
    counts = request.args.frames or (1, 2, 3, 5, 7, 10, 15, 20, 25, 30)
    tests = {(str(n), repeat): studies.limited(evaluator.protocol, n, repeat) for repeat in repeats for n in counts}
    return study(request, evaluator, tests, model.evaluation.summaries.means)


def lengths(request: Request) -> Table:
    evaluator = request.evaluator(request.conf)
    counts = request.args.frames or (1, 2, 5, 10, 20, 30, 43)
    tests = {(str(n), 0): studies.limited(evaluator.protocol, n, None) for n in counts}
    return study(request, evaluator, tests, model.evaluation.summaries.rank1_and_eer, verify=True)


def two_views(request: Request) -> Table:
    evaluator = request.evaluator(request.conf)
    tests = {("all", 0): studies.two_views(evaluator.protocol, 0, 0)}
    tests |= {
        ("10", repeat): studies.two_views(evaluator.protocol, 10, repeat) for repeat in range(request.args.repeats)
    }
    return study(request, evaluator, tests, model.evaluation.summaries.by_view_difference)


def two_conditions(request: Request) -> Table:
    evaluator = request.evaluator(request.conf)
    tests = {
        ("all", repeat): studies.two_conditions(evaluator.protocol, repeat) for repeat in range(request.args.repeats)
    }
    row = study(request, evaluator, tests, model.evaluation.summaries.means)["all"]
    return {mix: {"rank-1": value} for mix, value in row.items()}
