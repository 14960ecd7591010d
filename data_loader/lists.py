"""Lists of subjects, as their makers wrote them or as Excel or Notepad saved them again."""

import csv
import json
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from .files import DataError
from .raw.arrays import NPY, read_lists


class Partition(NamedTuple):
    train: set[str]  # the subjects' identities
    test: set[str]
    probes: set[str]  # sequences, as subject-condition-view


def identity(subject: str) -> str:
    """Spreadsheets drop leading zeros, so 00012, 12 and 12.0 are one subject."""
    subject = unicodedata.normalize("NFC", subject.strip())
    number = re.fullmatch(r"0*([0-9]+)(?:[.,]00?)?", subject)
    return number[1] if number else subject


def text_of(name: str, data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise DataError(f"{name} is not Unicode text. Save it again as UTF-8 (in Excel, as 'CSV UTF-8').") from None


def rows_of(name: str, text: str) -> list[tuple[int, list[str]]]:
    """The number and the cells of each line that is not empty. Excel's separator depends on its country."""
    lines = text.splitlines()
    separator = max(",;\t", key=lambda mark: sum(mark in line for line in lines))
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    except csv.Error as error:
        raise DataError(f"{name} is not a list of subjects: {error}.") from None
    return [(i + 1, row) for i, row in enumerate(rows) if any(row) and not row[0].lower().startswith(("sep=", "#"))]


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,15}", identity(cell)))


def frame_ranges(name: str, data: bytes) -> list[tuple[int, ...]]:
    """One of OU-LP's ID lists: subject, sequence, first frame, last frame."""
    ranges = []
    for line, row in rows_of(name, text_of(name, data)):
        cells = [cell for cell in row if cell]
        if len(cells) >= 4 and all(map(is_number, cells[:4])):
            ranges.append(tuple(int(identity(cell)) for cell in cells[:4]))
        elif ranges or any(map(is_number, cells)):  # anything else is a heading
            raise DataError(f"{name}, line {line}: expected an ID, a sequence number, a first and a last frame.")
    if not ranges:
        raise DataError(f"{name} lists no frames.")
    return ranges


def from_json(name: str, text: str) -> list[list[str]]:
    try:
        found = json.loads(text)
        sides = [found["TRAIN_SET"], found["TEST_SET"], found.get("PROBE_SET", [])]
    except (ValueError, KeyError, RecursionError) as error:
        raise DataError(f"{name} is not JSON with a TRAIN_SET and a TEST_SET ({error}).") from None
    if not all(isinstance(side, list) and all(isinstance(s, str | int) for s in side) for side in sides):
        raise DataError(
            f"{name}: TRAIN_SET and TEST_SET must be lists of subjects, and a PROBE_SET a list of sequences."
        )
    return [[str(subject) for subject in side] for side in sides]


def from_table(name: str, text: str) -> list[list[str]]:
    """Subjects stand under a heading that says train or test: side by side (OU-MVLP), or in turn (OU-LP)."""
    rows = rows_of(name, text)
    numbered = 3 * sum(any(map(is_number, row)) for _, row in rows) >= len(rows)
    # Among numbers, any words are a heading. Among names only the plainest are, so a subject may be "test_a".
    heading = r"(?i).*?(train|test).*" if numbered else r"(?i)(train|test)(ing)?([ _](set|subjects?|ids?))*:?"
    sides: list[list[str]] = [[], []]
    side_of: dict[int, int] = {}  # column → 0 for training, 1 for test
    above: dict[int, str] = {}
    for line, row in rows:
        cells = {column: cell for column, cell in enumerate(row) if cell}
        words = {column: re.fullmatch(heading, cell) for column, cell in cells.items()}
        if any(words.values()):
            side_of = {column: int(word[1].lower() == "test") for column, word in words.items() if word}
            continue
        if not side_of and any(map(is_number, row)):
            if len(above) != 2:
                raise DataError(f"{name}, line {line}: a heading that says train or test must come before the IDs.")
            side_of = {column: side for side, column in enumerate(above)}  # any other two headings: OU-MVLP's order
        above = cells
        for column, cell in cells.items():
            if column in side_of:
                if cell.endswith(":") or (numbered and not is_number(cell)):
                    raise DataError(f"{name}, line {line}: {cell} is neither plain digits nor a train or test heading.")
                sides[side_of[column]].append(cell)
            elif len(side_of) == 1:
                raise DataError(f"{name}, line {line}: {cell} stands under no heading that says train or test.")
    return sides


def partition(path: Path) -> Partition:
    data = path.read_bytes()
    if data.startswith(NPY):  # the original release's
        sides = read_lists(str(path), data)
    else:
        text = text_of(str(path), data)
        sides = (from_json if text.lstrip().startswith("{") else from_table)(str(path), text)
    train, test = ({identity(subject) for subject in side} for side in sides[:2])
    if not train and not test:
        raise DataError(f"{path} lists no subjects under a heading that says train or test.")
    if train & test:
        raise DataError(f"{path} lists subjects for both training and test: {', '.join(sorted(train & test)[:5])}.")
    return Partition(train, test, {probe for side in sides[2:] for probe in side})


def subjects(path: Path) -> set[str]:
    """One subject to a line. Where they are numbers, any words are a heading."""
    rows = rows_of(str(path), text_of(str(path), path.read_bytes()))
    cells = [cell for _, row in rows for cell in row if cell]
    if not cells:
        raise DataError(f"{path} lists no subjects.")
    return {identity(cell) for cell in list(filter(is_number, cells)) or cells}
