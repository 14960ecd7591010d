"""Who is walking: embed sequences, keep a gallery, and match probes against it."""

import sys
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING or not __package__:
    import config
    import data_loader
    import model
    import pipeline
    from data_loader import DataError, Gallery, inputs
else:
    from . import config, data_loader, model, pipeline
    from .data_loader import DataError, Gallery, inputs

type GallerySource = inputs.Source | Gallery
NO_VERDICT = "the gallery is too small for a verdict"
CALIBRATION = 256  # at most so many of a gallery's sequences stand in for strangers


class Match(TypedDict):
    subject: str
    distance: float


class Answer(TypedDict):
    probe: str
    identity: str | None  # the verdict. None is nobody in the gallery or, with a warning, no verdict
    matches: list[Match]  # the nearest first; empty if none is within the threshold
    warnings: list[str]


class Verification(TypedDict):
    probe: str
    subject: str
    verified: bool | None  # None is no verdict
    distance: float
    warnings: list[str]


def require(holds: bool, message: str) -> None:
    if not holds:
        raise DataError(message)


def has_verdict(warnings: list[str]) -> bool:
    return not any(warning.startswith(NO_VERDICT) for warning in warnings)


def is_saved(source: object) -> bool:
    return isinstance(source, str | PathLike) and Path(source).suffix.lower() == ".npz"


def remove(subject: str, gallery: str | Path) -> None:
    """Erase all of a subject from a saved gallery."""
    with data_loader.gallery.changing(Path(gallery)):
        Gallery.load(gallery).without(subject).save(gallery, overwrite=True)


