"""Which subjects train, validate and test, and which of their sequences are probes and gallery."""

import hashlib
import random
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import lists
from .datasets import DATASETS, OWN, Dataset, Split
from .files import DataError, Settings
from .sampling import Rows
from .store import Sequence, Store

type Subject = tuple[str, str, str]  # as a checkpoint remembers one: data set, name, and its sequences' digests


class Trial(NamedTuple):
    """One test. Its lists have an entry for each embedding."""

    subjects: list[str]
    views: list[str]
    sets: dict[str, tuple[Rows, Rows]]  # each probe set's probes and gallery
    groups: list[str]  # in a pooled gallery, a probe meets nothing of its own group
    by_view: bool = True
    pooled: bool = False

    def counts(self) -> dict[str, int]:
        gallery = set(np.concatenate([gallery for _, gallery in self.sets.values()]))
        return {"gallery": len(gallery)} | {name: len(probes) for name, (probes, _) in self.sets.items()}


def some(names: Iterable[str]) -> str:
    """For a message."""
    listed = list(dict.fromkeys(names))
    return ", ".join(listed if len(listed) <= 12 else [*listed[:3], "...", f"{listed[-1]} ({len(listed)} in all)"])


def having(sequences: list[Sequence], conditions: Iterable[str]) -> list[Sequence]:
    pattern = re.compile("|".join(re.escape(condition).replace(r"\*", ".*") for condition in conditions))
    return [s for s in sequences if pattern.fullmatch(s.condition)]


class Protocol:
    """`data` is conf["data"]. With `validate`, some training subjects are held out."""

    def __init__(self, store: Store, data: Settings, validate: bool = False) -> None:
        self.data = data
        self.dataset = DATASETS.get(data["dataset"], OWN)
        self.gallery: tuple[str, ...] = data["gallery"] or self.dataset.gallery
        self.mirror: bool = self.dataset is OWN if data["mirror"] is None else data["mirror"]
        self.listed_probes: set[str] = set()
        subjects = list(dict.fromkeys(s.subject for s in store.sequences))

        if data["partition"]:
            listed = lists.partition(Path(data["partition"]))
            train, test = ([s for s in subjects if lists.identity(s) in side] for side in (listed.train, listed.test))
            self.listed_probes = listed.probes
            name = Path(data["partition"]).name
            if (len(train), len(test)) != (len(listed.train), len(listed.test)):
                name += f" (the store has {len(train)} of its {len(listed.train)} training subjects"
                name += f" and {len(test)} of its {len(listed.test)} test subjects)"
            self.tested = f"It tests {some(sorted(listed.test, key=lambda s: s.zfill(20)))}"
        else:
            name, trains = split_of(self.dataset, data, subjects)
            train, test = ([s for i, s in enumerate(subjects) if trains(i, s) is side] for side in (True, False))
            self.tested = f"It tests the subjects beyond data.pid_num={data['pid_num']}"
        self.title = f"{data['dataset']}, split {name}"
        self.tested += f", and {store.path} has {some(subjects)}."

        valid = held_out(train, data) if validate else set()
        groups = (set(train) - valid, valid, set(test) - {self.dataset.unlabelled})
        self.train, self.valid, self.test = ([s for s in store.sequences if s.subject in group] for group in groups)
        self.unlabelled = [s for s in store.sequences if s.subject == self.dataset.unlabelled]
        if data["train_on"]:
            self.train = having(self.train, data["train_on"])

    def probe_sets(self, sequences: list[Sequence]) -> dict[str, tuple[list[Sequence], list[Sequence]]]:
        """Each one's probes and gallery."""
        texts: tuple[str, ...] = self.data["probes"] or self.dataset.probes
        listed = [s for s in sequences if "-".join(s.name) in self.listed_probes]
        if listed and not self.data["probes"]:
            return {"probe": (listed, [s for s in sequences if "-".join(s.name) not in self.listed_probes])}
        if not texts and not self.gallery:
            return {"all": (sequences, sequences)}  # each sequence against all the others
        sets: dict[str, tuple[list[Sequence], list[Sequence]]] = {}
        for text in texts:
            name, *sides = text.split(":")
            conditions = [side.split("+") for side in sides or [name]] + [list(self.gallery)]
            probes, gallery = (having(sequences, side) for side in conditions[:2])
            if name in ("gallery", *sets) or set(conditions[0]) & set(conditions[1]):
                raise DataError("data.probes may name each set only once, and no condition of that set's gallery.")
            absent = [c for c in conditions[0] + conditions[1] if not having(probes + gallery, [c])]
            if absent and (self.data["probes"] or self.data["gallery"]):
                print(f"These subjects have no condition named {', '.join(absent)}.", file=sys.stderr)
            sets[name] = (probes, gallery)
        return {name: sides for name, sides in sets.items() if all(sides)}

    def trial(self, sequences: list[Sequence]) -> tuple[list[Sequence], Trial]:
        """Those of `sequences` that take part in a test, and their parts in it."""
        if not sequences:
            raise DataError(f"There is nobody to score under {self.title}. {self.tested}")
        if not (sets := self.probe_sets(sequences)):
            raise DataError(
                "A test needs a gallery and probes, but these subjects have only the conditions "
                f"{some(sorted({s.condition for s in sequences}))}. Set data.dataset, or data.gallery and data.probes."
            )
        galleries = [s for _, gallery in sets.values() for s in gallery]
        taking = list({s.name: s for s in galleries + [s for probes, _ in sets.values() for s in probes]}.values())
        row = {s.name: i for i, s in enumerate(taking)}
        rows = {
            name: (np.array([row[s.name] for s in a]), np.array([row[s.name] for s in b]))
            for name, (a, b) in sets.items()
        }
        views = [s.view.partition("_")[0] if self.dataset.cameras else s.view for s in taking]
        groups = [
            "/".join((s.subject, v) if self.dataset.cameras else s.name) for s, v in zip(taking, views, strict=True)
        ]

        matching = self.data["matching"] if self.data["matching"] != "auto" else self.dataset.matching
        if any(probes is gallery for probes, gallery in sets.values()):
            matching = "pooled"
        elif matching == "auto":  # views are views if the gallery has most subjects in each; else they name clips
            cells = len({s.subject for s in galleries}) * len(set(views))
            has_views = 2 * len({(s.subject, s.view) for s in galleries}) > cells and not self.listed_probes
            matching = "both" if len(set(views)) == 1 else "views" if has_views else "pooled"
        return taking, Trial(
            [s.subject for s in taking], views, rows, groups, matching != "pooled", matching != "views"
        )


