"""All metrics of one system on one test set, for each condition (such as a duration)."""

from dataclasses import dataclass

import numpy as np

from pylbv.metrics import bootstrap
from pylbv.metrics.detection import Trials
from pylbv.metrics.identification import compute_accuracy, compute_cmxe
from pylbv.metrics.options import EvaluationOptions
from pylbv.metrics.pairs import Pair, PairCost, compute_pair_costs, find_worst_pairs
from pylbv.metrics.roc import compute_cllr

ALL_CONDITIONS = "all"
# Always reported, as None where undefined on the test set. Other metrics are omitted where undefined.
STANDARD_METRICS = (
    "accuracy",
    "eer",
    "min_dcf",
    "cavg",
    "cmxe",
    "min_n_cavg",
    "act_n_cavg",
    "min_f_cavg",
    "act_f_cavg",
)

MetricValues = dict[str, float | None]


@dataclass(frozen=True)
class GroundTruth:
    """The reference labels of n test utterances and K targets."""

    labels: np.ndarray  # (n,) column indices; K for out-of-set speech
    speakers: np.ndarray | None  # (n,) speaker indices
    conditions: dict[str, np.ndarray]  # the row indices of each condition, starting with that of all utterances
    branches: np.ndarray  # (K,) branch indices


@dataclass(frozen=True)
class Summary:
    """The evaluation results of one system in one condition."""

    metrics: MetricValues
    trials: Trials
    pairs: dict[Pair, PairCost]
    replicates: dict[str, np.ndarray]


def evaluate_conditions(
    log_likelihoods: np.ndarray, truth: GroundTruth, options: EvaluationOptions
) -> dict[str, Summary]:
    """Evaluate `log_likelihoods` against `truth`, and return a summary for each condition.

    `log_likelihoods` is (n, K), or (n, K + 1) with the out-of-set class last.
    """
    trials = {name: _build_trials(log_likelihoods, rows, truth, options) for name, rows in truth.conditions.items()}
    closed_sets = {name: condition_trials.select_closed_set() for name, condition_trials in trials.items()}
    pairs = {name: compute_pair_costs(closed.log_likelihoods, closed.labels) for name, closed in closed_sets.items()}
    summaries = {}
    for name, rows in truth.conditions.items():
        closed = closed_sets.pop(name)
        ranking_condition = options.pair_duration if name != ALL_CONDITIONS and options.pair_duration in pairs else name
        speakers = rows if truth.speakers is None else truth.speakers[rows]
        replicates = bootstrap.compute_replicates(trials[name], speakers) if options.intervals else {}
        metrics: MetricValues = {
            **dict.fromkeys(STANDARD_METRICS),
            "accuracy": compute_accuracy(trials[name].log_likelihoods, trials[name].labels),
            "cmxe": compute_cmxe(trials[name].log_likelihoods, trials[name].labels),
            **_compute_pair_metrics(pairs[name], find_worst_pairs(pairs, ranking_condition)),
            **_compute_detection_metrics(trials[name]),
            **_compute_closed_set_metrics(closed, truth.branches, trials[name].open_set),
            "utterances": len(rows),
            "oos_utterances": len(rows) - len(closed.labels),
            "languages": len(np.unique(closed.labels)),
        }
        if truth.speakers is not None:
            metrics["speakers"] = len(np.unique(speakers))
        for metric, values in replicates.items():
            metrics[f"{metric}_low"], metrics[f"{metric}_high"] = bootstrap.compute_confidence_interval(values)
        summaries[name] = Summary(metrics, trials[name], pairs[name], replicates)
    return summaries


def _build_trials(scores: np.ndarray, rows: np.ndarray, truth: GroundTruth, options: EvaluationOptions) -> Trials:
    """Build the trials of `rows`. Without out-of-set utterances the set is closed, and that column is dropped."""
    labels, target_count = truth.labels[rows], len(truth.branches)
    open_set = target_count == 1 or bool((labels == target_count).any())
    scores = scores[rows] if len(rows) < len(scores) else scores  # avoids copying the whole table
    return Trials(scores[:, : target_count + open_set], labels, open_set, options.decisions)


def _compute_pair_metrics(costs: dict[Pair, PairCost], worst: list[Pair]) -> MetricValues:
    """Return the N costs, which average `costs` over the `worst` pairs, and the F costs, which average all pairs."""
    metrics: MetricValues = {}
    for letter, pairs in (("n", worst), ("f", list(costs))):
        measured = [costs[pair] for pair in pairs if pair in costs]
        if measured:
            metrics[f"min_{letter}_cavg"], metrics[f"act_{letter}_cavg"] = np.mean(measured, axis=0).tolist()
    return metrics


def _compute_detection_metrics(trials: Trials) -> MetricValues:
    """Return those error rates and detection costs that are defined on `trials`."""
    error_masks = {
        "miss_rate": ~trials.accepted[trials.is_target],
        "false_alarm_rate": trials.accepted[~trials.is_target & trials.in_set[:, None]],
        "oos_false_alarm_rate": trials.accepted[~trials.in_set],
    }
    rates: MetricValues = {name: float(errors.mean()) for name, errors in error_masks.items() if errors.size}
    if not trials.has_targets_and_non_targets:
        return rates
    return {
        "eer": trials.roc.compute_eer(),
        "min_dcf": trials.roc.compute_min_cost(trials.options.miss_weight, trials.options.false_alarm_weight),
        "cavg": trials.compute_cavg(),
        "min_cavg": min(trials.compute_min_cavg(), trials.compute_cavg()),  # equal costs may differ by rounding
        "rocch_eer": trials.roc.compute_rocch_eer(),
        "cllr": compute_cllr(trials.llrs[trials.is_target], trials.llrs[~trials.is_target]),
        "min_cllr": trials.roc.compute_min_cllr(),
        **rates,
    }


def _compute_closed_set_metrics(closed: Trials, branches: np.ndarray, open_set: bool) -> MetricValues:
    """Return Cprimary and Cavg within `branches` on the trials `closed`, and their Cavg if part of an `open_set`."""
    if not len(closed.labels) or len(branches) < 2:
        return {}
    metrics = {
        "cprimary": closed.compute_cprimary(),
        "branch_cavg": closed.compute_branch_cavg(branches),
        "closed_set_cavg": closed.compute_cavg() if open_set else None,
    }
    return {name: value for name, value in metrics.items() if value is not None}