class Recognizer:
    """A checkpoint of any network, ready for silhouettes. `settings` are config keys, as {"data.clean": False}."""

    remove = staticmethod(remove)

    def __init__(
        self,
        checkpoint: str | Path = "pretrained",
        distance: str | None = None,
        precision: str = "auto",
        workers: int = 1,
        settings: dict[str, object] | None = None,
    ) -> None:
        require(isinstance(checkpoint, str | Path), f"checkpoint must be a path or a name, not {checkpoint!r}.")
        require(type(workers) is int and workers >= 0, f"workers must be a whole number from 0 up, not {workers!r}.")
        given = {"model.precision": precision} | ({} if distance is None else {"model.distance": distance})
        conf = config.load(None, (settings or {}) | given)
        self.workers = workers
        loaded = pipeline.load(checkpoint)
        self.weights = loaded["fingerprint"]
        self.recipe = data_loader.align.Recipe.of(conf["data"])
        self.recipe = self.recipe._replace(height=loaded.get("resolution", self.recipe.height))
        self.net = model.checkpoint.open_network(loaded, distance)
        self.embedder = model.evaluation.Embedder(self.net, conf["model"])

    def _embed(
        self, source: inputs.Source, group: Callable[[str], str] | None = None, like: Gallery | None = None
    ) -> tuple[Gallery, list[list[str]]]:
        """And the doubts about each row. `group` names the set that a sequence joins."""
        as_released = like is not None and like.mirrored is None  # version 1 knew neither cleaning nor mirroring
        recipe = self.recipe._replace(clean=False) if as_released else self.recipe
        names: list[str] = []
        doubts: list[list[str]] = []

        def sequences() -> Iterator[tuple[str, data_loader.Decoded]]:
            usable = ((name, x) for name, x, _ in inputs.read(source, recipe, self.workers) if len(x.frames))
            if group is None:
                return usable
            groups: dict[str, list[data_loader.Decoded]] = {}
            for name, decoded in usable:
                groups.setdefault(group(name), []).append(decoded)
            return ((name, inputs.merged(groups[name])) for name in sorted(groups))

        def sets() -> Iterator[NDArray[np.uint8]]:
            for name, decoded in sequences():
                names.append(name)
                doubts.append(inputs.doubts(decoded))
                yield (frames := data_loader.sampling.whole_set(decoded.frames, decoded.breaks, self.net))
                if not as_released:
                    yield data_loader.align.mirror(frames)

        parts = [part.numpy() for part in self.embedder.stream(model.evaluation.batched(sets()))]
        where = source if isinstance(source, str | PathLike) else "the masks"
        require(bool(parts), f"Found no silhouettes in {where}, and no walker to make them of.")
        rows = np.concatenate(parts)
        if as_released:
            return Gallery(names, rows, self.weights), doubts
        return Gallery(names, rows[0::2].copy(), self.weights, rows[1::2].copy()), doubts

    def _entries(self, source: inputs.Source, group: Callable[[str], str] | None, like: Gallery | None) -> Gallery:
        gallery, doubts = self._embed(source, group, like)
        doubtful = [f"{name}: {'; '.join(own)}" for name, own in zip(gallery.names, doubts, strict=True) if own]
        if doubtful:
            print(f"{len(doubtful)} of {len(doubts)} sequences are doubtful, such as {doubtful[0]}", file=sys.stderr)
        return gallery

    def embed(self, path: inputs.Source, merge: bool = False) -> Gallery:
        """A row for each sequence. With `merge`, a row for each folder of the first level."""
        return self._entries(path, data_loader.gallery.subject_of if merge else None, None)

    def gallery(self, source: GallerySource) -> Gallery:
        """A saved file, or a tree whose first level is the subject."""
        if isinstance(source, Gallery):
            return source
        return Gallery.load(str(source)) if is_saved(source) else self.embed(source)

    def _open(self, source: GallerySource) -> Gallery:
        gallery = self.gallery(source)
        if gallery.weights != self.weights:
            raise model.ModelError("The gallery was embedded with other weights. Embed it again with this checkpoint.")
        if gallery.mirrored is None:
            print("This gallery matches only people who walk its way. Embed it again to match either.", file=sys.stderr)
        return gallery

    def _distances(self, probes: Gallery, rows: NDArray[np.intp], gallery: Gallery) -> NDArray[np.floating]:
        """From those `rows` to each of the gallery's subjects, in the order of their names."""
        import torch

        sides = ([x.embeddings] if x.mirrored is None else [x.embeddings, x.mirrored] for x in (probes, gallery))
        ours, theirs = (torch.from_numpy(np.hstack(side)) for side in sides)
        measure = self.embedder.distances if gallery.mirrored is None else self.embedder.either_way
        owners = np.unique(gallery.subjects, return_inverse=True)[1]
        blocks = (measure(block, theirs).numpy() for block in ours[rows].split(256))
        return np.vstack([model.evaluation.verdict.by_subject(block, owners) for block in blocks])

    def identify(
        self,
        probe: inputs.Source,
        gallery: GallerySource,
        top: int = 5,
        threshold: float = np.inf,
        merge: bool = False,
        false_accepts: float = 0.05,
    ) -> list[Answer]:
        """An answer for each sequence of `probe` or, with `merge`, for all of them as one set."""
        require(isinstance(top, Integral) and top > 0, f"top must be a whole number from 1 up, not {top!r}.")
        require(isinstance(threshold, Real) and not np.isnan(threshold), "threshold must be a number.")
        require(
            isinstance(false_accepts, Real) and 0 < false_accepts <= 0.5,
            "false_accepts must be above 0 and at most 0.5.",
        )
        gallery = self._open(gallery)
        require(bool(gallery.names), "The gallery is empty. Enroll somebody first.")
        probes, doubts = self._embed(probe, (lambda _: inputs.name_of(probe)) if merge else None, like=gallery)
        subjects, owners = np.unique(gallery.subjects, return_inverse=True)
        if len(subjects) == 1 < len(owners):
            print(f"The gallery has one subject, {subjects[0]}. Its first folders should be people.", file=sys.stderr)
        distances = self._distances(probes, np.arange(len(probes.names)), gallery)  # (probes, subjects)

        verdict = model.evaluation.verdict
        if threshold < np.inf:
            known = distances.min(1) <= threshold
        elif len(subjects) >= verdict.FEWEST_SUBJECTS:
            rows = owners.argsort(kind="stable")[:: 1 + len(owners) // CALIBRATION]
            least = verdict.least_lead(self._distances(gallery, rows, gallery), owners[rows], false_accepts)
            known = verdict.lead(distances) > least
        else:
            known = np.zeros(len(distances), bool)
            doubts = [[*own, f"{NO_VERDICT}: that takes {verdict.FEWEST_SUBJECTS} people"] for own in doubts]

        answers = []
        for name, row, is_known, warnings in zip(probes.names, distances, known, doubts, strict=True):
            order = [i for i in row.argsort(kind="stable")[:top] if row[i] <= threshold]
            matches = [Match(subject=str(subjects[i]), distance=float(row[i])) for i in order]
            identity = matches[0]["subject"] if is_known else None
            answers.append(Answer(probe=name, identity=identity, matches=matches, warnings=warnings))
        return answers

    def verify(
        self,
        probe: inputs.Source,
        subject: str,
        gallery: GallerySource,
        threshold: float = np.inf,
        merge: bool = False,
        false_accepts: float = 0.05,
    ) -> list[Verification]:
        """Whether each sequence of `probe` is `subject`: by identify's verdict, or else within `threshold`."""
        require(isinstance(threshold, Real), f"threshold must be a number, not {threshold!r}.")
        gallery = self.gallery(gallery)
        require(subject in gallery.subjects, f"The gallery has nobody called {subject}.")
        verifications = []
        for answer in self.identify(probe, gallery, len(gallery.names), np.inf, merge, false_accepts):
            distance = next(match["distance"] for match in answer["matches"] if match["subject"] == subject)
            warnings = answer["warnings"]
            verified = answer["identity"] == subject if has_verdict(warnings) else None
            if threshold < np.inf:
                verified, warnings = bool(distance <= threshold), [x for x in warnings if has_verdict([x])]
            verifications.append(
                Verification(
                    probe=answer["probe"], subject=subject, verified=verified, distance=distance, warnings=warnings
                )
            )
        return verifications

    def enroll(self, source: inputs.Source, gallery: str | Path, subject: str | None = None) -> Gallery:
        """Add to a saved gallery, or begin one. Without `subject`, the first folders of `source` are people."""
        require(is_saved(gallery), "A saved gallery's name ends in .npz.")
        require(
            subject is None or (isinstance(subject, str) and subject != "" and "/" not in subject),
            "A subject is a name without /.",
        )
        require(subject is not None or isinstance(source, str | PathLike | dict), "Say which subject the masks show.")
        path = data_loader.files.Output(Path(gallery), "gallery").path
        with data_loader.gallery.changing(path):
            old = self._open(path) if data_loader.gallery.has_content(path) else None
            new = self._entries(source, None, old)
            if subject:
                new = new._replace(names=[f"{subject}/{name}" for name in new.names])
            new = old.joined(new) if old else new
            new.save(path)
        return new

    def export(self, path: str | Path) -> None:
        """Write the network as ONNX."""
        output = data_loader.files.Output(Path(path), "ONNX model")
        shape = (self.recipe.height, data_loader.align.width_at(self.recipe.height))
        output.write(model.export.to_onnx(self.net, shape))
