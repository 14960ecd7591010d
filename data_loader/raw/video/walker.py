"""All who were seen in a video → one sequence, of the most prominent walker."""

import numpy as np

from ..align import mirror, width_at
from ..decode import Decoded
from .stream import RATE
from .tracking import RECENT, STRIDE, Track, unlike, walks

SHORTEST = 10  # ticks. A briefer glimpse is seldom a person
RIVAL = 0.4  # of the walker's prominence
FACES_RIGHT = 0.015  # see Sighting.facing


def runs(track: Track) -> list[Track]:
    """Without gaps in time."""
    ends = [i for i in range(1, len(track)) if track[i].ticks.start != track[i - 1].ticks.stop]
    return [track[start:end] for start, end in zip([0, *ends], [*ends, len(track)], strict=True) if start < end]


def around(track: Track, i: int) -> Track:
    start = max(0, min(i - STRIDE // 2, len(track) - STRIDE))
    return track[start : start + STRIDE]


def ticks_of(track: Track) -> list[int]:
    return [tick for sighting in track for tick in sighting.ticks]


def usable(track: Track, tracks: list[Track], reasons: dict[int, str]) -> Track:
    """Where the person is whole, alone and walking. Elsewhere, `reasons` gets why not."""
    others: dict[int, Track] = {}
    for other in tracks:
        if other is not track and other[0].ticks.start < track[-1].ticks.stop and len(other) >= RECENT:
            for s in other:
                others.setdefault(s.ticks[-1], []).append(s)
    kept = []
    for i, s in enumerate(track):
        low, high = s.outline.min(0), s.outline.max(0)
        if not s.whole:
            reason = "cut off by the edge"
        elif any(
            o.height > 0.6 * s.height and (o.outline.min(0) < high).all() and (o.outline.max(0) > low).all()
            for o in others.get(s.ticks[-1], [])
        ):
            reason = "two people overlap"
        elif not walks(around(track, i)):
            reason = "standing still"
        else:
            reason = "too brief a glimpse"
            kept.append(s)
        reasons |= dict.fromkeys(s.ticks, reason)
    return [s for run in runs(kept) if len(ticks_of(run)) >= SHORTEST for s in run]


def prominence(track: Track) -> float:
    return sum(s.height * len(s.ticks) for s in track)


def people(passes: list[Track]) -> list[Track]:
    """The most prominent first. Passes are one person's if their clothes are alike, and they are never seen at once."""
    found: list[Track] = []
    for track in sorted(passes, key=prominence, reverse=True):
        same = (p for p in found if not unlike(p, track) and set(ticks_of(p)).isdisjoint(ticks_of(track)))
        if person := next(same, None):
            person += track
        else:
            found.append(track)
    return sorted(found, key=prominence, reverse=True)


def sequence(tracks: list[Track], length: int, height: int) -> Decoded:
    reasons = dict.fromkeys(range(length), "nobody in view")
    walker, *others = people([own for track in tracks if (own := usable(track, tracks, reasons))]) or [[]]
    walker.sort(key=lambda s: s.ticks.start)
    warnings = [] if walker else ["no walker is in view from head to foot"]
    if others and prominence(others[0]) > RIVAL * prominence(walker):
        ours, theirs = (f"{min(ticks_of(person)) / RATE:.1f} s" for person in (walker, others[0]))
        warnings.append(f"a second person, as at {theirs}, is about as prominent as the one that is used, at {ours}")
    for person in others:
        reasons |= dict.fromkeys(ticks_of(person), "another person")

    # Networks know people who walk to the left, and a set that held both ways would match neither.
    frames, flipped = [], []
    for run in runs(walker):
        right = False
        for i, s in enumerate(run):
            right = bool(np.mean([x.facing for x in around(run, i)]) > (0 if right else FACES_RIGHT))
            frames += [mirror(s.frame) if right else s.frame] * len(s.ticks)
            flipped += [right] * len(s.ticks)
    places = ticks_of(walker)
    breaks = np.flatnonzero((np.diff(places) > 1) | np.diff(np.array(flipped, bool))) + 1
    outlines = {tick: s.outline for s in walker for tick in s.ticks}
    return Decoded(
        np.array(frames, np.uint8).reshape(-1, height, width_at(height)),
        breaks.tolist(),
        [(f"{tick / RATE:.2f} s", reason) for tick, reason in reasons.items() if tick not in outlines],
        "a video",
        float(np.median([s.height for s in walker] or 0)),
        places=places,
        warnings=warnings,
        outlines=outlines,
    )
