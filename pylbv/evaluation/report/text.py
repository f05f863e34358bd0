"""Format evaluation results as plain-text tables."""

import sys
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from pylbv.base.delimited import escape_formulas
from pylbv.evaluation.report.formatting import (
    METRIC_LABELS,
    SIGNIFICANCE_LEVEL,
    format_condition,
    format_counts,
    format_interval,
    format_interval_note,
    format_metric,
    format_percentage_points,
    format_significance,
    truncate_distinctly,
    truncate_middle,
)
from pylbv.metrics.summary import ALL_CONDITIONS, STANDARD_METRICS

_OPTIONAL_METRICS = ("cprimary", "branch_cavg")


def format_systems_table(details: Mapping[str, Any], truncate: bool = True) -> str:
    """Format every system's metrics in a test set's `details`, by condition. `truncate` shortens long names."""
    name, results = details["name"], details["results"]
    if not results:
        return f"{name}: scored, but not evaluated, because no utterance is labelled with a language of the model\n"
    final_results = results[details["final"]]
    labels = truncate_distinctly(results, 12) if truncate else list(results)
    lines = [f"{name}: {format_counts(final_results[ALL_CONDITIONS], details['left_out'])}"]
    optional_metrics = [metric for metric in _OPTIONAL_METRICS if metric in final_results[ALL_CONDITIONS]]
    for metrics in filter(None, (STANDARD_METRICS, optional_metrics)):  # one table would be too wide
        rows = [["", "System", *(METRIC_LABELS[metric] for metric in metrics)]]
        for condition in final_results:
            for index, (label, by_condition) in enumerate(zip(labels, results.values(), strict=True)):
                cells = [format_metric(by_condition[condition].get(metric), metric) for metric in metrics]
                rows.append(["" if index else truncate_middle(format_condition(condition), 8), label, *cells])
        lines += align_columns(rows, text_column_count=2)
    for row in details["comparison"]:
        if (row["condition"], row["measure"]) == (ALL_CONDITIONS, "eer"):
            lines.append(
                f"EER of LBV minus TV: {format_percentage_points(row['lbv'] - row['tv'])} points, "
                f"95% interval {format_percentage_points(row['low'])} to {format_percentage_points(row['high'])}: "
                f"{format_significance(row)}"
            )
    return "\n".join(lines) + "\n"


def format_differences_table(differences: Sequence[Mapping[str, Any]], counts: Mapping[str, Any]) -> str:
    """Format the rows of `compute_differences`, and a note on their intervals that depends on the metrics `counts`."""
    metrics = list(dict.fromkeys(row["metric"] for row in differences))
    rows = [["", "System", "Minus", *(cell for metric in metrics for cell in (METRIC_LABELS[metric], ""))]]
    for condition, condition_rows in groupby(differences, itemgetter("condition")):
        for index, (names, group) in enumerate(groupby(condition_rows, itemgetter("system", "baseline"))):
            cells = {row["metric"]: _format_difference(row) for row in group}
            label = "" if index else truncate_middle(format_condition(condition), 8)
            rows.append([label, *names, *(cell for metric in metrics for cell in cells.get(metric, ("-", "")))])
    note = format_interval_note(counts)
    notes = [note, f"They are paired; * marks p < {SIGNIFICANCE_LEVEL}, uncorrected for multiple tests."]
    if any(row["at_chance"] for row in differences):
        notes.append("! marks no verdict, because one of the two systems is no better than chance.")
    return "\n".join([*align_columns(rows, text_column_count=3), *(notes if note else [])]) + "\n"


def _format_difference(row: Mapping[str, Any]) -> tuple[str, str]:
    """Return the signed difference of `row`, and its interval, if any, with a mark if it is significant."""
    format_number = "{:+.3f}".format if row["metric"] == "cmxe" else format_percentage_points
    if row["p_value"] is None:
        return format_number(row["difference"]), ""
    mark = "!" if row["at_chance"] else "*" if row["p_value"] < SIGNIFICANCE_LEVEL else " "
    return format_number(row["difference"]), f"({format_number(row['low'])}, {format_number(row['high'])}){mark}"


def format_metrics_table(metrics_by_condition: Mapping[str, Mapping[str, Any]]) -> str:
    """Format one system's `metrics_by_condition` and confidence intervals, with a column per condition."""
    rows = [["", *(cell for condition in metrics_by_condition for cell in (format_condition(condition), ""))]]
    for metric, label in METRIC_LABELS.items():
        if any(metric in metrics for metrics in metrics_by_condition.values()):
            row = [label]
            for metrics in metrics_by_condition.values():
                interval = format_interval(metrics, metric)
                row += [format_metric(metrics.get(metric), metric), f"({interval})" if interval else ""]
            rows.append(row)
    note = format_interval_note(metrics_by_condition[ALL_CONDITIONS])
    return "\n".join([*align_columns(rows, text_column_count=1), note]).rstrip() + "\n"


def align_columns(rows: Sequence[Sequence[str]], text_column_count: int) -> list[str]:
    """Return `rows` as lines, with the first `text_column_count` columns left-aligned and the rest right-aligned.

    Empty columns are omitted.
    """
    if not sys.stdout.isatty():  # redirected output may be opened in a spreadsheet, so escape formulas
        rows = [[*next(escape_formulas([row[:text_column_count]])), *row[text_column_count:]] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if column < text_column_count else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
            if width
        ).rstrip()
        for row in rows
    ]
