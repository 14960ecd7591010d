"""Align raw silhouettes and pack them into one store. Run it again to carry on, or after the data changes."""

import argparse
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING or not __package__:
    import cli
    import config
    import data_loader
    import keys
else:
    from . import cli, config, data_loader, keys


def recipe_for(store: Path, conf: config.Conf, overrides: dict[str, object]) -> data_loader.align.Recipe:
    """A store goes on as it was made, in all that the user has not set."""
    recipe = data_loader.align.Recipe.of(conf["data"])
    if index := data_loader.writer.existing(store):
        for key, made in index.recipe._asdict().items():
            path = f"data.{key}"
            if path in config.KEYS and path not in overrides and conf["data"][key] == config.KEYS[path].default != made:
                print(f"{store} was made with {path}={made}, and goes on so.", file=sys.stderr)
                recipe = recipe._replace(**{key: made})
    return recipe


def pretreat(args: argparse.Namespace, conf: config.Conf) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    data = conf["data"]
    raw = Path(args.input_path or data["raw_path"])
    store = Path(args.output_path or data["dataset_path"])
    log = data_loader.files.Output(Path(args.log_file or store / "pretreatment.log"), "log").path
    if data["walkers"] and not args.input_path:
        data_loader.walkers.write(raw, data["walkers"], args.worker_num)
    job = data_loader.pretreat.Pretreatment(raw, store, recipe_for(store, conf, args.overrides))
    job.run(args.worker_num, args.prune)
    print(job.summary())
    if args.log:
        log.parent.mkdir(parents=True, exist_ok=True)
        with open(log, "a", encoding="utf-8", errors="backslashreplace") as file:
            print(*job.log, job.summary(), sep="\n", file=file)
        if job.log:
            print(f"Each skipped frame is listed in {log}", file=sys.stderr)


def main() -> None:
    options = cli.parser(__doc__)
    options.add_argument("--input_path", metavar="RAW", help="a folder or an archive (default: data.raw_path)")
    options.add_argument("--output_path", metavar="STORE", help="default: data.dataset_path")
    options.add_argument("--prune", action="store_true", help="let the store lose or change sequences to match RAW")
    options.add_argument("--worker_num", type=cli.count, default=0, metavar="N", help="default: all cores")
    options.add_argument("--log_file", metavar="F", help="default: pretreatment.log in the store")
    options.add_argument("--log", type=keys.boolean, default=True, metavar="True|False", help="list skipped frames")
    cli.run(options, pretreat)


if __name__ == "__main__":
    main()
