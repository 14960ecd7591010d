"""Make a table or a figure of the two papers, with their figures in brackets. Run it again to carry on."""

import argparse
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING or not __package__:
    import cli
    import config
    import data_loader
    import keys
    import model
    import tables
else:
    from . import cli, config, data_loader, keys, model, tables

# A sweep's row is a preset to train, unless the user names another, and what it changes of it.
POOLINGS = ("max", "mean", "median", "sum", "conv", "pixel", "frame")
STRATEGIES = {"CE": "lt-ce", "triplet": "lt-triplet", "CE + triplet": "lt-tune"}
REGULARISERS = {"BN": (True, 0.0), "dropout": (False, config.DROPOUT), "both": (True, config.DROPOUT)}
SPLITS: tables.Sweep = {
    size: (f"{size.lower()}-tune", {"data.pid_num": n}) for size, n in (("ST", 24), ("MT", 62), ("LT", 74))
}
SET_POOLING: tables.Sweep = {
    "GEI": ("lt-tune", {"model.gei": True, "model.mgp": False}),
    **{kind: ("lt-tune", {"model.set_pooling": kind, "model.mgp": False}) for kind in POOLINGS},
    "max + MGP": ("lt-tune", {}),
}
HPM: tables.Sweep = {
    **{str(n): ("lt-tune", {"model.hpm_scales": n}) for n in (1, 2, 3, 4)},
    "5, shared": ("lt-tune", {"model.hpm_shared": True}),
    "5": ("lt-tune", {}),
}
LOSSES: tables.Sweep = {
    f"{strategy}, {name}": (preset, {"model.batch_norm": norm, "model.dropout": dropout})
    for strategy, preset in STRATEGIES.items()
    for name, (norm, dropout) in REGULARISERS.items()
}
DIMENSIONS: tables.Sweep = {
    f"{strategy}, {dim}": (preset, {"model.hidden_dim": dim})
    for strategy, preset in STRATEGIES.items()
    for dim in (32, 64, 128, 256, 512, 1024)
}
MAP_POOLING: tables.Sweep = {k: ("oulp", {"model.network": "siamese", "model.set_pooling": k}) for k in ("max", "mean")}


class Experiment(NamedTuple):
    title: str
    make: Callable[[tables.Request], tables.Table]
    sweep: tables.Sweep = {}
    checkpoint: bool = False  # whether it takes one
    x_label: str = ""  # of its plot, if it is a figure
    preset: str | None = None  # unless the user names another


EXPERIMENTS = {
    "casia": Experiment("GaitSet Table 2: CASIA-B", tables.by_probe_view, SPLITS, checkpoint=True),
    "oumvlp": Experiment("GaitSet Table 3: OU-MVLP", tables.by_gallery, checkpoint=True, preset="oumvlp"),
    "pooling": Experiment("GaitSet Table 4: set pooling and MGP", tables.rank1, SET_POOLING),
    "hpm": Experiment("GaitSet Table 5: HPM scales", tables.rank1, HPM),
    "losses": Experiment("GaitSet Table 6: losses, BatchNorm and dropout", tables.rank1, LOSSES),
    "reduction": Experiment("GaitSet Table 7: dimension reduction", tables.reduction, checkpoint=True),
    "views": Experiment("GaitSet Table 8: two views in a set", tables.two_views, checkpoint=True),
    "conditions": Experiment(
        "GaitSet Table 9: two walking conditions in a set", tables.two_conditions, checkpoint=True
    ),
    "iterations": Experiment(
        "GaitSet Figure 5: accuracy by iteration", tables.iterations, x_label="Iteration", preset="oumvlp"
    ),
    "dimension": Experiment(
        "GaitSet Figure 6: HPM output dimension", tables.rank1, DIMENSIONS, x_label="Output dimension"
    ),
    "frames": Experiment(
        "GaitSet Figure 7: limited frames", tables.few_frames, checkpoint=True, x_label="Frames in a set"
    ),
    "map-pooling": Experiment(
        "Feature map pooling section 2.2: max against mean", tables.rank1_and_eer, MAP_POOLING, preset="oulp"
    ),
    "gei": Experiment("A baseline: nearest neighbour on gait energy images", tables.gei),
    "curve": Experiment(
        "Feature map pooling Figure 4: loss and validation", tables.curve, x_label="Iteration", preset="oulp"
    ),
    "lengths": Experiment(
        "Feature map pooling Figure 5: sequence length", tables.lengths, checkpoint=True, x_label="Frames in a sequence"
    ),
}


def command(args: argparse.Namespace, conf: config.Conf) -> None:
    experiment = EXPERIMENTS[args.name]
    request = tables.Request(args, config.load(args.preset or experiment.preset, args.overrides), experiment.sweep)
    if request.has_checkpoint and not experiment.checkpoint:
        raise keys.ConfigError(f"{args.name} takes no checkpoint.")
    path = Path(args.json or Path(conf["WORK_PATH"], "experiments", f"{args.name}.json"))
    output = data_loader.files.Output(path, "experiment")
    picture = data_loader.files.Output(path.with_suffix(f".{args.format}"), "plot") if experiment.x_label else None

    table = experiment.make(request)
    paper = model.evaluation.papers.figures(args.name)
    title = "\n".join([experiment.title, *dict.fromkeys(request.headings)])
    print(f"{title}\nIn per cent; the paper's figures are in brackets.\n")
    print(model.evaluation.summaries.text(table, paper))
    output.write_json({args.name: table, "paper": paper, "title": title})
    print(f"Wrote {path}", file=sys.stderr)
    if picture and not find_spec("matplotlib"):
        print("For the plot, run `pip install matplotlib` and then this command again.", file=sys.stderr)
    elif picture:
        figure = model.evaluation.plots.table(title, experiment.x_label, table, paper)
        picture.write(model.evaluation.plots.as_bytes(figure, args.format))
        print(f"Wrote {picture.path}", file=sys.stderr)


def main() -> None:
    options = cli.parser(__doc__)
    options.formatter_class = argparse.RawDescriptionHelpFormatter
    options.epilog = "experiments:\n" + "\n".join(f"  {name:12} {e.title}" for name, e in EXPERIMENTS.items())
    options.add_argument("name", choices=EXPERIMENTS, metavar="NAME", help="one of the experiments below")
    cli.add_checkpoint_options(options)
    options.add_argument("--json", metavar="FILE", help="default: in WORK_PATH/experiments; a plot goes beside it")
    options.add_argument("--format", choices=("png", "pdf"), default="png", help="of the plot")
    options.add_argument("--rows", nargs="+", metavar="ROW", help="only these rows of a sweep or of Table 7")
    options.add_argument("--frames", nargs="+", type=cli.count, metavar="N", help="for frames and lengths")
    options.add_argument("--repeats", type=cli.count, default=10, metavar="N", help="random draws (default: 10)")
    options.add_argument("--allow_seen", action="store_true", help="test even on subjects that it trained on")
    cli.run(options, command)


if __name__ == "__main__":
    main()
