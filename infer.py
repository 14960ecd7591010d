"""Use a trained network on footage of your own: keep a gallery, and ask who is walking."""

import argparse
import sys
from functools import partial
from itertools import islice
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING or not __package__:
    import cli
    import config
    import data_loader
    import pipeline
    from data_loader import Gallery
    from recognizer import Answer, Match, Recognizer, has_verdict, is_saved, require
else:
    from . import cli, config, data_loader, pipeline
    from .data_loader import Gallery
    from .recognizer import Answer, Match, Recognizer, has_verdict, is_saved, require

__all__ = ["Answer", "Gallery", "Match", "Recognizer"]


def recognizer(args: argparse.Namespace, conf: config.Conf) -> Recognizer:
    path = pipeline.find_checkpoint(conf, args.checkpoint, args.iter)
    settings = config.PRESETS.get(args.preset, {}) | args.overrides
    return Recognizer(path, args.overrides.get("model.distance"), conf["model"]["precision"], args.worker_num, settings)


def describe(gallery: Gallery) -> str:
    return f"{len(gallery.names)} sequences of {len(set(gallery.subjects))} people"


def embed(args: argparse.Namespace, conf: config.Conf) -> None:
    require(is_saved(args.output), "--output must end in .npz, which is how identify knows a saved gallery.")
    path = data_loader.files.Output(Path(args.output), "gallery").path
    gallery = recognizer(args, conf).embed(args.input, args.merge)
    with data_loader.gallery.changing(path):
        gallery.save(path, args.overwrite)
    print(f"Wrote {len(gallery.names)} embeddings of {gallery.embeddings.shape[1]} values to {path}")


def enroll(args: argparse.Namespace, conf: config.Conf) -> None:
    gallery = recognizer(args, conf).enroll(args.input, args.gallery, args.subject)
    print(f"{args.gallery} has {describe(gallery)}: {data_loader.protocols.some(gallery.subjects)}")
    if not args.subject:
        print(f"The folders in {args.input} were taken for people. For one person's, give --subject.", file=sys.stderr)


def remove(args: argparse.Namespace, conf: config.Conf) -> None:
    Recognizer.remove(args.subject, args.gallery)
    print(f"Removed {args.subject}. {args.gallery} has {describe(Gallery.load(args.gallery))}.")


def identify(args: argparse.Namespace, conf: config.Conf) -> None:
    output = args.json and data_loader.files.Output(Path(args.json), "list of answers")
    ask = recognizer(args, conf).identify
    answers = ask(args.probe, args.gallery, args.top, args.threshold, args.merge, args.false_accepts)
    for answer in answers:
        line = ", ".join(f"{match['subject']} ({match['distance']:.4g})" for match in answer["matches"]) or "no match"
        if args.threshold == inf and has_verdict(answer["warnings"]):
            line += f" => {answer['identity'] or 'nobody in the gallery'}"
        print(f"{answer['probe']}: {line}")
        warn(answer["probe"], answer["warnings"])
    if output:
        output.write_json(answers)


def verify(args: argparse.Namespace, conf: config.Conf) -> None:
    output = args.json and data_loader.files.Output(Path(args.json), "list of answers")
    ask = recognizer(args, conf).verify
    answers = ask(args.probe, args.subject, args.gallery, args.threshold, args.merge, args.false_accepts)
    for answer in answers:
        verdict = {True: "yes, this is", False: "no, this is not", None: "cannot tell if this is"}[answer["verified"]]
        print(f"{answer['probe']}: {verdict} {args.subject} ({answer['distance']:.4g})")
        warn(answer["probe"], answer["warnings"])
    if output:
        output.write_json(answers)


def warn(name: str, warnings: list[str]) -> None:
    for warning in warnings:
        print(f"{name}: warning: {warning}", file=sys.stderr)


def show(args: argparse.Namespace, conf: config.Conf) -> None:
    require(args.output.lower().endswith(".png"), "--output must end in .png.")
    output = data_loader.files.Output(Path(args.output), "contact sheet")
    sequences = data_loader.inputs.read(args.input, data_loader.align.Recipe.of(conf["data"]), args.worker_num)
    rows = [(name, raw(), decoded) for name, decoded, raw in islice(sequences, data_loader.sheet.ROWS)]
    require(bool(rows), f"Found no silhouettes in {args.input}.")
    for name, _, decoded in rows:
        warn(name, data_loader.inputs.doubts(decoded))
    output.write(data_loader.sheet.contact_sheet(rows))
    print(f"Wrote {output.path}, with the first {len(rows)} sequences")


def export(args: argparse.Namespace, conf: config.Conf) -> None:
    recognizer(args, conf).export(args.output)
    print(f"Wrote {args.output}")


def main() -> None:
    common = cli.parser(None)
    cli.add_checkpoint_options(common)
    common.add_argument("--worker_num", type=cli.count, default=0, metavar="N", help="default: all cores")
    options = argparse.ArgumentParser(description=__doc__, suggest_on_error=True)
    add = partial(options.add_subparsers(dest="action", required=True).add_parser, parents=[common], add_help=False)
    commands = {
        embed: "write a gallery of embeddings",
        enroll: "add people or clips to a gallery",
        remove: "erase a person from a gallery",
        identify: "who is this?",
        verify: "is this that person?",
        show: "draw raw frames beside what the network sees",
        export: "write the network as ONNX",
    }
    parsers = {command: add(command.__name__, help=words, description=words) for command, words in commands.items()}
    for command, parser in parsers.items():
        parser.set_defaults(command=command)

    sources = "a video, a folder of frames, a tree of them, an archive or a store"
    for command in (embed, enroll, show):
        parsers[command].add_argument("input", metavar="INPUT", help=sources)
    for command, suffix in ((embed, "npz"), (show, "png"), (export, "onnx")):
        parsers[command].add_argument("--output", required=True, metavar=f"FILE.{suffix}")
    parsers[embed].add_argument("--merge", action="store_true", help="one set for each folder of the first level")
    parsers[embed].add_argument("--overwrite", action="store_true", help="even if the gallery there would lose people")
    parsers[enroll].add_argument(
        "--subject", metavar="NAME", help="whom all of INPUT shows (default: its first folders)"
    )
    parsers[remove].add_argument("subject", metavar="SUBJECT")
    for command in (enroll, remove):
        parsers[command].add_argument("--gallery", required=True, metavar="FILE.npz")
    for parser in (parsers[identify], parsers[verify]):
        parser.add_argument("probe", metavar="PROBE", help=sources)
        parser.add_argument("--gallery", required=True, help="a tree with a folder for each subject, or an .npz")
        parser.add_argument(
            "--false_accepts", type=float, default=0.05, metavar="RATE", help="of strangers (default: 0.05)"
        )
        parser.add_argument("--threshold", type=float, default=inf, metavar="D", help="judge by this distance instead")
        parser.add_argument("--merge", action="store_true", help="all of PROBE is one person, and one set")
        parser.add_argument("--json", metavar="FILE")
    parsers[identify].add_argument(
        "--top", type=cli.count, default=5, metavar="K", help="subjects to list (default: 5)"
    )
    parsers[verify].add_argument("--subject", required=True, metavar="NAME")
    cli.run(options, lambda args, conf: args.command(args, conf))


if __name__ == "__main__":
    main()
