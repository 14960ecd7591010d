"""Score a checkpoint on the test subjects: rank-1 for each pair of views, or in one pooled gallery."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING or not __package__:
    import cli
    import config
    import data_loader
    import model
    import pipeline
    from data_loader.files import Output
else:
    from . import cli, config, data_loader, model, pipeline
    from .data_loader.files import Output

type Rows = Iterator[list[str | int | float | None]]


def probe_rows(evaluator: pipeline.Evaluator, scores: pipeline.Scores) -> Rows:
    """For --csv. Where the test goes view by view, a probe is ranked in all the other views of the gallery."""
    trial = scores.trial
    groups = trial.groups if trial.pooled else trial.views
    yield ["probe", "set", "subject", "rank", "nearest_subject", "distance", "missed_views"]
    for name, (probes, gallery) in trial.sets.items():
        ranking = model.evaluation.rank(scores.embeddings, trial.subjects, groups, probes, gallery, evaluator.distances)
        for i, probe in enumerate(probes):
            rank = None if np.isnan(ranking.rank[i]) else int(ranking.rank[i])
            nearest = trial.subjects[ranking.nearest[i, 0]]
            missed = np.array(scores.report["gallery_views"])[scores.by_view.missed[name][i]] if scores.by_view else []
            path = "/".join(scores.sequences[probe].name)
            yield [path, name, trial.subjects[probe], rank, nearest, float(ranking.distance[i]), " ".join(missed)]


def submission(evaluator: pipeline.Evaluator, scores: pipeline.Scores) -> bytes:
    """For GREW's server: the subjects of the 20 test sequences that are nearest to each unlabelled clip."""
    import torch

    protocol = evaluator.protocol
    clips = evaluator.embed(protocol.unlabelled, protocol.data["test_frames"], mirror=protocol.mirror)
    subjects = scores.trial.subjects + [""] * len(clips)
    gallery, probes = np.split(np.arange(len(subjects)), [len(scores.sequences)])
    embeddings = torch.cat([scores.embeddings, clips])
    ranking = model.evaluation.rank(embeddings, subjects, subjects, probes, gallery, evaluator.distances)
    rows: list[list[str | int]] = [["videoId", *(f"rank{k}" for k in range(1, 21))]]
    for clip, nearest in zip(protocol.unlabelled, ranking.nearest, strict=True):
        rows.append([clip.view, *(data_loader.datasets.number(subjects[i]) for i in nearest)])
    return model.evaluation.report.spreadsheet(rows, quoted=False)


def test(args: argparse.Namespace, conf: config.Conf) -> None:
    kinds = {"json": "results", "csv": "table of probes", "latex": "LaTeX table", "submission": "submission"}
    outputs = {option: Output(Path(path), kind) for option, kind in kinds.items() if (path := vars(args)[option])}
    for name in ("rank1", "cmc", "roc") if args.plots else ():
        outputs[name] = Output(Path(args.plots, f"{name}.{args.format}"), "plot")
    if args.checkpoint in (None, "best"):
        data_loader.Store(conf["data"]["dataset_path"])  # missing data is the first thing to hear of
    path = pipeline.find_checkpoint(conf, args.checkpoint, args.iter)
    conf = pipeline.with_split_of(path, args.preset, args.overrides) if args.checkpoint else conf
    evaluator = pipeline.open_evaluator(conf, path, args.overrides.get("model.distance"), args.allow_seen)
    protocol, report, plots = evaluator.protocol, model.evaluation.report, model.evaluation.plots
    if args.submission and not protocol.unlabelled:
        raise data_loader.DataError("--submission needs data.dataset=GREW, and its unlabelled clips under `probe`.")
    if args.plots:
        plots.panels(1, "")  # without matplotlib, fail now and not after the work
    if args.cache:
        evaluator.store.warm(protocol.test)

    scores = evaluator.score(protocol.test, args.batch_size)
    results = scores.report | {"checkpoint": str(path)}
    print(report.text(scores.report, args.full or evaluator.embedder.net.full_report))
    name = f"{path.resolve().parent.name}-{path.stem}-{evaluator.digest()}.json"
    output = outputs.get("json") or Output(Path(conf["WORK_PATH"], "results", name), "results")
    output.write_json(results)
    if args.csv:
        outputs["csv"].write(report.spreadsheet(probe_rows(evaluator, scores)))
    if args.latex:
        outputs["latex"].write(report.latex(scores.report).encode(errors="backslashreplace"))
    if args.submission:
        outputs["submission"].write(submission(evaluator, scores))
    if args.plots:
        figures = {"cmc": plots.cmc(scores.report)}
        if scores.by_view:
            figures |= {
                "rank1": plots.heat_maps(scores.report),
                "roc": plots.roc(evaluator.heading, scores.by_view.scores),
            }
        for name, figure in figures.items():
            outputs[name].write(plots.as_bytes(figure, args.format))
    written = [output.path, args.csv, args.latex, args.submission, args.plots]
    print("Wrote", ", ".join(str(path) for path in written if path), file=sys.stderr)


def main() -> None:
    options = cli.parser(__doc__)
    cli.add_checkpoint_options(options)
    cli.add_cache_option(options)
    options.add_argument("--batch_size", type=cli.count, default=16, metavar="N", help="sequences at a time")
    options.add_argument("--full", action="store_true", help="also print rank-2, rank-5 and EER for each pair of views")
    options.add_argument("--json", metavar="FILE", help="default: in WORK_PATH/results")
    options.add_argument("--csv", metavar="FILE", help="a row for each probe")
    options.add_argument("--latex", metavar="FILE", help="rank-1 for each probe view, as a table")
    options.add_argument("--submission", metavar="FILE", help="the CSV for GREW's server")
    options.add_argument("--plots", metavar="FOLDER", help="draw heat maps, CMC and ROC there")
    options.add_argument("--format", choices=("png", "pdf"), default="png", help="of the plots")
    options.add_argument("--allow_seen", action="store_true", help="test even on subjects that it trained on")
    cli.run(options, test)


if __name__ == "__main__":
    main()
