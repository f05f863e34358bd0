"""Plot the backends paper's five figures."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pylbv.backends.backend import FITTERS
from pylbv.backends.training import SCORE_NORMS
from pylbv.base.figures import save_figure
from pylbv.evaluation.report.formatting import STUDY_FIGURE_TITLES
from pylbv.evaluation.report.plots import COLOURS, use_plot_style
from pylbv.evaluation.study.comparison import PAPER_BACKENDS, PAPER_FILTER_FRACTION, Configuration, Study

_MIXTURE_SIZES = range(1, 10)
_FILTER_FRACTIONS = (0.0, 0.03, 0.06, PAPER_FILTER_FRACTION, 0.15, 0.25)
_AXIS_LABELS = {"eer": "EER (%)", "cmxe": "Cmxe (bits)"}


def _plot_eer_by_backend(study: Study, figure: Figure) -> None:
    """Plot each system's EER with each backend on `figure`."""
    configurations = {name.upper(): Configuration(name) for name in [*PAPER_BACKENDS, *FITTERS]}
    _plot_grouped_dots(figure.subplots(), study, configurations, "eer")


def _plot_cmxe_by_mixture_size(study: Study, figure: Figure) -> None:
    """Plot each system's Cmxe against the mixture backend's component count on `figure`."""
    axes = figure.subplots()
    _plot_system_lines(axes, study, {size: Configuration("gmb", mixture_size=size) for size in _MIXTURE_SIZES}, "cmxe")
    axes.set(xlabel="Gaussians per target", xticks=_MIXTURE_SIZES)


def _plot_cmxe_by_normalisation(study: Study, figure: Figure) -> None:
    """Plot each system's Cmxe with each score normalisation on `figure`, with a panel per backend."""
    figure.set_figheight(7)
    for axes, backend in zip(figure.subplots(len(PAPER_BACKENDS), sharex=True), PAPER_BACKENDS, strict=True):
        configurations = {
            norm if norm == "none" else f"{norm.upper()}-norm": Configuration(backend, norm) for norm in SCORE_NORMS
        }
        _plot_grouped_dots(axes, study, configurations, "cmxe")
        axes.set_title(backend.upper())


def _plot_costs_by_filtering(study: Study, figure: Figure) -> None:
    """Plot each system's EER and Cmxe against the filtered segment count on `figure`, with a column per backend."""
    figure.set_figheight(6)
    total = len(study.development.utt2target)
    fractions = {total - len(study.filter_development_set(value).utt2target): value for value in _FILTER_FRACTIONS}
    columns = figure.subplots(len(_AXIS_LABELS), len(PAPER_BACKENDS), sharex=True).T
    for column, backend in zip(columns, PAPER_BACKENDS, strict=True):
        configurations = {count: Configuration(backend, "zt", filter_share=value) for count, value in fractions.items()}
        for axes, metric in zip(column, _AXIS_LABELS, strict=True):
            _plot_system_lines(axes, study, configurations, metric)
        column[0].set_title(backend.upper())
        column[-1].set_xlabel("Segments filtered out")


def _plot_target_scores(study: Study, figure: Figure) -> None:
    """Plot a histogram of the kept and the filtered development target scores on `figure`."""
    axes = figure.subplots()
    kept = study.filter_development_set(PAPER_FILTER_FRACTION).utt2target
    is_kept = np.array([utterance in kept for utterance in study.development.utt2target])
    parts = [study.target_scores[is_kept], study.target_scores[~is_kept]]
    axes.hist(
        parts, bins=40, stacked=True, color=COLOURS[:2], label=["kept", f"filtered ({PAPER_FILTER_FRACTION:.0%})"]
    )
    axes.set(xlabel="Log-likelihood ratio of the true language", ylabel="Development segments")


_PLOT_FUNCTIONS = (  # in the order of STUDY_FIGURE_TITLES
    _plot_eer_by_backend,
    _plot_cmxe_by_mixture_size,
    _plot_cmxe_by_normalisation,
    _plot_costs_by_filtering,
    _plot_target_scores,
)


def write_figures(study: Study, output_directory: Path) -> None:
    """Write the five figures of `study` as PNG files in `output_directory`."""
    for (file_name, title), plot in zip(STUDY_FIGURE_TITLES.items(), _PLOT_FUNCTIONS, strict=True):
        with use_plot_style():
            figure = Figure(figsize=(8, 4.5), dpi=120)
            plot(study, figure)
            figure.suptitle(title if plot is _plot_target_scores else f"{title} ({study.test_name})", size=10)
            figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
            save_figure(figure, output_directory / file_name, dpi=120)


def _plot_system_lines(axes: Axes, study: Study, configurations: Mapping[int, Configuration], metric: str) -> None:
    """Plot a line of each system's `metric` on `axes`, against the keys of `configurations`."""
    for index, system in enumerate(study.systems):
        values = [getattr(study.compute_result(entry, system), metric) for entry in configurations.values()]
        colour = "black" if system == study.systems[-1] else COLOURS[index % len(COLOURS)]
        axes.plot(list(configurations), values, marker="o", markersize=4, color=colour, label=system)
    axes.set_ylabel(_AXIS_LABELS[metric])
    axes.grid(axis="y")


def _plot_grouped_dots(axes: Axes, study: Study, configurations: Mapping[str, Configuration], metric: str) -> None:
    """Plot each system's `metric` as a dot for each of `configurations`. Bars from 0 would hide small differences."""
    positions, offsets = np.arange(len(study.systems)), np.linspace(-0.25, 0.25, len(configurations))
    for (label, configuration), offset, colour in zip(configurations.items(), offsets, COLOURS, strict=False):
        values = [getattr(study.compute_result(configuration, system), metric) for system in study.systems]
        axes.scatter(positions + offset, values, color=colour, label=label, zorder=2)
    axes.set_ylabel(_AXIS_LABELS[metric])
    axes.margins(y=0.1)
    axes.set_xticks(positions, study.systems)
    axes.set_xticks(np.arange(len(positions) + 1) - 0.5, minor=True)
    axes.grid(axis="x", which="minor", color="0.85")
    axes.grid(axis="y", color="0.92")
    axes.tick_params(axis="x", which="both", length=0)
