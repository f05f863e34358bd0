"""The tables of local/compare_lbv.py: the error rates of variants of TV and LBV, and their paired differences.

n utterances, K languages. `labels` (n,) are column indices, and `branches` (K,) is the branch of each column.
"""

from typing import NamedTuple

import numpy as np

from pylbv.evaluation.report.formatting import format_metric, format_percentage_points
from pylbv.metrics import bootstrap
from pylbv.metrics.detection import Trials
from pylbv.metrics.identification import compute_accuracy, compute_cmxe

DEFAULT_VARIANT = "default"

Scores = dict[tuple[str, str], np.ndarray]  # (n, K), by variant and system
Table = list[list[str]]  # the heading, then the rows


class Estimate(NamedTuple):
    """An error rate, and its bootstrap replicates if there are enough speakers."""

    value: float
    replicates: np.ndarray | None


def compare_systems(
    pooled: Scores, labels: np.ndarray, speakers: np.ndarray, branches: np.ndarray
) -> tuple[Table, Table]:
    """Return a table of the metrics of each system in `pooled`, and one of its paired differences from LBV.

    A TV is compared with the LBV of its variant, if there is one, and any other system with the default LBV.
    """
    estimates = {name: measure_system(scores, labels, speakers, branches) for name, scores in pooled.items()}
    metrics = [["System", "Accuracy %", "Cmxe", *(f"{measure} %" for measure in estimates[DEFAULT_VARIANT, "lbv"])]]
    differences = [["System", "Baseline", "Measure", "Points above baseline (95% interval)", "Reduction by baseline %"]]
    for (variant, system), scores in pooled.items():
        name, rates = f"{system}, {variant}", estimates[variant, system]
        accuracy, cmxe = compute_accuracy(scores, labels), compute_cmxe(scores, labels)
        cells = [format_metric(rate.value, "eer") for rate in rates.values()]
        metrics.append([name, format_metric(accuracy, "accuracy"), format_metric(cmxe, "cmxe"), *cells])
        baseline = variant if system == "tv" and (variant, "lbv") in pooled else DEFAULT_VARIANT
        if (baseline, "lbv") != (variant, system):
            differences += [
                [name, f"lbv, {baseline}", measure, *_format_difference(rate, estimates[baseline, "lbv"][measure])]
                for measure, rate in rates.items()
            ]
    return metrics, differences


def measure_system(
    scores: np.ndarray, labels: np.ndarray, speakers: np.ndarray, branches: np.ndarray
) -> dict[str, Estimate]:
    """Return the EER of `scores`, and their mean cost on all pairs and on any pairs within `branches`."""
    trials = Trials(scores, labels)
    estimates = {"EER": Estimate(trials.roc.compute_eer(), bootstrap.compute_replicates(trials, speakers).get("eer"))}
    is_pair = ~np.eye(len(branches), dtype=bool)
    masks = {"All pairs": is_pair, "Same-branch pairs": is_pair & np.equal.outer(branches, branches)}
    return estimates | {name: _estimate_pair_cost(trials, speakers, mask) for name, mask in masks.items() if mask.any()}


def _estimate_pair_cost(trials: Trials, speakers: np.ndarray, pairs: np.ndarray) -> Estimate:
    """Return the mean actual cost of `trials` (see metrics/pairs.py) over the symmetric (K, K) mask `pairs`.

    The replicates depend only on `speakers`, so those of two systems are paired.
    """
    scores, labels = trials.log_likelihoods, trials.labels
    margins = np.take_along_axis(scores, labels[:, None], axis=1) - scores
    error_counts = ((1 - np.sign(margins)) / 2 * pairs[labels]).sum(axis=1)  # a tie is half an error

    def compute_cost(weights: np.ndarray) -> float:
        sizes, errors = (np.bincount(labels, values, len(pairs)) for values in (weights, weights * error_counts))
        return float((errors / np.maximum(sizes, 1)).sum() / max(pairs[sizes > 0].sum(), 1))

    cost = compute_cost(np.ones(len(scores)))
    speaker_ids, speaker_indices = np.unique(speakers, return_inverse=True)
    if len(speaker_ids) < bootstrap.MIN_SPEAKERS:
        return Estimate(cost, None)
    generator, probabilities = np.random.default_rng(0), np.full(len(speaker_ids), 1 / len(speaker_ids))
    draws = (generator.multinomial(len(speaker_ids), probabilities) for _ in range(bootstrap.REPLICATE_COUNT))
    return Estimate(cost, np.array([compute_cost(counts[speaker_indices]) for counts in draws]))


def _format_difference(rate: Estimate, baseline: Estimate) -> list[str]:
    """Format `rate` minus `baseline`, in percentage points and as a percentage of `rate`, with paired intervals."""
    absolute = format_percentage_points(rate.value - baseline.value)
    relative = f"{100 * (1 - baseline.value / rate.value):+.1f}" if rate.value else "-"
    if rate.replicates is not None and baseline.replicates is not None:
        low, high, _ = bootstrap.compare_replicates(rate.replicates, baseline.replicates)
        absolute += f" ({format_percentage_points(low)} to {format_percentage_points(high)})"
        if rate.replicates.all():
            low, high = bootstrap.compute_confidence_interval(100 * (1 - baseline.replicates / rate.replicates))
            relative += f" ({low:+.1f} to {high:+.1f})"
    return [absolute, relative]
