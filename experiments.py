"""Make a table or a figure of the two papers, with their figures in brackets. Run it again to carry on."""

from __future__ import annotations

import argparse
import hashlib
import json
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING or not __package__:
    import config
    import data_loader
    import model
    import test
    import train
else:
    from . import config, data_loader, model, test, train

Conf = dict[str, Any]
Row = dict[str, float | None]
Table = dict[str, Row]

# The sweeps. Each row is a preset to train, unless the user names another, and what it changes of it.
STRATEGIES = {"CE": "lt-ce", "triplet": "lt-triplet", "CE + triplet": "lt-tune"}
REGULARISERS = {"BN": (True, 0.0), "dropout": (False, config.DROPOUT), "both": (True, config.DROPOUT)}
POOLINGS = ("max", "mean", "median", "sum", "conv", "pixel", "frame")
SWEEPS: dict[str, dict[str, tuple[str, Conf]]] = {
    "casia": {size.upper(): (f"{size}-tune", {"data.pid_num": n}) for size, n in (("st", 24), ("mt", 62), ("lt", 74))},
    "pooling": {
        "GEI": ("lt-tune", {"model.gei": True, "model.mgp": False}),
        **{kind: ("lt-tune", {"model.set_pooling": kind, "model.mgp": False}) for kind in POOLINGS},
        "max + MGP": ("lt-tune", {}),
    },
    "hpm": {
        **{str(n): ("lt-tune", {"model.hpm_scales": n}) for n in (1, 2, 3, 4)},
        "5, shared": ("lt-tune", {"model.hpm_shared": True}),
        "5": ("lt-tune", {}),
    },
    "losses": {
        f"{strategy}, {name}": (preset, {"model.batch_norm": norm, "model.dropout": dropout})
        for strategy, preset in STRATEGIES.items()
        for name, (norm, dropout) in REGULARISERS.items()
    },
    "dimension": {
        f"{strategy}, {dim}": (preset, {"model.hidden_dim": dim})
        for strategy, preset in STRATEGIES.items()
        for dim in (32, 64, 128, 256, 512, 1024)
    },
    "map-pooling": {kind: ("oulp", {"model.network": "siamese", "model.set_pooling": kind}) for kind in POOLINGS[:2]},
}
MEMORY = 4e9  # bytes of set features that a study holds at a time


