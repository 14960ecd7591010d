"""Results as JSON (see docs/formats.md), and that JSON as text, LaTeX and CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict, cast

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from . import metrics
from .matching import Results

type Figure = float | None  # in per cent, or None where there are no probes
type Row = dict[str, Figure]
type Cell = str | int | Figure

MEASURES = {"rank1": "Rank-1", "rank2": "Rank-2", "rank5": "Rank-5", "eer": "EER"}
LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {c: f"\\char{ord(c)}{{}}" for c in "\\^~"} | {c: f"{{{c}}}" for c in "[*"}


class ByView(TypedDict):
    matrix: list[list[Figure]]  # (probe views, gallery views)
    per_view: list[Figure]  # this and `mean` leave out identical views
    mean: Figure
    mean_with_identical_views: Figure


class Report(TypedDict, total=False):
    title: str
    checkpoint: str
    counts: dict[str, int]
    pooled: dict[str, Row]  # this and what follows have an entry for each probe set
    cmc: dict[str, list[Figure]]
    rank1: dict[str, ByView]
    rank2: dict[str, ByView]
    rank5: dict[str, ByView]
    eer: dict[str, ByView]
    rank1_enrolled: dict[str, ByView]
    probe_views: list[str]
    gallery_views: list[str]
    thresholds: dict[str, float | None]


def measure(report: Report, name: str) -> dict[str, ByView]:
    return cast(dict[str, dict[str, ByView]], report)[name]


def plain(values: ArrayLike) -> Any:
    """Numbers and lists for JSON, with None for NaN."""
    array = np.asarray(values, float)
    return np.where(np.isnan(array), None, array).tolist()  # type: ignore[call-overload]


def per_view(cells: xr.DataArray) -> xr.DataArray:
    """For each probe view, the mean over the other gallery views that are there."""
    return cells.where(cells.probe_view != cells.gallery_view).mean("gallery_view")


def as_json(results: Results) -> Report:
    cells = results.cells
    conditions = cells.condition.values.tolist()
    measures = {f"rank{k}": cells.accuracy.sel(rank=k) for k in (1, 2, 5)}
    measures |= {"eer": cells.eer, "rank1_enrolled": cells.enrolled}
    stack = cells.eer.expand_dims(measure=len(measures)).copy(data=list(measures.values()))  # xarray's calls are slow
    parts = {
        "mean": plain(per_view(stack).mean("probe_view")),
        "mean_with_identical_views": plain(stack.mean("gallery_view").mean("probe_view")),
        "per_view": plain(per_view(stack)),
        "matrix": plain(stack),
    }
    report: dict[str, object] = {
        f"{side}_views": cells[f"{side}_view"].values.tolist() for side in ("probe", "gallery")
    }
    for m, name in enumerate(measures):
        report[name] = {c: {key: rows[m][i] for key, rows in parts.items()} for i, c in enumerate(conditions)}
    same_view = cells.accuracy.mean(["gallery_view", "probe_view"])  # where there is no other
    cmc = per_view(cells.accuracy).mean("probe_view").fillna(same_view)
    report["cmc"] = dict(zip(conditions, plain(cmc), strict=True))
    if results.scores:
        genuine, impostor = (np.sort(np.concatenate(side)) for side in zip(*results.scores.values(), strict=True))
        at_eer = metrics.equal_error(genuine, impostor)[1]
        report["thresholds"] = {"eer": plain(at_eer), "far_1_percent": plain(metrics.threshold_at(impostor, 0.01))}
    return cast(Report, report)


def number(value: Cell, digits: int = 1) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}f}"
    return "-" if value is None else str(value)


def table(rows: Iterable[Sequence[Cell]], digits: int = 1) -> str:
    lines = [[number(cell, digits) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]) for row in lines
    )


def matrices(report: Report, name: str) -> Iterable[str]:
    for condition, cells in measure(report, name).items():
        rows: list[Sequence[Cell]] = [["probe\\gallery", *report["gallery_views"], "Mean", "Cross-view"]]
        for view, row, cross in zip(report["probe_views"], cells["matrix"], cells["per_view"], strict=True):
            present = [value for value in row if value is not None]
            rows.append([view, *row, sum(present) / len(present) if present else None, cross])
        yield f"{condition} {MEASURES[name]} (%)\n{table(rows, 2 if name == 'eer' else 1)}"


def headline(report: Report) -> list[Sequence[Cell]]:
    if "pooled" in report:
        columns = ["Pooled gallery (%)", "Rank-1", "Rank-5", "Rank-10", "Rank-20", "mAP", "mINP"]
        return [columns, *([name, *row.values()] for name, row in report["pooled"].items())]
    one_view = all(cells["mean"] is None for cells in report["rank1"].values())
    rows: list[Sequence[Cell]] = [["Same view (%)" if one_view else "Cross-view (%)", *MEASURES.values()]]
    for condition in report["rank1"]:
        cells = [measure(report, name)[condition] for name in MEASURES]
        rows.append([condition, *(x["mean_with_identical_views"] if one_view else x["mean"] for x in cells)])
    return rows


def text(report: Report, full: bool) -> str:
    """The rank-1 matrices, the original release's three summaries and, last, the headline."""

    def summary(title: str, figures: dict[str, Figure]) -> str:
        return f"===Rank-1 ({title})===\n" + ",\t".join(f"{c}: {number(x, 3)}" for c, x in figures.items())

    parts: list[str] = []
    if len(report.get("gallery_views", [])) > ("pooled" in report):  # one view's matrices would repeat the pool
        rank1 = report["rank1"]
        parts += matrices(report, "rank1")
        parts.append(
            summary("Include identical-view cases", {c: x["mean_with_identical_views"] for c, x in rank1.items()})
        )
        parts.append(summary("Exclude identical-view cases", {c: x["mean"] for c, x in rank1.items()}))
        angles = (f"{c}: [{' '.join(number(value, 2) for value in x['per_view'])}]" for c, x in rank1.items())
        parts.append("\n".join(["===Rank-1 of each angle (Exclude identical-view cases)===", *angles]))
        if report["rank1_enrolled"] != rank1:
            title = "Exclude identical-view cases, and probes with no gallery entry"
            parts.append(summary(title, {c: x["mean"] for c, x in report["rank1_enrolled"].items()}))
    if full and "thresholds" in report:
        parts += [matrix for name in ("rank2", "rank5", "eer") for matrix in matrices(report, name)]
        at_eer, at_one = (number(value, 4) for value in report["thresholds"].values())
        parts.append(f"Threshold: {at_eer} at the EER, {at_one} at 1% false accepts")
    counts = ", ".join(f"{role} {count}" for role, count in report["counts"].items())
    return "\n\n".join([*parts, f"{report['title']}\nSequences: {counts}\n{table(headline(report), 2)}"])


