"""Use a trained network on silhouettes of your own: embed them, identify them, or export the network."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
from tqdm import tqdm

if TYPE_CHECKING or not __package__:
    import config
    import data_loader
    import model
    import test
    from data_loader import Gallery
else:
    from . import config, data_loader, model, test
    from .data_loader import Gallery

__all__ = ["Answer", "Gallery", "Match", "Recognizer"]


class Match(TypedDict):
    subject: str
    distance: float


class Answer(TypedDict):
    probe: str
    matches: list[Match]  # the nearest first; empty if none is within the threshold


class Recognizer:
    """A checkpoint of either network, ready for raw or pretreated silhouettes."""

    def __init__(
        self,
        checkpoint: str | Path = "pretrained",
        distance: str | None = None,
        precision: str = "auto",
        workers: int = 1,
    ) -> None:
        found = model.checkpoint.load(model.checkpoint.locate(checkpoint))
        self.net = model.checkpoint.open_network(found, config.conf["model"], distance)
        self.height: int = found["resolution"]
        self.weights = model.checkpoint.fingerprint(self.net)
        self.embedder, self.workers = model.evaluation.Embedder(self.net, precision), workers

    def _sets(self, path: Path) -> Iterator[tuple[str, Any]]:
        clips = data_loader.pretreat.read_all(path, self.height, self.workers)
        for name, clip in tqdm(clips, unit=" sequences", delay=2):
            if clip.skipped or not len(clip.frames):
                reasons = ", ".join(sorted({reason for _, reason in clip.skipped}))
                counts = f"kept {len(clip.frames)} frames, skipped {len(clip.skipped)}"
                tqdm.write(f"{name}: {counts} ({reasons})", sys.stderr)
            if len(clip.frames):
                yield name, clip.frames[data_loader.sampling.members(len(clip.frames), clip.breaks, self.net.window)]

    def _embed(self, path: Path, group: Callable[[str], str] | None = None) -> Gallery:
        """`group` names the set that a sequence joins."""
        named = self._sets(path)
        if group:
            merged = groupby(sorted(named, key=lambda item: group(item[0])), lambda item: group(item[0]))
            named = ((name, np.concatenate([frames for _, frames in items])) for name, items in merged)
        names: list[str] = []

        def sets() -> Iterator[Any]:
            for name, frames in named:
                names.append(name)
                yield frames

        rows = [part.numpy() for part in self.embedder.stream(sets())]
        if not rows:
            raise data_loader.DataError(f"Found no silhouettes under {path}.")
        return Gallery(names, np.concatenate(rows), self.weights)

    def embed(self, path: str | Path, merge: bool = False) -> Gallery:
        """A row for each sequence under `path`. With `merge`, a row for each folder of its first level."""
        return self._embed(Path(path), subject_of if merge else None)

    def gallery(self, source: str | Path | Gallery) -> Gallery:
        """A saved file, or a tree whose first level is the subject."""
        if not isinstance(source, Gallery):
            source = Gallery.load(source) if str(source).lower().endswith(".npz") else self.embed(source)
        if source.weights != self.weights:
            raise model.ModelError("The gallery was embedded with other weights. Embed it again with this checkpoint.")
        return source

    def identify(
        self,
        probe: str | Path,
        gallery: str | Path | Gallery,
        top: int = 5,
        threshold: float = np.inf,
        merge: bool = False,
    ) -> list[Answer]:
        """The `top` nearest subjects for each sequence under `probe` or, with `merge`, for all of them as one set."""
        import torch

        gallery = self.gallery(gallery)
        probes = self._embed(Path(probe), (lambda _: Path(probe).resolve().name) if merge else None)
        subjects, owners = np.unique([subject_of(name) for name in gallery.names], return_inverse=True)
        if len(subjects) == 1 < len(owners):
            print(f"The gallery has one subject, {subjects[0]}. Its first folders should be people.", file=sys.stderr)
        known, blocks = torch.from_numpy(gallery.embeddings), torch.from_numpy(probes.embeddings).split(256)
        rows = (row for block in blocks for row in self.embedder.distances(block, known).numpy())
        answers = []
        for name, row in zip(probes.names, rows, strict=True):
            nearest = np.full(len(subjects), np.inf)
            np.minimum.at(nearest, owners, row)
            order = [i for i in nearest.argsort(kind="stable")[:top] if nearest[i] <= threshold]
            matches = [Match(subject=str(subjects[i]), distance=float(nearest[i])) for i in order]
            answers.append(Answer(probe=name, matches=matches))
        return answers

    def export(self, path: str | Path) -> None:
        """Write GaitSet as ONNX."""
        graph = model.network.export(self.net, (self.height, data_loader.align.width_at(self.height)))
        with data_loader.files.atomic(Path(path)) as file:
            file.write(graph)


def subject_of(name: str) -> str:
    return name.split("/")[0]


def command(args: argparse.Namespace, conf: dict[str, Any]) -> None:
    if args.action == "embed" and not args.output.lower().endswith(".npz"):
        raise config.ConfigError("--output must end in .npz, which is how identify knows a saved gallery.")
    path = test.find_checkpoint(conf, args.checkpoint, args.iter)
    recognizer = Recognizer(path, args.overrides.get("model.distance"), conf["model"]["precision"], args.worker_num)
    if args.action == "export":
        recognizer.export(args.output)
        print(f"Wrote {args.output}")
    elif args.action == "embed":
        gallery = recognizer.embed(args.input, args.merge)
        gallery.save(args.output)
        print(f"Wrote {len(gallery.names)} embeddings of {gallery.embeddings.shape[1]} values to {args.output}")
    else:
        answers = recognizer.identify(args.probe, args.gallery, args.top, args.threshold, args.merge)
        for answer in answers:
            matches = ", ".join(f"{match['subject']} ({match['distance']:.4g})" for match in answer["matches"])
            print(f"{answer['probe']}: {matches or 'no match'}")
        if args.json:
            test.write_json(Path(args.json), answers)


def main() -> None:
    common = config.parser(None)
    config.add_checkpoint_options(common)
    common.add_argument("--worker_num", type=config.count, default=0, metavar="N", help="default: all cores")
    options = argparse.ArgumentParser(description=__doc__)
    actions = options.add_subparsers(dest="action", required=True)
    action = partial(actions.add_parser, parents=[common], add_help=False)
    embed = action("embed", help="write embeddings")
    identify = action("identify", help="rank a gallery's subjects")
    export = action("export", help="write ONNX")
    embed.add_argument("input", metavar="INPUT", help="one folder of frames, a tree of them, an archive or a store")
    embed.add_argument("--output", required=True, metavar="FILE.npz")
    embed.add_argument("--merge", action="store_true", help="one set for each folder of the first level")
    identify.add_argument("probe", metavar="PROBE", help="one folder of frames, or a tree of them")
    identify.add_argument("--gallery", required=True, help="a tree with a folder for each subject, or an .npz")
    identify.add_argument("--top", type=config.count, default=5, metavar="K")
    identify.add_argument("--threshold", type=float, default=np.inf, help="the largest distance that is a match")
    identify.add_argument("--merge", action="store_true", help="all of PROBE is one person, and one set")
    identify.add_argument("--json", metavar="FILE")
    export.add_argument("--output", required=True, metavar="FILE.onnx")
    config.run(options, command, data_loader.DataError, model.ModelError)


if __name__ == "__main__":
    main()
