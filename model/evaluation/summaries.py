"""The tables of the experiments: rows of named figures, beside the papers'."""

from collections.abc import Iterable

import numpy as np

from .report import Report, Row, measure, number
from .report import table as as_text

type Table = dict[str, Row]


def average(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None and not np.isnan(value)]
    return float(np.mean(present)) if present else None


def average_rows(rows: list[Row]) -> Row:
    return {column: average(row[column] for row in rows) for column in rows[0]}


def means(report: Report, name: str = "rank1") -> Row:
    """Across views or, where there is only one, within it. Without views, in the pooled gallery."""
    if name not in report:
        return {c: figures.get(name) for c, figures in report["pooled"].items()}
    cells = measure(report, name).items()
    return {c: x["mean_with_identical_views"] if x["mean"] is None else x["mean"] for c, x in cells}


def rank1_and_eer(report: Report) -> Row:
    """Of the first probe set."""
    first = next(iter(means(report)))
    return {"rank-1": means(report)[first], "EER": means(report, "eer")[first]}


def by_view_difference(report: Report) -> Row:
    """Table 8. Gallery views that a probe holds are left out, and differences fold at 90°."""
    pairs: dict[int, list[float | None]] = {}
    for name, row in zip(report["probe_views"], report["rank1"]["probe"]["matrix"], strict=True):
        views = name.split("+")
        others = [value for view, value in zip(report["gallery_views"], row, strict=True) if view not in views]
        pairs.setdefault(abs(int(views[0]) - int(views[-1])), []).append(average(others))
    apart = {difference: average(values) for difference, values in pairs.items()}
    folded = sorted({min(d, 180 - d) for d in apart if 0 < d < 180})
    columns = {f"{d}/{180 - d}" if d < 90 else "90": average([apart.get(d), apart.get(180 - d)]) for d in folded}
    return columns | {"single": apart[0]}


def by_probe_view(report: Report, split: str) -> Table:
    """Table 2's rows."""
    views = [*report["probe_views"], "mean"]
    return {
        f"{split} {c}": dict(zip(views, [*x["per_view"], x["mean"]], strict=True)) for c, x in report["rank1"].items()
    }


def by_gallery(report: Report) -> Table:
    """Table 3: every gallery view, and only 0°, 30°, 60° and 90°."""

    def rows(name: str) -> Table:
        table: Table = {}
        for probe, row in zip(report["probe_views"], next(iter(measure(report, name).values()))["matrix"], strict=True):
            cells = {view: value for view, value in zip(report["gallery_views"], row, strict=True) if view != probe}
            four = average(cells.get(view) for view in ("000", "030", "060", "090"))
            table[probe] = {"all views": average(cells.values()), "four views": four}
        return table

    totals = {"mean": "rank1", "mean, enrolled probes": "rank1_enrolled"}
    return rows("rank1") | {row: average_rows(list(rows(name).values())) for row, name in totals.items()}


def text(ours: Table, paper: dict[str, dict[str, float]]) -> str:
    columns = list(dict.fromkeys(column for row in ours.values() for column in row))

    def cell(row: str, column: str) -> str:
        figure = number(ours[row].get(column), 2 if column == "EER" else 1)
        return f"{figure} ({paper[row][column]})" if column in paper.get(row, {}) else figure

    return as_text([["", *columns], *([row, *(cell(row, column) for column in columns)] for row in ours)])
