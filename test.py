"""Score a checkpoint on the test subjects: rank-1 for each pair of views, then rank-2, rank-5 and EER."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING or not __package__:
    import config
    import data_loader
    import model
else:
    from . import config, data_loader, model


class Bench(NamedTuple):
    """A checkpoint and the data to test it on."""

    store: data_loader.Store
    protocol: data_loader.protocols.Protocol
    embedder: model.evaluation.Embedder
    heading: str


def find_checkpoint(conf: dict[str, Any], file: str | None, iteration: int | None) -> Path:
    if file and file != "best":
        return model.checkpoint.locate(file)
    run = model.training.Run(conf, data_loader.files.atomic)
    path = run.best if file else run.find(iteration)
    print(f"Using {path}", file=sys.stderr)
    return path


def open_bench(conf: dict[str, Any], path: Path, distance: str | None = None, allow_seen: bool = False) -> Bench:
    data = conf["data"]
    store = data_loader.Store(data["dataset_path"])
    protocol = data_loader.protocols.protocol(store, data)
    if not protocol.test:
        raise data_loader.DataError(f"{store.path} has no test subjects under {protocol.title}. Check data.pid_num.")
    found = model.checkpoint.load(path)
    if found["resolution"] != store.shape[0]:
        raise model.ModelError(
            f"{path} takes frames {found['resolution']} high, but those in {store.path} are {store.shape[0]}. "
            f"Pretreat into another folder with --set data.resolution={found['resolution']}."
        )
    seen = data_loader.protocols.already_seen(found["seen"] or [], protocol.test, data["dataset"])
    if found["seen"] is None:
        print(f"{path} does not say which subjects it trained on. Test it on its own split.", file=sys.stderr)
    if seen and not allow_seen:
        raise model.ModelError(
            f"{path} trained on {len(seen)} of the test subjects ({', '.join(seen[:5])}). "
            "Test with the split that it trained with, or pass --allow_seen."
        )
    net = model.checkpoint.open_network(found, conf["model"], distance)
    heading = f"{protocol.title}, {len({s.subject for s in protocol.test})} test subjects, {net.describe()}"
    heading += f", at most {data['test_frames']} frames a sequence" * bool(data["test_frames"])
    heading += f", {len(seen)} SUBJECTS SEEN IN TRAINING" * bool(seen)
    return Bench(store, protocol, model.evaluation.Embedder(net, conf["model"]["precision"]), heading)


def embed(
    bench: Bench, sequences: list[data_loader.Sequence], frames: int, batch_size: int = 16, quiet: bool = False
) -> Any:
    sets = (data_loader.sampling.whole_set(bench.store, s, bench.embedder.net.window, frames) for s in sequences)
    return bench.embedder.embed(sets, len(sequences), batch_size, quiet)


def score(bench: Bench, frames: int, batch_size: int = 16, quiet: bool = False) -> model.evaluation.Results:
    roles = bench.protocol.roles(bench.protocol.test)
    embeddings = embed(bench, [s for _, s in roles], frames, batch_size, quiet)
    labels = [model.evaluation.Label(role, s.subject, s.view) for role, s in roles]
    return model.evaluation.match(embeddings, labels, bench.embedder.distances)


def figures(bench: Bench, frames: int, quiet: bool = False) -> dict[str, Any]:
    return model.evaluation.report.as_json(score(bench, frames, quiet=quiet))


def write_json(path: Path, content: Any) -> None:
    with data_loader.files.atomic(path) as file:
        file.write(json.dumps(content, allow_nan=False).encode() + b"\n")


def test(args: argparse.Namespace, conf: dict[str, Any]) -> None:
    data_loader.Store(conf["data"]["dataset_path"])  # missing data is the first thing to hear of
    path = find_checkpoint(conf, args.checkpoint, args.iter)
    bench = open_bench(conf, path, args.overrides.get("model.distance"), args.allow_seen)
    if args.plots:
        model.evaluation.plots.panels(1, "")  # without matplotlib, fail now and not after the work
    if args.cache:
        bench.store.warm(bench.protocol.test)
    results = score(bench, conf["data"]["test_frames"], args.batch_size)
    found = {"title": bench.heading, "checkpoint": str(path)} | model.evaluation.report.as_json(results)
    print(model.evaluation.report.text(found, bench.heading))
    output = Path(args.json or Path(conf["WORK_PATH"], "results", f"{path.resolve().parent.name}-{path.stem}.json"))
    write_json(output, found)
    print(f"Wrote {output}", file=sys.stderr)
    if args.plots:
        model.evaluation.plots.draw(results, found, bench.heading, Path(args.plots))


def main() -> None:
    options = config.parser(__doc__)
    config.add_checkpoint_options(options)
    config.add_cache_option(options)
    options.add_argument("--batch_size", type=config.count, default=16, metavar="N", help="sequences at a time")
    options.add_argument("--json", metavar="FILE", help="default: in WORK_PATH/results")
    options.add_argument("--plots", metavar="FOLDER", help="draw heat maps, CMC and ROC there")
    options.add_argument("--allow_seen", action="store_true", help="test even on subjects that it trained on")
    config.run(options, test, data_loader.DataError, model.ModelError)


if __name__ == "__main__":
    main()
