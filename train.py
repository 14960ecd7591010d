"""Train on every configured GPU, or on what there is. Run it again to carry on from the newest checkpoint."""

import argparse
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING or not __package__:
    import cli
    import config
    import data_loader
    import model
    import pipeline
else:
    from . import cli, config, data_loader, model, pipeline


def train(args: argparse.Namespace, conf: config.Conf) -> None:
    run = pipeline.train(conf, args.cache, args.allow_seen)
    if os.environ.get("RANK", "0") != "0":
        return
    print(f"The newest checkpoint is {run.find()}")
    if run.best.exists():
        print(f"The best on validation is {run.best}")
    if find_spec("matplotlib") and (records := run.records()):
        figure = model.evaluation.plots.training(conf["model"]["model_name"], records)
        picture = data_loader.files.Output(run.folder / f"curves.{args.format}", "plot")
        picture.write(model.evaluation.plots.as_bytes(figure, args.format))
        print(f"Its curves are in {picture.path}")


def main() -> None:
    options = cli.parser(__doc__)
    cli.add_cache_option(options)
    options.add_argument("--format", choices=("png", "pdf"), default="png", help="of the curves in the run's folder")
    options.add_argument(
        "--allow_seen", action="store_true", help="validate even on subjects that start_from trained on"
    )
    cli.run(options, train)


if __name__ == "__main__":
    main()
