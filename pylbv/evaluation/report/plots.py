"""Render the DET plot, the worst-pairs chart and the reliability diagram as PNG images."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import NormalDist
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from pylbv.base.figures import render_figure
from pylbv.evaluation.report.details import Details, SystemSummaries
from pylbv.evaluation.report.formatting import format_condition, truncate_distinctly, truncate_middle
from pylbv.metrics.detection import Trials

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c8c8c")
_BASE_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # names come from users
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_MARKERS = "os^vDPX*"
_REPORT_RC_PARAMS = {"axes.titlesize": 10, "legend.columnspacing": 1.2, "figure.constrained_layout.hspace": 0.06}
_DET_TICK_PERCENTS = (0.01, 0.1, 1, 2, 5, 10, 20, 40, 60, 80, 95)
_MAX_DET_PANELS = 6

_Styles = dict[str, dict[str, Any]]  # matplotlib line properties, by system


@contextmanager
def use_plot_style(rc_params: Mapping[Any, Any] | None = None) -> Iterator[None]:
    """Apply pylbv's matplotlib style and `rc_params` within the context, ignoring the user's matplotlibrc."""
    style = matplotlib.rcParamsDefault | _BASE_RC_PARAMS | dict(rc_params or {})
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # names may be in scripts that the font lacks
        yield


def render_plots(systems: SystemSummaries, details: Details) -> dict[str, bytes]:
    """Return the PNG plots of `systems` and their `details`, by file name. A plot that has no data is omitted."""
    with use_plot_style(_REPORT_RC_PARAMS):
        styles = _assign_styles(list(systems))
        figures = {
            "det.png": _plot_det(systems, styles),
            "pairs.png": _plot_worst_pairs(details["pairs"], styles),
            "calibration.png": _plot_reliability(details["reliability"], styles),
        }
        return {name: _render_with_legend(figure, styles) for name, figure in figures.items() if figure}


def _assign_styles(names: Sequence[str]) -> _Styles:
    """Assign a colour and a marker to each system in `names`. The final system is black."""
    styles = {
        name: {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)], "markersize": 5}
        for index, name in enumerate(names)
    }
    styles[names[-1]]["color"] = "black"
    return styles


def _render_with_legend(figure: Figure, styles: _Styles) -> bytes:
    """Add a legend of `styles` to `figure`, and return it as PNG data."""
    lines = [Line2D([], [], **style) for style in styles.values()]
    labels = truncate_distinctly(styles)
    entry_inches = 0.7 + 0.075 * max(map(len, labels))
    columns = min(len(styles), int(figure.get_figwidth() / entry_inches) or 1)
    figure.legend(lines, labels, loc="outside upper center", ncols=columns)
    return render_figure(figure, "png", dpi=130)


def _plot_det(systems: SystemSummaries, styles: _Styles) -> Figure | None:
    """Plot the DET curves of `systems`, with a panel per condition, or return None if none has both trial types."""
    final = list(systems.values())[-1]
    conditions = [name for name, summary in final.items() if summary.trials.has_targets_and_non_targets]
    conditions = conditions[:_MAX_DET_PANELS]
    if not conditions:
        return None
    columns = min(len(conditions), 2)
    rows = math.ceil(len(conditions) / columns)
    figure = Figure((4.8, 5.1) if columns == 1 else (7.6, 3.7 * rows + 0.4))
    all_trials = [system[name].trials for system in systems.values() for name in conditions]
    for index, condition in enumerate(conditions):
        axes = figure.add_subplot(rows, columns, index + 1)
        format_det_axes(axes, all_trials)
        for name, system in systems.items():
            plot_det_curve(axes, system[condition].trials, styles[name])
        axes.set_title(truncate_middle(format_condition(condition)) if columns > 1 else "", y=1, fontweight="bold")
        if not any(system[condition].trials.roc.compute_eer() for system in systems.values()):
            axes.text(0.5, 0.5, "no errors at the best threshold", ha="center", transform=axes.transAxes)
    return figure


def format_det_axes(axes: Axes, all_trials: Sequence[Trials]) -> None:
    """Give `axes` probit scales that run from well below to well above the EERs of `all_trials`."""
    eers = [100 * trials.roc.compute_eer() for trials in all_trials]
    first = 0.01 if min(eers) < 0.5 else 0.1 if min(eers) < 8 else 1
    last = 40 if max(eers) < 10 else 80 if max(eers) < 40 else 95
    overlapping = {0.01: (2, 10, 60), 0.1: (2,), 1: ()}[first]
    percents = [percent for percent in _DET_TICK_PERCENTS if first <= percent <= last and percent not in overlapping]
    ticks, labels = _compute_probit(np.array(percents) / 100), [f"{percent:g}" for percent in percents]
    limits = ticks[0], ticks[-1]
    axes.plot(limits, limits, color="#bbbbbb", linewidth=0.8, linestyle=":")
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.set(xlim=limits, ylim=limits, xlabel="False alarms (%)", ylabel="Misses (%)")
    axes.grid()


def plot_det_curve(axes: Axes, trials: Trials, style: Mapping[str, Any], line_style: str = "-") -> None:
    """Plot the DET curve of `trials` on `axes`, with a marker at the Bayes threshold, which shows calibration.

    A marker beyond the limits that `format_det_axes` has set is drawn hollow, on the nearest edge.
    """
    roc = trials.roc
    points = np.stack([roc.false_alarm, roc.miss], axis=1)
    quantised = np.round(100 * (np.log(points + 1e-7) - np.log(1 - points + 1e-7)))  # sub-pixel logits
    points = points[np.append(True, np.diff(quantised, axis=0).any(axis=1))]
    # Tied scores give diagonal ROC segments, which are curved on probit axes and so need interpolating.
    ties = np.flatnonzero(np.abs(np.diff(points, axis=0)).min(axis=1) > 0.01)
    interpolated = ties[:, None] + (1 - np.cos(np.linspace(0, np.pi, 50))) / 2
    positions = np.union1d(np.arange(len(points)), interpolated)
    curve = [np.interp(positions, np.arange(len(rates)), rates) for rates in points.T]
    error_rates = trials.accepted[~trials.is_target].mean(), 1 - trials.accepted[trials.is_target].mean()
    operating_point = _compute_probit(error_rates)
    visible_point = np.clip(operating_point, *axes.get_xlim())
    is_clipped = (visible_point != operating_point).any()
    axes.plot(*_compute_probit(curve), linewidth=1.4, linestyle=line_style, color=style["color"])
    axes.plot(
        *visible_point,
        marker=style["marker"],
        markersize=8,
        markerfacecolor="none" if is_clipped else style["color"],
        markeredgecolor=style["color"] if is_clipped else "white",
        clip_on=False,
        zorder=3,
    )


def _compute_probit(rates: ArrayLike) -> np.ndarray:
    """Return the standard normal quantiles of `rates`, clipped so that 0 and 1 stay finite."""
    return np.vectorize(NormalDist().inv_cdf)(np.clip(rates, 1e-7, 1 - 1e-7))


def _plot_worst_pairs(rows: list[Details], styles: _Styles) -> Figure | None:
    """Plot each system's minimum cost for the language pairs in `rows`, or return None if there are none."""
    if not rows:
        return None
    figure = Figure((5.6, 1.5 + 0.23 * len(rows)))
    axes = figure.add_subplot()
    costs = {name: [row["costs"][name]["minimum"] for row in rows] for name in styles}
    positions = np.arange(len(rows))
    axes.barh(positions, list(costs.values())[-1], 0.6, color="#d5dbe3")
    for name, style in styles.items():
        axes.plot(costs[name], positions, linestyle="", clip_on=False, **style)
    axes.set_yticks(positions, [" / ".join(map(truncate_middle, row["languages"])) for row in rows], fontsize=9)
    for label, row in zip(axes.get_yticklabels(), rows, strict=True):
        label.set_fontweight("bold" if row["same_branch"] else "normal")
    axes.set(xlim=(0, 1.05 * np.max(list(costs.values()))), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("Minimum cost")
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="x")
    return figure


def _plot_reliability(reliability: dict[str, list[list[float]]], styles: _Styles) -> Figure:
    """Plot accuracy against confidence from each system's (mean posterior, accuracy) bins in `reliability`."""
    figure = Figure((4.8, 5.1))
    axes = figure.add_subplot()
    axes.plot([0, 100], [0, 100], color="#999999", linewidth=0.8, linestyle=":")
    for name, style in styles.items():
        axes.plot(*100 * np.array(reliability[name]).T, linewidth=1.2, clip_on=False, **style)
    axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="Posterior of the predicted language (%)", ylabel="Accuracy (%)")
    axes.grid()
    return figure
