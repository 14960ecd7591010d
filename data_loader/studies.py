"""The sets of GaitSet's section 4.7: few frames, two views, two walking conditions.

A study's test is a list of sets. A set is made of parts: some members of one sequence each.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .files import DataError
from .protocols import Protocol, Trial
from .raw.align import Pixels
from .sampling import Wants, members
from .store import Sequence, Store


class Set(NamedTuple):
    role: str  # "gallery", or the name of a probe set
    view: str
    sequences: tuple[Sequence, ...]
    limit: int = 0  # members from each sequence, or 0 for all
    repeat: int | None = None  # the seed of the draw, or None for the first members

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for sets with the same frames."""
        return tuple(s.name for s in self.sequences), self.limit, self.repeat if self.limit else None

    def frames(self, store: Store, wants: Wants) -> Pixels:
        """Members are drawn without replacement. In one repeat, a smaller set is part of a larger one."""
        parts = []
        for sequence in self.sequences:
            rows = members(sequence.length, sequence.breaks, wants)
            if self.limit and self.repeat is not None:
                rows = rows[np.random.default_rng([self.repeat, int(sequence.digest, 16)]).permutation(len(rows))]
            parts.append(store.read(sequence)[rows[: self.limit or None]])
        return np.concatenate(parts)


def trial_of(sets: list[Set]) -> Trial:
    roles = np.array([item.role for item in sets])
    rows = {role: np.flatnonzero(roles == role) for role in dict.fromkeys(roles.tolist())}
    gallery = rows.pop("gallery")
    subjects = [item.sequences[0].subject for item in sets]
    return Trial(subjects, [item.view for item in sets], {name: (probes, gallery) for name, probes in rows.items()}, [])


def limited(protocol: Protocol, count: int, repeat: int | None) -> list[Set]:
    """Figure 7: gallery and probes alike have only `count` frames."""
    sequences, trial = protocol.trial(protocol.test)
    galleries = {tuple(gallery) for _, gallery in trial.sets.values()}
    if trial.pooled and len(set(trial.views)) > 1 or not trial.by_view or len(galleries) > 1:
        raise DataError("This experiment needs a data set with views, and one gallery for all probes.")
    roles = {"gallery": galleries.pop()} | {name: tuple(probes) for name, (probes, _) in trial.sets.items()}
    return [Set(role, trial.views[i], (sequences[i],), count, repeat) for role, rows in roles.items() for i in rows]


def two_views(protocol: Protocol, count: int, repeat: int) -> list[Set]:
    """Table 8: the first probe set from one view and from each pair of views, against the whole gallery."""
    whole = limited(protocol, 0, None)
    if not all(item.view.isdecimal() for item in whole):
        raise DataError("This experiment needs views that are named by their angles.")
    sets = [item for item in whole if item.role == "gallery"]
    walks: dict[tuple[str, str], list[Sequence]] = {}
    for role, _, (s,), _, _ in whole:
        if role == whole[len(sets)].role:
            walks.setdefault((s.subject, s.condition), []).append(s)
    for views in walks.values():
        sets += [Set("probe", s.view, (s,), count, repeat) for s in views]
        sets += [Set("probe", f"{a.view}+{b.view}", (a, b), count // 2, repeat) for a, b in combinations(views, 2)]
    return sets


def two_conditions(protocol: Protocol, repeat: int) -> list[Set]:
    """Table 9: each condition's second walk is the gallery, and its first gives the probes."""
    kinds = ("nm", "bg", "cl")
    named = {s.name: s for s in protocol.test}
    gallery = [Set("gallery", s.view, (s,)) for s in protocol.test if s.condition in [f"{kind}-02" for kind in kinds]]
    mixes = [((k,), 10) for k in kinds] + [(pair, 10) for pair in combinations(kinds, 2)] + [((k,), 20) for k in kinds]
    probes = []
    for mix, count in mixes:
        for subject, view in dict.fromkeys((s.subject, s.view) for s in protocol.test):
            parts = tuple(named[key] for kind in mix if (key := (subject, f"{kind}-01", view)) in named)
            if len(parts) == len(mix):
                probes.append(Set("+".join(f"{kind.upper()}({count})" for kind in mix), view, parts, count, repeat))
    if not gallery or not probes:
        raise DataError("This experiment needs CASIA-B's conditions: nm, bg and cl, each with walks 01 and 02.")
    return gallery + probes


def batches(sets: Iterable[Set]) -> list[list[Set]]:
    """The distinct sets. Those with sequences in common share a batch, in which a CPU computes each frame once."""
    distinct = {item.key: item for item in sets}.values()
    linked: dict[int, set[int]] = {}  # each sequence → all that it is mixed with, however indirectly
    for item in distinct:
        together = set().union(*(linked.get(s.start, {s.start}) for s in item.sequences))
        linked |= dict.fromkeys(together, together)
    groups: dict[int, list[Set]] = {}
    for item in distinct:
        groups.setdefault(min(linked[item.sequences[0].start]), []).append(item)
    return list(groups.values())


def rounds[Name](tests: dict[Name, list[Set]], capacity: int) -> Iterator[dict[Name, list[Set]]]:
    """As many tests at a time as have at most `capacity` different sets between them."""
    taken: dict[Name, list[Set]] = {}
    keys: set[tuple[object, ...]] = set()
    for name, sets in tests.items():
        own = {item.key for item in sets}
        if taken and len(keys | own) > capacity:
            yield taken
            taken, keys = {}, set()
        taken[name] = sets
        keys |= own
    if taken:
        yield taken
