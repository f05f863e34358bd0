"""Bootstrap confidence intervals and paired significance tests, by resampling speakers with replacement.

R replicates, G groups of speakers. Each metric is a function of sums over utterances, so the sums are computed once per
group, and all replicates follow from one product with the (R, G) matrix of draw counts. The draws depend only on the
speakers, so two systems' replicates on one test set are paired.
"""

from typing import NamedTuple

import numpy as np

from pylbv.metrics.detection import Trials
from pylbv.metrics.identification import compute_correctness, compute_log_losses
from pylbv.metrics.roc import Roc

REPLICATE_COUNT = 1000
MIN_SPEAKERS = 5  # fewer give no usable estimate of the variance
MAX_GROUPS = 1000  # more speakers are grouped at random, which bounds the work and preserves the variance
_EDGE_QUANTILES = 1 / (1 + np.exp(-np.linspace(-9, 3, 300)))  # of target scores; dense where a low EER would lie


class Difference(NamedTuple):
    """The 95% confidence interval of a paired difference, and its p-value."""

    low: float
    high: float
    p_value: float  # two-sided


def compute_replicates(trials: Trials, speakers: np.ndarray) -> dict[str, np.ndarray]:
    """Compute bootstrap replicates of accuracy, Cmxe, EER and Cavg on `trials` by resampling `speakers` (n,).

    Replicates in which a metric is undefined are omitted. With fewer than `MIN_SPEAKERS` the result is empty.
    """
    speaker_ids, speaker_indices = np.unique(speakers, return_inverse=True)
    if len(speaker_ids) < MIN_SPEAKERS:
        return {}
    generator = np.random.default_rng(0)
    group_count = min(len(speaker_ids), MAX_GROUPS)
    groups = (generator.permutation(len(speaker_ids)) % group_count)[speaker_indices]
    probabilities = np.full(group_count, 1 / group_count)
    draws = generator.multinomial(group_count, probabilities, REPLICATE_COUNT).astype(np.float64)

    scores, labels = trials.log_likelihoods, trials.labels
    class_count = scores.shape[1]
    cells = groups * class_count + labels
    sizes, correct, losses, costs = (  # each (R, classes)
        draws @ np.bincount(cells, values, group_count * class_count).reshape(group_count, class_count)
        for values in (
            None,
            compute_correctness(scores, labels),
            compute_log_losses(scores, labels),
            trials.compute_costs(),
        )
    )
    metrics = {"accuracy": correct.sum(axis=1) / sizes.sum(axis=1), "cmxe": _average_over_classes(losses, sizes)}
    if not trials.has_targets_and_non_targets:
        return metrics

    edges = np.unique(np.quantile(trials.llrs[trials.is_target], _EDGE_QUANTILES, method="nearest"))
    _, target_histograms, non_target_histograms = zip(*trials.iterate_histograms(groups, edges), strict=True)
    targets = draws @ np.array(target_histograms, np.float64)
    non_targets = draws @ np.array(non_target_histograms, np.float64)
    usable = targets.any(axis=1) & non_targets.any(axis=1)
    costs, sizes, target_count = costs[usable], sizes[usable], trials.llrs.shape[1]
    in_set_costs = _average_over_classes(costs[:, :target_count], sizes[:, :target_count])
    oos_costs = _average_over_classes(costs[:, target_count:], sizes[:, target_count:])
    eers = Roc.from_histograms(targets[usable], non_targets[usable]).compute_eers()
    return metrics | {"eer": eers, "cavg": in_set_costs + oos_costs}


def _average_over_classes(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the (R,) mean of `sums` / `sizes`, both (R, classes), over the classes that were drawn; 0 if none was."""
    return (sums / np.maximum(sizes, 1)).sum(axis=1) / np.maximum(np.count_nonzero(sizes, axis=1), 1)


def compute_confidence_interval(values: np.ndarray) -> tuple[float, float]:
    """Return the 95% percentile interval of the bootstrap replicates `values`."""
    low, high = np.quantile(values, [0.025, 0.975]).tolist()
    return low, high


def compare_replicates(first: np.ndarray, second: np.ndarray) -> Difference:
    """Return the confidence interval and p-value of `first` - `second`, which are paired replicates."""
    differences = (first - second).round(12)
    tail_count = min(int((differences <= 0).sum()), int((differences >= 0).sum()))
    return Difference(
        *compute_confidence_interval(differences), min(1.0, 2 * (tail_count + 1) / (len(differences) + 1))
    )
