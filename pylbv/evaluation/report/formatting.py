"""Labels and number formats of metrics, shared by the text tables, the plots and the HTML report."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pylbv.metrics.options import is_duration

PLOT_FILE_NAMES = ("det.png", "pairs.png", "calibration.png", "wang_det.png", "wang_figure3.png")
STUDY_FIGURE_TITLES = {  # numbered as in Penagarikano et al.
    "eer_by_backend.png": "Figure 1. EER by backend, without normalisation or filtering",
    "cmxe_by_mixture_size.png": "Figure 2. Cmxe by the size of the mixture backend",
    "cmxe_by_normalisation.png": "Figure 3. Cmxe by score normalisation",
    "costs_by_filtering.png": "Figure 4. EER and Cmxe by filtering, with ZT-norm",
    "development_target_scores.png": "Figure 5. Fused target scores of the development set",
}
METRIC_LABELS = {
    "utterances": "Utterances",
    "oos_utterances": "Out-of-set utterances",
    "speakers": "Speakers",
    "languages": "Languages",
    "accuracy": "Accuracy %",
    "eer": "EER %",
    "rocch_eer": "ROCCH-EER %",
    "min_dcf": "minDCF %",
    "cavg": "Cavg %",
    "min_cavg": "minCavg %",
    "closed_set_cavg": "Closed-set Cavg %",
    "branch_cavg": "Within-branch Cavg %",
    "miss_rate": "Misses %",
    "false_alarm_rate": "False alarms %",
    "oos_false_alarm_rate": "Out-of-set false alarms %",
    "cprimary": "Cprimary",
    "cmxe": "Cmxe",
    "cllr": "Cllr",
    "min_cllr": "minCllr",
    "min_n_cavg": "minNCavg",
    "act_n_cavg": "actNCavg",
    "min_f_cavg": "minFCavg",
    "act_f_cavg": "actFCavg",
}
SIGNIFICANCE_LEVEL = 0.05


def format_metric(value: float | None, metric: str) -> str:
    """Format `value` in the unit and precision of `metric`, a key of `METRIC_LABELS`. None becomes "-"."""
    if value is None:
        return "-"
    if isinstance(value, int):
        return str(value)
    if METRIC_LABELS[metric].endswith("%"):
        return f"{100 * value:.2f}"
    if value >= 1000:
        return f"{value:.1e}"
    return f"{value:.3f}" if metric in ("cmxe", "cllr", "min_cllr") else f"{value:.4f}"


def format_interval(metrics: Mapping[str, Any], metric: str) -> str:
    """Format the confidence interval of `metric` as "low-high", or return "" if `metrics` has none."""
    if f"{metric}_low" not in metrics:
        return ""
    return f"{format_metric(metrics[f'{metric}_low'], metric)}-{format_metric(metrics[f'{metric}_high'], metric)}"


def format_interval_note(metrics: Mapping[str, Any]) -> str:
    """Return a sentence that explains the confidence intervals in `metrics`, or "" if there are none."""
    if "accuracy_low" not in metrics:
        return ""
    if "speakers" in metrics:
        return "Ranges are 95% confidence intervals, from a bootstrap over speakers."
    return "Ranges are 95% confidence intervals. The key has no speaker ids, so they are too narrow if speakers repeat."


def format_percentage_points(rate_difference: float) -> str:
    """Format `rate_difference` as signed percentage points: 0.0125 becomes "+1.25"."""
    return f"{100 * rate_difference:+.2f}"


def format_condition(condition: str) -> str:
    """Return `condition`, with the unit " s" appended if it is a duration."""
    return f"{condition} s" if is_duration(condition) else condition


def format_counts(metrics: Mapping[str, Any], excluded_count: int) -> str:
    """Format the utterance, speaker, language and out-of-set counts in `metrics`, and any `excluded_count`."""
    parts = [
        f"{metrics[name]:,} {name.removesuffix('s') if metrics[name] == 1 else name}"
        for name in ("utterances", "speakers", "languages")
        if metrics.get(name)
    ]
    if metrics["oos_utterances"]:
        parts.append(f"{metrics['oos_utterances']:,} out-of-set")
    return ", ".join(parts) + (f"; {excluded_count:,} of other languages excluded" if excluded_count else "")


def format_cross_validated_accuracy(details: Mapping[str, Any]) -> str:
    """Format the final system's overall accuracy in `details`, with its confidence interval if it has one."""
    if not details["results"]:
        return "unknown"
    metrics = details["results"][details["final"]]["all"]
    if "accuracy_low" not in metrics or metrics["accuracy_low"] == metrics["accuracy_high"]:
        return f"{metrics['accuracy']:.1%}"
    return "{accuracy:.1%} (95% interval {accuracy_low:.1%} to {accuracy_high:.1%})".format(**metrics)


def format_recording_count(rows: Iterable[Mapping[str, Any]]) -> str:
    """Format the number of distinct paths in `rows` as "none found", "1 recording" or "N recordings"."""
    count = len({row["path"] for row in rows})
    return {0: "none found", 1: "1 recording"}.get(count, f"{count:,} recordings")


def format_significance(comparison: Mapping[str, Any]) -> str:
    """Return whether `comparison` shows that LBV is significantly better or worse than TV, as a phrase."""
    if comparison.get("at_chance"):
        return f"no verdict ({' and '.join(comparison['at_chance'])} no better than chance)"
    if comparison["p_value"] >= SIGNIFICANCE_LEVEL:
        return "not significant"
    return "LBV is significantly " + ("better" if comparison["high"] < 0 else "worse")


def truncate_middle(name: str, max_length: int = 20) -> str:
    """Truncate `name` to `max_length` by replacing its middle with "..", as similar names often differ at the ends."""
    if len(name) <= max_length:
        return name
    return f"{name[: max_length // 2 - 1]}..{name[1 - max_length // 2 :]}"


def truncate_distinctly(names: Collection[str], max_length: int = 20) -> list[str]:
    """Return `names` truncated to `max_length`, or to the smallest greater length at which they stay distinct."""
    labels = [truncate_middle(name, max_length) for name in names]
    return labels if len(set(labels)) == len(set(names)) else truncate_distinctly(names, max_length + 2)
