"""A plot of language turns over time, with a row for each language of each channel."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from pylbv.base.figures import save_figure
from pylbv.evaluation.report.formatting import truncate_middle
from pylbv.evaluation.report.plots import COLOURS, use_plot_style
from pylbv.recogniser.segmentation.results import Turn

_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)


def write_plot(path: Path, title: str, turns: Sequence[Turn]) -> None:
    """Plot `turns` under `title`, and save the figure at `path` in the format of its suffix."""
    with use_plot_style():
        save_figure(_draw_timeline(title, turns), path, dpi=130)


def _draw_timeline(title: str, turns: Sequence[Turn]) -> Figure:
    totals = {(turn.channel, turn.language_name): 0.0 for turn in turns}
    for turn in turns:
        totals[turn.channel, turn.language_name] += turn.end - turn.start
    rows = sorted(totals, key=lambda row: (-row[0], totals[row]))
    figure = Figure(figsize=(10, 1.3 + 0.35 * len(rows)))
    axes = figure.subplots()
    labels, has_channels = [], any(turn.channel for turn in turns)
    for row, (channel, language) in enumerate(rows):
        row_turns = [turn for turn in turns if (turn.channel, turn.language_name) == (channel, language)]
        colours = [(COLOURS[channel % len(COLOURS)], 0.15 + 0.85 * min(turn.probability, 1)) for turn in row_turns]
        axes.broken_barh(
            [(turn.start, turn.end - turn.start) for turn in row_turns], (row - 0.35, 0.7), facecolors=colours
        )
        prefix = f"ch{channel}  " if has_channels else ""
        labels.append(f"{prefix}{truncate_middle(language, 24)}  {_format_time(totals[channel, language])}")
    axes.set_yticks(range(len(rows)), labels)
    end = max((turn.end for turn in turns), default=1.0)
    step = next((seconds for seconds in _TICK_SECONDS if end <= 12 * seconds), 3600 * (end // 36000))
    axes.xaxis.set_major_locator(MultipleLocator(step))
    axes.xaxis.set_major_formatter(lambda seconds, _: _format_time(seconds))
    axes.set(xlim=(0, end), xlabel="Time. Paler turns are less certain." if turns else "No speech")
    axes.set_title(truncate_middle(title, 80), loc="left")
    axes.grid(axis="x")
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)
    return figure


def _format_time(seconds: float) -> str:
    minutes, remainder = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{remainder:02}" if minutes >= 60 else f"{minutes}:{remainder:02}"
