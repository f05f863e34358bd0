"""The figures of Wang et al., which compare TV with LBV at each duration."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pylbv.base.figures import render_figure
from pylbv.evaluation.matched_key import MatchedKey
from pylbv.evaluation.report.details import Details, Section, SystemSummaries
from pylbv.evaluation.report.formatting import format_condition, truncate_middle
from pylbv.evaluation.report.plots import COLOURS, format_det_axes, plot_det_curve, use_plot_style
from pylbv.metrics.pairs import PairCost, rank_pairs
from pylbv.metrics.summary import ALL_CONDITIONS

_STYLES = {"tv": {"color": COLOURS[0], "marker": "o"}, "lbv": {"color": COLOURS[1], "marker": "s"}}
_LINE_STYLES: tuple[Any, ...] = ("-", "--", ":", "-.")  # one for each plotted condition


def add_wang_figures(section: Section, matched_key: MatchedKey, systems: SystemSummaries, duration: str) -> Section:
    """Return `section` with the paper's figures and their data, if `systems` has TV and LBV on two or more languages.

    The worst pairs are selected at `duration`, or on all utterances if there is no such condition.
    """
    if not _STYLES.keys() <= systems.keys() or not systems["tv"][ALL_CONDITIONS].pairs:
        return section
    systems = {name: systems[name] for name in _STYLES}
    measured = [name for name, summary in systems["tv"].items() if summary.pairs]
    conditions = measured[1 : 1 + len(_LINE_STYLES)] or [ALL_CONDITIONS]
    ranking_condition = duration if duration in measured else ALL_CONDITIONS
    pairs = _find_worst_same_branch_pairs(matched_key, systems, ranking_condition)
    with use_plot_style():
        figures = {"wang_det.png": _plot_det(systems, conditions)}
        if pairs:
            figures["wang_figure3.png"] = _plot_pairs(pairs, conditions)
        images = {name: render_figure(figure, "png", dpi=130) for name, figure in figures.items()}
    paper = {"conditions": measured[1:] or conditions, "ranking_condition": ranking_condition, "pairs": pairs}
    return Section(section.details | {"wang": paper}, section.images | images)


def _find_worst_same_branch_pairs(matched_key: MatchedKey, systems: SystemSummaries, condition: str) -> list[Details]:
    """Return the same-branch pairs of highest mean cost over `systems` in `condition`, at most one per language."""
    branches = matched_key.truth.branches
    costs = {
        name: {
            (i, j): PairCost(*np.add(cost, systems["lbv"][name].pairs[i, j]) / 2)
            for (i, j), cost in summary.pairs.items()
            if branches[i] == branches[j]
        }
        for name, summary in systems["tv"].items()
    }
    return [
        {
            "languages": [matched_key.classes[column] for column in pair],
            "min_dcf": {
                system: {name: summaries[name].pairs[pair].minimum for name in costs if pair in costs[name]}
                for system, summaries in systems.items()
            },
        }
        for pair in rank_pairs(costs, condition)[: len(branches)]
    ]


def _plot_det(systems: SystemSummaries, conditions: list[str]) -> Figure:
    """Plot the DET curves of `systems` in all `conditions` on one pair of axes."""
    figure = Figure((5.2, 5.2))
    axes = figure.add_subplot()
    format_det_axes(axes, [system[name].trials for system in systems.values() for name in conditions])
    lines = []
    for condition, line_style in zip(conditions, _LINE_STYLES, strict=False):
        for name, style in _STYLES.items():
            plot_det_curve(axes, systems[name][condition].trials, style, line_style)
            label = f"{name.upper()}, {truncate_middle(format_condition(condition), 10)}"
            lines.append(Line2D([], [], color=style["color"], linestyle=line_style, label=label))
    figure.legend(handles=lines, loc="outside upper center", ncols=len(conditions))
    return figure


def _plot_pairs(pairs: list[Details], conditions: list[str]) -> Figure:
    """Plot each system's minDCF on `pairs` as bars, with a panel for each of `conditions`."""
    figure = Figure((3.4 + 1.8 * len(conditions), 1.4 + 0.27 * len(pairs)))
    panels = figure.subplots(1, len(conditions), sharex=True, sharey=True, squeeze=False)[0]
    positions = np.arange(len(pairs))
    for axes, condition in zip(panels, conditions, strict=True):
        for offset, (name, style) in zip((-0.18, 0.18), _STYLES.items(), strict=True):
            costs = [100 * pair["min_dcf"][name].get(condition, np.nan) for pair in pairs]
            axes.barh(positions + offset, costs, 0.36, color=style["color"], label=name.upper())
        title = "" if condition == ALL_CONDITIONS else truncate_middle(format_condition(condition))
        axes.set(title=title, xlabel="minDCF (%)")
        axes.grid(axis="x")
    axes.set(xlim=(0, max(axes.get_xlim()[1], 1)), ylim=(len(pairs) - 0.4, -0.6))
    axes.set_yticks(positions, [" / ".join(map(truncate_middle, pair["languages"])) for pair in pairs])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
