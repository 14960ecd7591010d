"""The published data sets, a row for each. Any other name is a user's own."""

from collections.abc import Callable
from typing import NamedTuple

from . import lists
from .files import DataError

# A split's name, and whether the subject at a place in the store trains (True), tests (False) or does neither.
type Split = tuple[str, Callable[[int, str], bool | None]]


def number(subject: str) -> int:
    if not lists.is_number(subject):
        raise DataError(
            f"This data set's subjects are numbers, but the store has {subject!r}. "
            "For data of your own, set data.dataset to its name."
        )
    return int(lists.identity(subject))


def casia(count: int) -> Split:
    """By subject number. The odd counts are the original release's, which leave out the incomplete subject 005."""
    last, left_out = (count + 1, 5) if count in (23, 61, 73) else (count, None)
    name = {24: "ST", 62: "MT", 74: "LT"}.get(last, f"subjects 1-{last}")
    return name, lambda _, subject: None if number(subject) == left_out else number(subject) <= last


def oumvlp(_: int) -> Split:
    return "official", lambda _, subject: number(subject) % 2 == 1 and number(subject) <= 10305


def first(count: int) -> Split:
    return f"first {count} subjects for training", lambda place, _: place < count


class Dataset(NamedTuple):
    gallery: tuple[str, ...] = ()  # conditions, in which * is any text
    probes: tuple[str, ...] = ()  # NAME:condition+condition, and then :condition+condition for a gallery of its own
    split: Callable[[int], Split] | None = first  # of data.pid_num; None where only data.partition can say
    size: int = 0  # if its subjects are numbered from 1
    matching: str = "views"  # or "pooled", or "both"
    cameras: bool = False  # a view is CAMERA_CLIP, and a pooled probe never meets its subject in its own camera
    unlabelled: str = ""  # the subject whose clips the owners' server scores


CASIA_B = Dataset(
    ("nm-01", "nm-02", "nm-03", "nm-04"), ("NM:nm-05+nm-06", "BG:bg-01+bg-02", "CL:cl-01+cl-02"), casia, 124
)
DATASETS = {
    "CASIA-B": CASIA_B,
    "OU-MVLP": Dataset(("01",), ("NM:00",), oumvlp, 10307),
    "OU-LP": Dataset(("Seq00",), ("NM:Seq01",)),
    "Gait3D": Dataset(split=None, matching="pooled"),  # its partition names the probes
    "GREW": Dataset(("01",), ("probe:02",), None, matching="pooled", unlabelled="probe"),
    "CCPG": Dataset(
        probes=("CL:U0_D0+U0_D0_BG:U1_D1+U2_D2+U3_D3", "UP:U3_D3:U0_D3", "DN:U1_D0:U1_D1", "BG:U0_D0_BG:U0_D0"),
        split=None, matching="both", cameras=True,
    ),
    "SUSTech1K": Dataset(
        ("*00-nm*",),
        ("Normal:*01-nm*", "Bag:*bg*", "Clothing:*cl*", "Carrying:*cr*", "Umbrella:*ub*", "Uniform:*uf*",
         "Occlusion:*oc*", "Night:*nt*", "Overall:*01*+*02*+*03*+*04*"),
        None,
    ),
    "synthetic": CASIA_B._replace(split=first, size=0),
}  # fmt: skip
OWN = Dataset(matching="auto")