def digest(*parts: Any) -> str:
    return hashlib.sha1(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def memo(conf: Conf, bench: test.Bench, *what: Any) -> Path:
    """Where a finished result is kept. Other weights, data or settings give another file."""
    data = [data_loader.protocols.fingerprint(part) for part in (bench.protocol.test, bench.protocol.train)]
    weights = model.checkpoint.fingerprint(bench.embedder.net)
    key = digest(weights, data, bench.heading, conf["data"], conf["model"]["precision"], what)
    return Path(conf["WORK_PATH"], "experiments", "done", f"{key}.json")


def remembered(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        test.write_json(path, compute())
    return json.loads(path.read_bytes())


def open_bench(args: argparse.Namespace, conf: Conf, path: Path | None = None) -> test.Bench:
    path = path or test.find_checkpoint(conf, args.checkpoint, args.iter)
    bench = test.open_bench(conf, path, args.overrides.get("model.distance"), args.allow_seen)
    args.headings.append(bench.heading)
    return bench


def scored(args: argparse.Namespace, conf: Conf, path: Path | None = None) -> Any:
    """What test.py would write for a checkpoint."""
    bench = open_bench(args, conf, path)
    return remembered(memo(conf, bench), partial(test.figures, bench, conf["data"]["test_frames"]))


def trained(conf: Conf) -> model.training.Run:
    train.train(conf)
    return model.training.Run(conf, data_loader.files.atomic)


def chosen(args: argparse.Namespace, rows: list[str]) -> list[str]:
    if unknown := set(args.rows or ()) - set(rows):
        raise config.ConfigError(f"{args.name} has no row {unknown.pop()!r}. It has {', '.join(map(repr, rows))}.")
    return args.rows or rows


def row_conf(args: argparse.Namespace, preset: str, changes: Conf) -> Conf:
    conf = config.load(args.preset or preset, args.overrides | changes)
    own, settings = config.load(preset)["model"], conf["model"]
    if not args.preset or args.name in ("losses", "dimension"):  # the paper's stages, in proportion to the budget
        if "model.ce_iter" not in args.overrides:
            settings["ce_iter"] = settings["total_iter"] * own["ce_iter"] // own["total_iter"]
        if args.preset and 0 < own["ce_iter"] < own["total_iter"]:
            settings["lr"] /= 10
    free = model.training.run.FREE | {"test_frames", "raw_path"}
    unsaid = (model.checkpoint.PAPERS_NETWORK | model.checkpoint.PAPERS_BATCHES).items()  # so version 1 runs carry on
    fixed = {k: v for k, v in (conf["data"] | settings).items() if k not in free and (k, v) not in unsaid}
    settings["model_name"] += "-" + digest(fixed)  # rows that are the same run, in any sweep, train once
    return conf


def sweep(args: argparse.Namespace, conf: Conf) -> Table:
    summaries = model.evaluation.summaries
    if args.given:
        return summaries.by_probe_view(scored(args, conf), data_loader.protocols.casia(conf["data"]["pid_num"])[0])
    table: Table = {}
    for name in chosen(args, list(SWEEPS[args.name])):
        print(f"Row: {name}", file=sys.stderr)
        conf = row_conf(args, *SWEEPS[args.name][name])
        run = trained(conf)
        found = scored(args, conf, run.best if run.best.exists() else run.find())
        args.headings[-1] += f", {conf['model']['total_iter']} iterations"
        if args.name == "casia":
            table |= summaries.by_probe_view(found, name)
        elif args.name == "map-pooling":
            table[name] = summaries.rank1_and_eer(found)
        else:
            table[name] = summaries.means(found)
    return table


def oumvlp(args: argparse.Namespace, conf: Conf) -> Table:
    return model.evaluation.summaries.by_gallery(scored(args, conf, None if args.given else trained(conf).find()))


def iterations(args: argparse.Namespace, conf: Conf) -> Table:
    paths = trained(conf).checkpoints()
    return {str(at): model.evaluation.summaries.means(scored(args, conf, path)) for at, path in paths.items()}


def curve(args: argparse.Namespace, conf: Conf) -> Table:
    """The loss since the last validation, and the rank-1 of this one."""
    if not conf["model"]["valid_iter"]:
        raise config.ConfigError("The curve needs a run with validation. Set model.valid_iter.")
    table: Table = {}
    losses = []
    for record in trained(conf).records():
        losses.append(record["loss"])
        if "valid_rank1" in record:
            loss = 100 * float(np.mean(losses))
            table[str(record["iteration"])] = {"100 × loss": loss, "validation rank-1": record["valid_rank1"]}
            losses = []
    args.headings.append(conf["data"]["dataset"])
    return table


def gei(args: argparse.Namespace, conf: Conf) -> Table:
    """No network at all: the nearest mean silhouette."""
    store = data_loader.Store(conf["data"]["dataset_path"])
    protocol = data_loader.protocols.protocol(store, conf["data"])
    roles = protocol.roles(protocol.test)
    args.headings.append(protocol.title)
    images = np.stack([store.read(s).mean(0, np.float32).ravel() for _, s in roles])
    labels = [model.evaluation.Label(role, s.subject, s.view) for role, s in roles]
    found = model.evaluation.report.as_json(model.evaluation.match(images, labels, model.network.distances.euclidean))
    return {name: model.evaluation.summaries.means(found, key) for name, key in (("rank-1", "rank1"), ("EER", "eer"))}


def reduction(args: argparse.Namespace, conf: Conf) -> Table:
    bench, settings = open_bench(args, conf), conf["model"]
    sampler = data_loader.sampling.Sampler(bench.store, bench.protocol.train, bench.protocol.gallery, settings)
    if bench.embedder.net.settings["network"] != "gaitset" or bench.embedder.net.settings["reduce_dim"]:
        raise config.ConfigError("Table 7 needs a GaitSet that has no reduction yet.")
    roles = bench.protocol.roles(bench.protocol.test)
    labels = [model.evaluation.Label(role, s.subject, s.view) for role, s in roles]
    row_of = {s.start: i for i, s in enumerate(bench.protocol.train)}
    held: list[Any] = []

    def batch(step: int) -> tuple[list[int], list[int]]:
        drawn = sampler.sequences(np.random.default_rng([settings["seed"], step]), "reduce")
        return [row_of[s.start] for _, s in drawn], [label for label, _ in drawn]

    def compute(dim: str) -> Row:
        if not held:
            held.append(test.embed(bench, bench.protocol.train, settings["frame_num"]))
            held.append(test.embed(bench, [s for _, s in roles], conf["data"]["test_frames"]))
        embeddings, distances = held[1], bench.embedder.distances
        if dim != "none":
            layer = model.training.fit_reduction(held[0], batch, int(dim), settings, bench.embedder.places[0])
            embeddings, distances = embeddings @ layer, model.network.distances.euclidean
        results = model.evaluation.match(embeddings, labels, distances, verify=False)
        return model.evaluation.summaries.means(model.evaluation.report.as_json(results))

    args.headings[-1] += f", {settings['reduce_iter']} iterations"
    dims = chosen(args, list(model.evaluation.papers.figures("reduction")))
    return {dim: remembered(memo(conf, bench, dim, settings), partial(compute, dim)) for dim in dims}


def study(args: argparse.Namespace, conf: Conf) -> Table:
    """Tests on sets made from parts of sequences. Each row is the mean of its repeats."""
    bench, studies, summaries = open_bench(args, conf), data_loader.studies, model.evaluation.summaries
    protocol, embedder, repeats = bench.protocol, bench.embedder, range(args.repeats)
    trials: dict[tuple[str, int], list[data_loader.studies.Set]]
    summary: Callable[[Any], Row] = summaries.means
    if args.name == "frames":
        counts = args.frames or (1, 2, 3, 5, 7, 10, 15, 20, 25, 30)
        trials = {(str(n), repeat): studies.limited(protocol, n, repeat) for repeat in repeats for n in counts}
    elif args.name == "lengths":
        trials = {(str(n), 0): studies.limited(protocol, n, None) for n in args.frames or (1, 2, 5, 10, 20, 30, 43)}
        summary = summaries.rank1_and_eer
    elif args.name == "views":
        trials = {("all", 0): studies.two_views(protocol, 0, 0)}
        trials |= {("10", repeat): studies.two_views(protocol, 10, repeat) for repeat in repeats}
        summary = summaries.by_view_difference
    else:
        trials = {("", repeat): studies.two_conditions(protocol, repeat) for repeat in repeats}
    args.headings[-1] += f", {args.repeats} repeats" * (args.name != "lengths")

    paths = {key: memo(conf, bench, args.name, key) for key in trials}
    one = data_loader.sampling.whole_set(bench.store, protocol.test[0], embedder.net.window, 1)
    capacity = int(MEMORY / embedder.shared_features([(one, [np.arange(1)])], 1).nbytes)
    for some in studies.rounds({key: sets for key, sets in trials.items() if not paths[key].exists()}, capacity):
        groups, places = studies.share(bench.store, list(some.values()), embedder.net.window)
        features = embedder.shared_features(groups, 1 + max(map(max, places)))
        for (key, sets), rows in zip(some.items(), places, strict=True):
            labels = [model.evaluation.Label(item.role, item.sequences[0].subject, item.view) for item in sets]
            embeddings = embedder.head(features[rows])
            results = model.evaluation.match(embeddings, labels, embedder.distances, verify=args.name == "lengths")
            test.write_json(paths[key], summary(model.evaluation.report.as_json(results)))
        del features
    table = {
        name: summaries.average_rows([json.loads(path.read_bytes()) for key, path in paths.items() if key[0] == name])
        for name in dict.fromkeys(name for name, _ in trials)
    }
    return {mix: {"rank-1": value} for mix, value in table[""].items()} if args.name == "conditions" else table


class Experiment(NamedTuple):
    title: str
    run: Callable[[argparse.Namespace, Conf], Table]
    x_label: str = ""  # of its plot, if it is a figure
    preset: str | None = None  # unless the user names another


EXPERIMENTS = {
    "casia": Experiment("GaitSet Table 2: CASIA-B", sweep),
    "oumvlp": Experiment("GaitSet Table 3: OU-MVLP", oumvlp, preset="oumvlp"),
    "pooling": Experiment("GaitSet Table 4: set pooling and MGP", sweep),
    "hpm": Experiment("GaitSet Table 5: HPM scales", sweep),
    "losses": Experiment("GaitSet Table 6: losses, BatchNorm and dropout", sweep),
    "reduction": Experiment("GaitSet Table 7: dimension reduction", reduction),
    "views": Experiment("GaitSet Table 8: two views in a set", study),
    "conditions": Experiment("GaitSet Table 9: two walking conditions in a set", study),
    "iterations": Experiment("GaitSet Figure 5: accuracy by iteration", iterations, "Iteration", "oumvlp"),
    "dimension": Experiment("GaitSet Figure 6: HPM output dimension", sweep, "Output dimension"),
    "frames": Experiment("GaitSet Figure 7: limited frames", study, "Frames in a set"),
    "map-pooling": Experiment("Feature map pooling section 2.2: max against mean", sweep, preset="oulp"),
    "gei": Experiment("A baseline: nearest neighbour on gait energy images", gei),
    "curve": Experiment("Feature map pooling Figure 4: loss and validation", curve, "Iteration", "oulp"),
    "lengths": Experiment("Feature map pooling Figure 5: sequence length", study, "Frames in a sequence"),
}


def command(args: argparse.Namespace, conf: Conf) -> None:
    experiment, args.headings = EXPERIMENTS[args.name], []
    conf = config.load(args.preset or experiment.preset, args.overrides)
    args.given = bool(args.checkpoint) or args.iter is not None
    if args.given and args.name != "casia" and experiment.run not in (oumvlp, reduction, study):
        raise config.ConfigError(f"{args.name} takes no checkpoint.")
    table, paper = experiment.run(args, conf), model.evaluation.papers.figures(args.name)
    title = "\n".join([experiment.title, *dict.fromkeys(args.headings)])
    print(f"{title}\nIn per cent; the paper's figures are in brackets.\n")
    print(model.evaluation.summaries.text(table, paper))
    output = Path(args.json or Path(conf["WORK_PATH"], "experiments", f"{args.name}.json"))
    test.write_json(output, {args.name: table, "paper": paper, "title": title})
    print(f"Wrote {output}", file=sys.stderr)
    if experiment.x_label and not find_spec("matplotlib"):
        print("For the plot, run `pip install matplotlib` and then this command again.", file=sys.stderr)
    elif experiment.x_label:
        model.evaluation.plots.table(output.with_suffix(".png"), title, experiment.x_label, table, paper)
        print(f"Wrote {output.with_suffix('.png')}", file=sys.stderr)


def main() -> None:
    options = config.parser(__doc__)
    options.formatter_class = argparse.RawDescriptionHelpFormatter
    options.epilog = "experiments:\n" + "\n".join(f"  {name:12} {e.title}" for name, e in EXPERIMENTS.items())
    options.add_argument("name", choices=EXPERIMENTS, metavar="NAME", help="one of the experiments below")
    config.add_checkpoint_options(options)
    options.add_argument("--json", metavar="FILE", help="default: in WORK_PATH/experiments; a plot goes beside it")
    options.add_argument("--rows", nargs="+", metavar="ROW", help="only these rows of a sweep or of Table 7")
    options.add_argument("--frames", nargs="+", type=config.count, metavar="N", help="for frames and lengths")
    options.add_argument("--repeats", type=config.count, default=10, metavar="N", help="random draws (default: 10)")
    options.add_argument("--allow_seen", action="store_true", help="test even on subjects that it trained on")
    config.run(options, command, data_loader.DataError, model.ModelError)


if __name__ == "__main__":
    main()
