"""Which subject, condition and view a folder of frames is, in each data set's own layout."""

import glob
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from .. import lists
from ..files import DataError
from ..store import Name
from .sources import Clip, as_folder, is_archive, is_list, scan

FIELDS = ("subject", "condition", "view")
USUAL = "{subject}/{condition}/{view}"
UNNAMED = "all"  # a field that the layout lacks

type Ranges = dict[tuple[int, int], list[tuple[str, int, int]]]  # OU-LP: (subject, sequence) → view, first, last


def oulp_ranges(root: Path) -> Ranges:
    """The ID lists are in the input or, if that is only the folder of silhouettes, beside it."""
    ranges: Ranges = {}
    version = root.resolve().name.partition("_")[0]  # C1V1 and C1V2 have lists of their own
    beside = root.resolve().parent.glob(f"{glob.escape(version)}_SubjectIDList*")
    for place in sorted(root.glob("OULP*SubjectIDList*")) or sorted(beside) or [root]:
        for clip in scan(str(place)):
            name, data = clip.files[0]
            if view := re.search(r"-A-(\d\d)_(gallery|probe)\.csv$", name, re.IGNORECASE):
                assert isinstance(data, bytes)
                for subject, sequence, first, last in lists.frame_ranges(clip.origin, data):
                    ranges.setdefault((subject, sequence), []).append((view[1], first, last))
    if not ranges:
        raise DataError(
            f"{root} looks like OU-LP, but its lists (IDList_OULP-*-A-55_Gallery.csv, ...) are not with it."
        )
    return ranges


@cache
def pattern_of(layout: str) -> re.Pattern[str]:
    pattern = re.escape(layout.replace("\\", "/").strip("/")).replace(r"\*", "[^/]*")
    for field in FIELDS:
        pattern = pattern.replace(rf"\{{{field}\}}", f"(?P<{field}>[^/]+?)", count=1)
    if "<subject>" not in pattern or "{" in pattern:
        raise DataError(f"data.layout needs {{subject}}, and may have {{condition}} and {{view}}, each once: {layout}")
    return re.compile(f"(?:^|/){pattern}$")


def name_by(layout: str, parts: tuple[str, ...]) -> Name | None:
    """From the last parts of a sequence's path."""
    if not (match := pattern_of(layout).search("/".join(parts))):
        return None
    subject, condition, view = (match.groupdict().get(field, UNNAMED) for field in FIELDS)
    return subject, condition, view


def named_clips(root: Path, layout: str | None = None) -> Iterator[tuple[Name | None, Clip]]:
    """Every sequence under `root`. A stray, or a folder that does not fit the layout, has no name."""
    ranges: Ranges = {}
    own_name = (as_folder(root.name),) if is_archive(root.name) else ()
    for clip in scan(str(root), own_name):
        if is_list(clip.files[0][0]):
            continue
        parent, folder = ("", root.resolve().name, *clip.parts)[-2:]
        if clip.stray:
            yield None, clip
        elif layout:
            yield name_by(layout, clip.parts), clip
        elif clip.is_video and (found := re.fullmatch(r"(\d{3})-([a-z]{2}-\d\d)-(\d{3})", folder)):  # CASIA-B's own
            yield (found[1], found[2], found[3]), clip
        elif clip.is_video and len(clip.parts) == 2:
            yield (parent, folder, UNNAMED), clip
        elif found := re.fullmatch(r"silhouette_(\d{3})-(\d\d)", parent, re.IGNORECASE):  # OU-MVLP
            yield (folder, found[2], found[1]), clip
        elif (found := re.fullmatch(r"seq(0[01])", parent, re.IGNORECASE)) and re.fullmatch(r"[0-9]{7}", folder):
            ranges = ranges or oulp_ranges(root)
            numbered = [(int(n[1]), file) for file in clip.files if (n := re.match(r"([0-9]{1,15})\.", file[0]))]
            for view, first, last in ranges.get((int(folder), int(found[1])), []):
                if files := [file for number, file in numbered if first <= number <= last]:
                    yield (folder, f"Seq{found[1]}", view), clip._replace(files=files, aligned=True)
        else:
            yield name_by(USUAL, clip.parts), clip
