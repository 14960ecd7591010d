"""Train on every configured GPU, or on what there is. Run it again to carry on from the newest checkpoint."""

from __future__ import annotations

import argparse
import os
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or not __package__:
    import config
    import data_loader
    import model
    import test
else:
    from . import config, data_loader, model, test


def starting_point(conf: dict[str, Any], resolution: int) -> tuple[dict[str, Any], model.checkpoint.Checkpoint]:
    """The checkpoint of model.start_from, and `conf` with its network."""
    settings = conf["model"]
    start = model.checkpoint.load(model.checkpoint.locate(settings["start_from"]))
    shape = {k: v for k, v in start["settings"].items() if k not in ("dropout", "reduce_dim", "distance")}
    clashes = [f"model.{k} is {v}" for k, v in shape.items() if settings[k] not in (v, config.conf["model"][k])]
    if start["resolution"] != resolution:
        clashes.append(f"data.resolution is {start['resolution']}")
    if clashes:
        raise config.ConfigError(
            f"In {settings['start_from']}, {' and '.join(clashes)}. Starting from it cannot change that."
        )
    return conf | {"model": settings | shape}, start


def work(conf: dict[str, Any], cache: bool, team: model.training.Team) -> None:
    """What each process does."""
    data, protocols = conf["data"], data_loader.protocols
    store = data_loader.Store(data["dataset_path"])
    protocol = protocols.protocol(store, data, validate=bool(conf["model"]["valid_iter"]))
    sampler = data_loader.sampling.Sampler(store, protocol.train, protocol.gallery, conf["model"])
    if conf["model"]["valid_iter"]:
        protocol.roles(protocol.valid)  # fail now if these subjects cannot be scored
    if cache:
        store.warm(protocol.train)
    seen, weights = protocols.sightings(protocol.train + protocol.valid, data["dataset"]), None
    if conf["model"]["start_from"]:
        conf, start = starting_point(conf, store.shape[0])
        weights = {key: value for key, value in start["weights"].items() if key != "classifier"}
        seen += start["seen"] or []

    def validate(net: model.network.Network) -> dict[str, float]:
        embedder = model.evaluation.Embedder(net, model.devices.NAMES[net.dtype], [team.device])
        bench = test.Bench(store, protocol._replace(test=protocol.valid), embedder, "")
        each = model.evaluation.summaries.means(test.figures(bench, data["test_frames"], quiet=True))
        overall = {"rank1": model.evaluation.summaries.average(each.values())}
        return {f"valid_{name}": value or 0.0 for name, value in (overall | each).items()}

    facts = {"data": protocols.fingerprint(protocol.train), "seen": seen, "resolution": store.shape[0]}
    job = model.training.Job(sampler.batch, validate, len(sampler.subjects), facts, weights)
    run = model.training.Run(conf, data_loader.files.atomic)
    with data_loader.files.locked(run.folder) if team.leads else nullcontext():
        model.training.train(run, job, team)


def train(conf: dict[str, Any], cache: bool = False) -> None:
    data_loader.Store(conf["data"]["dataset_path"])  # say that the data is missing before torch takes its time to load
    model.training.launch(partial(work, conf, cache), conf["model"]["processes"])


def command(args: argparse.Namespace, conf: dict[str, Any]) -> None:
    train(conf, args.cache)
    run = model.training.Run(conf, data_loader.files.atomic)
    if os.environ.get("RANK", "0") == "0":
        best = f", and the best on validation is {run.best}" if run.best.exists() else ""
        print(f"The newest checkpoint is {run.find()}{best}")


def main() -> None:
    options = config.parser(__doc__)
    config.add_cache_option(options)
    config.run(options, command, data_loader.DataError, model.ModelError)


if __name__ == "__main__":
    main()
