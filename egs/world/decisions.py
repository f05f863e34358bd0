"""Choose what surrounds the trained stages, on held-out scores: the early exit, the prior and the last stage.

n examples, K languages. `targets` are indices of languages.
"""

from collections.abc import Sequence
from dataclasses import replace

import langcodes
import numpy as np
from scipy.optimize import minimize

from pylbv.metrics.identification import compute_log_posteriors
from pylbv.systems.neural.classifier import ZeroShotStage, find_uncertain_rows

_THRESHOLDS = (0.85, 0.9, 0.95, 0.98, 0.99)  # a lower one keeps accuracy, but lets confident errors through
_KEPT_GAIN = 0.99  # the fraction of the later stages' gain in accuracy that the early exit must keep
# English is then twice as likely as a small language. This cannot be fitted: the corpora's languages were chosen to be
# balanced, unlike users' audio, so any such prior loses a little on them.
_PRIOR_POWER = 0.1
_MIN_POPULATION = 1e6  # a constructed or ancient language is still recorded


def apply_early_exit(stage_scores: np.ndarray, threshold: float) -> np.ndarray:
    """Return the scores that the classifier would select from the (2, n, K) `stage_scores`, at `threshold`."""
    first, second = stage_scores
    return np.where(find_uncertain_rows(first, threshold)[:, None], second, first)


def choose_threshold(stage_scores: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray) -> float:
    """Return the lowest posterior at which to skip the second of `stage_scores` (2, n, K) at almost no loss."""

    def compute_accuracy(scores: np.ndarray) -> float:
        return float(np.average(scores.argmax(axis=1) == targets, weights=sample_weights))

    first, second = map(compute_accuracy, stage_scores)
    for threshold in _THRESHOLDS:
        if compute_accuracy(apply_early_exit(stage_scores, threshold)) >= first + _KEPT_GAIN * (second - first):
            break
    return threshold


def compute_log_priors(languages: Sequence[str]) -> np.ndarray:
    """Return the (K,) log priors of `languages`, in proportion to a small power of their numbers of speakers."""
    populations = [langcodes.get(language).prefer_macrolanguage().speaking_population() for language in languages]
    return compute_log_posteriors(_PRIOR_POWER * np.log([np.maximum(populations, _MIN_POPULATION)]))[0]


def fit_last_stage(
    stage: ZeroShotStage, logits: np.ndarray, previous: np.ndarray, targets: np.ndarray, folds: np.ndarray
) -> tuple[ZeroShotStage, np.ndarray]:
    """Return `stage` with the weights that best combine its encoder's `logits` with the `previous` stage's scores.

    Also return its (n, K) log-posteriors, each under weights that were fitted without its one of `folds`.
    """

    def rescore_rows(weights: Sequence[float], rows: np.ndarray) -> np.ndarray:
        candidate = replace(stage, start=0, weights=(weights[0], weights[1]))
        return compute_log_posteriors(candidate.compute_log_likelihoods(logits[rows], previous[rows]))

    def fit_rows(rows: np.ndarray) -> list[float]:
        def compute_loss(weights: Sequence[float]) -> float:
            return -rescore_rows(weights, rows)[np.arange(rows.sum()), targets[rows]].sum()

        return minimize(compute_loss, [0.5, 0.5], bounds=[(0, 1)] * 2).x.tolist()

    scores = previous.copy()
    for fold in np.unique(folds):
        scores[folds == fold] = rescore_rows(fit_rows(folds != fold), folds == fold)
    previous_weight, logit_weight = fit_rows(np.ones(len(folds), bool))
    return replace(stage, weights=(previous_weight, logit_weight)), scores
