"""Heat maps and curves. They need matplotlib."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import ModelError
from . import metrics
from .metrics import Scores
from .report import Report, Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Curves = dict[str, list[tuple[float, float | None]]]  # label → points


def panels(count: int, title: str, size: float = 4.4) -> tuple[Figure, Sequence[Axes]]:
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise ModelError("Plots need matplotlib. Run: pip install matplotlib") from None
    matplotlib.rcParams["text.parse_math"] = False  # a $ in a user's names is only a $
    figure = Figure((max(size * count, 6.4), size), layout="constrained")
    figure.suptitle(title, wrap=True, fontsize=10)
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def as_bytes(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=120)
    return file.getvalue()


def curves(title: str, x_label: str, plots: dict[str, Curves], log_x: bool = False) -> Figure:
    """A panel for each of `plots`, named on its y axis. Curves labelled "paper" are drawn as marks alone."""
    figure, axes = panels(len(plots), title)
    for axis, (y_label, lines) in zip(axes, plots.items(), strict=True):
        for label, points in lines.items():
            style = "k*" if label == "paper" else "o-" if len(points) < 30 else "-"
            axis.plot(*np.array(points, float).reshape(-1, 2).T, style, label=label, ms=5)
        axis.set(xlabel=x_label, ylabel=y_label, xscale="log" if log_x else "linear")
        if log_x:
            ticks = sorted({x for points in lines.values() for x, _ in points})
            ticks = ticks if len(ticks) < 12 else [0.01, 0.1, 1, 10, 100]
            axis.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axis.minorticks_off()
        else:
            axis.locator_params("x", integer=True, nbins=6)
        axis.grid(alpha=0.3)
        axis.legend()
    return figure


def heat_maps(report: Report) -> Figure:
    figure, axes = panels(len(report["rank1"]), report["title"], 5.2)
    for axis, (condition, cells) in zip(axes, report["rank1"].items(), strict=True):
        values = np.array(cells["matrix"], float)
        image = axis.imshow(values, vmin=0, vmax=100)
        for row, column in np.argwhere(~np.isnan(values)).tolist():
            value = values[row, column]
            axis.text(column, row, f"{value:.0f}", ha="center", va="center", size=7, color="k" if value > 55 else "w")
        axis.set_xticks(range(values.shape[1]), report["gallery_views"], rotation=90)
        axis.set_yticks(range(values.shape[0]), report["probe_views"])
        axis.set(title=condition, xlabel="Gallery view", ylabel="Probe view")
    figure.colorbar(image, ax=axes, label="Rank-1 (%)", shrink=0.8)
    return figure


def cmc(report: Report) -> Figure:
    lines: Curves = {name: list(enumerate(values, 1)) for name, values in report["cmc"].items()}
    return curves(report["title"], "Rank", {"Accuracy (%)": lines})


def roc(title: str, scores: dict[str, tuple[Scores, Scores]]) -> Figure:
    lines: Curves = {}
    for name, (genuine, impostor) in scores.items():
        if len(genuine) and len(impostor):
            thresholds = impostor[(np.geomspace(1e-4, 1, 200) * (len(impostor) - 1)).astype(int)]
            rates = (metrics.rates(genuine, impostor, threshold) for threshold in thresholds)
            lines[name] = [(100 * accepts, 100 * (1 - rejects)) for accepts, rejects in rates]
    return curves(title, "False accepts (%)", {"True accepts (%), all pairs of views": lines}, log_x=True)


def training(title: str, records: Sequence[Mapping[str, float]]) -> Figure:
    """From a run's log."""
    plots: dict[str, Curves] = {}
    for record in records:
        stage = str(record["stage"])
        places = {"loss": ("Loss", stage), "active": ("Share of triplets that break the margin", stage)}
        for key in (key for key in record if key.startswith("valid_")):
            places[key] = ("Validation rank-1 (%)", "mean" if key == "valid_rank1" else key.removeprefix("valid_"))
        for key, (panel, label) in places.items():
            if key in record:
                plots.setdefault(panel, {}).setdefault(label, []).append((record["iteration"], record[key]))
    return curves(title, "Iteration", plots)


def table(title: str, x_label: str, ours: Mapping[str, Row], paper: Mapping[str, Mapping[str, float]]) -> Figure:
    """A panel for each column of an experiment. A row is named by its x, as in "7" or "curve name, 7"."""
    plots: dict[str, Curves] = {column: {} for row in ours.values() for column in row}
    for rows in (ours, paper):
        for name, row in rows.items():
            label, _, x = name.rpartition(", ")
            label = "paper" if rows is paper else label or "ours"
            for column in row.keys() & plots.keys():
                plots[column].setdefault(label, []).append((int(x), row[column]))
    labelled = {column if "loss" in column else f"{column} (%)": lines for column, lines in plots.items()}
    return curves(title, x_label, labelled, log_x="dimension" in x_label)