def split_of(dataset: Dataset, data: Settings, subjects: list[str]) -> Split:
    if dataset.split is None:
        raise DataError(f"{data['dataset']} needs its split. Set data.partition to OpenGait's {data['dataset']}.json.")
    if not data["pid_shuffle"]:
        return dataset.split(data["pid_num"])
    # Always the same draw. Where the data set's size is known, it does not depend on what the store holds.
    everyone = [str(n + 1) for n in range(dataset.size)] or [lists.identity(subject) for subject in subjects]
    drawn = set(random.Random(0).sample(everyone, len(everyone))[: data["pid_num"]])
    return f"{data['pid_num']} subjects at random", lambda _, subject: lists.identity(subject) in drawn


def held_out(train: list[str], data: Settings) -> set[str]:
    """The validation subjects."""
    if not data["valid_list"]:
        count = data["valid_num"] or (100 if len(train) == 956 else max(2, round(len(train) / 10)))
        return set(train[-count:])
    listed = lists.subjects(Path(data["valid_list"]))
    if others := listed - set(map(lists.identity, train)):
        raise DataError(
            f"{data['valid_list']} lists subjects that the store has not for training: {some(sorted(others))}."
        )
    return {subject for subject in train if lists.identity(subject) in listed}


def fingerprint(sequences: list[Sequence]) -> str:
    """Changes when a sequence is added, changed or removed."""
    return hashlib.sha1(repr([(*s.name, s.digest) for s in sequences]).encode()).hexdigest()


def remember(known: list[Subject], sequences: list[Sequence], dataset: str) -> list[Subject]:
    """`known`, and the subjects of `sequences`."""
    digests: dict[tuple[str, str], set[str]] = {}
    for name, subject, words in [*known, *((dataset, s.subject, s.digest) for s in sequences)]:
        digests.setdefault((name, subject), set()).update(words.split())
    return [(name, subject, " ".join(sorted(words))) for (name, subject), words in sorted(digests.items())]


def among(known: list[Subject], sequences: list[Sequence], dataset: str) -> list[str]:
    """The subjects of `sequences` that are `known`, by their names or, if renamed, by any of their sequences."""
    names = {lists.identity(subject) for name, subject, _ in known if name == dataset}
    digests = {digest for _, _, words in known for digest in words.split()}
    by_name = {subject for subject in {s.subject for s in sequences} if lists.identity(subject) in names}
    return sorted(by_name | {s.subject for s in sequences if s.digest in digests})