def latex(report: Report) -> str:
    """Rank-1 for each probe view, without identical views. Where there are no views, the headline."""
    rows = headline(report)
    if len(report.get("gallery_views", [])) > 1:
        rows = [["Cross-view rank-1 (%)", *report["probe_views"], "Mean"]]
        rows += [[name, *cells["per_view"], cells["mean"]] for name, cells in report["rank1"].items()]
    header, *body = (" & ".join(number(x).translate(str.maketrans(LATEX)) for x in row) + r" \\" for row in rows)
    begin = f"\\begin{{tabular}}{{l{'c' * (len(rows[0]) - 1)}}}"
    comment = "% GaitSet: " + " ".join(report["title"].split())
    return "\n".join([comment, begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def spreadsheet(rows: Iterable[Sequence[Cell]], quoted: bool = True) -> bytes:
    """CSV. A name that a spreadsheet would run as a formula gets an apostrophe, which marks it as text."""
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_STRINGS if quoted else csv.QUOTE_MINIMAL)
    for row in rows:
        writer.writerow([f"'{x}" if isinstance(x, str) and x.lstrip().startswith(tuple("=+-@")) else x for x in row])
    return file.getvalue().encode("ascii" if file.getvalue().isascii() else "utf-8-sig", "backslashreplace")
