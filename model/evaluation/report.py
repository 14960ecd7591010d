"""Results as printed tables and as JSON."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from . import metrics
from .matching import Results

TITLES = {"rank1": "Rank-1", "rank2": "Rank-2", "rank5": "Rank-5", "eer": "EER"}


def per_view(cells: xr.DataArray, identical: bool = False) -> xr.DataArray:
    """For each probe view, the mean over the gallery views that are there."""
    return (cells if identical else cells.where(cells.probe_view != cells.gallery_view)).mean("gallery_view")


def mean(cells: xr.DataArray, identical: bool = False) -> xr.DataArray:
    return per_view(cells, identical).mean("probe_view")


def plain(values: Any) -> Any:
    """Numbers and lists for JSON, with None for NaN."""
    array = np.asarray(values, float)
    return np.where(np.isnan(array), None, array).tolist()  # type: ignore[call-overload]


def as_json(results: Results) -> dict[str, Any]:
    cells = results.cells
    measures = {f"rank{k}": cells.accuracy.sel(rank=k) for k in (1, 2, 5)}
    measures |= {"eer": cells.eer, "rank1_enrolled": cells.enrolled}
    found: dict[str, Any] = {f"{side}_views": cells[f"{side}_view"].values.tolist() for side in ("probe", "gallery")}
    stack = cells.eer.expand_dims(measure=len(measures)).copy(data=list(measures.values()))  # xarray's calls are slow
    parts = {"mean": mean(stack), "mean_with_identical_views": mean(stack, True), "per_view": per_view(stack)}
    lists = {key: plain(part) for key, part in (parts | {"matrix": stack}).items()}
    conditions = cells.condition.values.tolist()
    for m, name in enumerate(measures):
        found[name] = {c: {key: rows[m][i] for key, rows in lists.items()} for i, c in enumerate(conditions)}
    found |= {"cmc": dict(zip(conditions, plain(mean(cells.accuracy)), strict=True)), "counts": results.counts}
    if results.scores:
        genuine, impostor = (np.sort(np.concatenate(side)) for side in zip(*results.scores.values(), strict=True))
        at_eer, at_one = metrics.equal_error(genuine, impostor)[1], metrics.threshold_at(impostor, 0.01)
        found["thresholds"] = {"eer": plain(at_eer), "far_1_percent": plain(at_one)}
    return found


def number(value: Any, digits: int = 1) -> str:
    return "-" if value is None else f"{value:.{digits}f}" if isinstance(value, float) else str(value)


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]], digits: int = 1) -> str:
    lines = [[number(cell, digits) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in lines)


def matrix(found: dict[str, Any], measure: str, condition: str) -> str:
    cells = found[measure][condition]
    rows = []
    for view, row, cross in zip(found["probe_views"], cells["matrix"], cells["per_view"], strict=True):
        present = [value for value in row if value is not None]
        rows.append([view, *row, sum(present) / len(present) if present else None, cross])
    header = ["probe\\gallery", *found["gallery_views"], "Mean", "Cross-view"]
    return f"{condition} {TITLES[measure]} (%)\n{table(header, rows, 2 if measure == 'eer' else 1)}"


def text(found: dict[str, Any], heading: str) -> str:
    """The rank-1 matrices, the original release's three summaries, the other matrices and an overview."""
    conditions = list(found["rank1"])

    def summary(title: str, measure: str, key: str) -> str:
        return f"==={title}===\n" + ",\t".join(f"{c}: {number(found[measure][c][key], 3)}" for c in conditions)

    angles = (f"{c}: [{' '.join(number(value, 2) for value in found['rank1'][c]['per_view'])}]" for c in conditions)
    parts = [
        heading + "\nSequences: " + ", ".join(f"{role} {count}" for role, count in found["counts"].items()),
        *(matrix(found, "rank1", c) for c in conditions),
        summary("Rank-1 (Include identical-view cases)", "rank1", "mean_with_identical_views"),
        summary("Rank-1 (Exclude identical-view cases)", "rank1", "mean"),
        "\n".join(["===Rank-1 of each angle (Exclude identical-view cases)===", *angles]),
    ]
    if found["rank1_enrolled"] != found["rank1"]:
        title = "Rank-1 (Exclude identical-view cases, and probes with no gallery entry)"
        parts.append(summary(title, "rank1_enrolled", "mean"))
    parts += [matrix(found, measure, c) for measure in ("rank2", "rank5", "eer") for c in conditions]
    one_view = all(found["rank1"][c]["mean"] is None for c in conditions)
    key, title = ("mean_with_identical_views", "Same view") if one_view else ("mean", "Cross-view")
    rows = ([c, *(found[measure][c][key] for measure in TITLES)] for c in conditions)
    overview = table([f"{title} (%)", *TITLES.values()], rows, 2)
    at_eer, at_one = ("-" if value is None else f"{value:.6g}" for value in found["thresholds"].values())
    return "\n\n".join([*parts, f"{heading}\n{overview}\nThreshold: {at_eer} at the EER, {at_one} at 1% false accepts"])
