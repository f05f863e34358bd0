"""Cross-validation of backend options on the development segments, with speaker-disjoint folds.

n segments, d detectors, K targets.
"""

import math
from dataclasses import dataclass

import numpy as np

from pylbv.backends.backend import fit_model
from pylbv.backends.calibration import fit_calibration
from pylbv.backends.detectors import Detectors
from pylbv.backends.maximum_likelihood import MaximumLikelihoodMoments
from pylbv.backends.moments import Moments
from pylbv.backends.normalisation import Normalisation, apply_normalisation, fit_normalisation
from pylbv.backends.options import BackendOptions
from pylbv.data.grouping.folds import assign_speaker_folds
from pylbv.metrics.identification import compute_balanced_weights, compute_log_losses

FOLD_COUNT = 5
_SEARCH_BUDGET = 5e6  # segments x detectors x targets; above it, options are compared on a subset of the folds


@dataclass(frozen=True)
class ValidationResult:
    """The cross-validated loss of one set of backend options."""

    options: BackendOptions
    losses: np.ndarray  # each speaker's contribution to the held-out, calibrated Cmxe

    @property
    def cmxe(self) -> float:
        """The held-out, calibrated Cmxe in bits."""
        return float(self.losses.sum())

    def is_significantly_better(self, other: ValidationResult) -> bool:
        """Return whether Cmxe is below that of `other` by more than a standard error and more than 0.002 bits."""
        improvements = other.losses - self.losses
        return bool(improvements.sum() > max(improvements.std() * np.sqrt(len(improvements)), 0.002))


def compute_calibrated_losses(log_likelihoods: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the (n,) segments' contributions to Cmxe, after fitting a scale and offsets to `log_likelihoods`."""
    calibrated = fit_calibration(log_likelihoods[None], labels).compute_log_likelihoods(log_likelihoods[None])
    return compute_log_losses(calibrated, labels) * compute_balanced_weights(labels)


class CrossValidation:
    """Cross-validates backends on `scores` (n, d), and caches the results.

    Every target needs at least two segments. Options must be resolved: no value is `auto` or None.
    """

    def __init__(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        speakers: np.ndarray,
        detectors: Detectors,
        unregularised: bool = False,
        seed: int = 0,
    ) -> None:
        self.scores, self.labels, self.speakers, self.detectors = scores, labels, speakers, detectors
        self.unregularised = unregularised
        self.segment_folds = assign_speaker_folds(speakers, labels, FOLD_COUNT, seed)
        self.folds = np.unique(self.segment_folds)
        search_fold_count = math.ceil(FOLD_COUNT * _SEARCH_BUDGET / (len(labels) * detectors.target_mask.size))
        self.search_folds = self.folds[:search_fold_count]
        self._results: dict[BackendOptions, ValidationResult] = {}
        self._fold_cache: dict[tuple[str, int], tuple[Moments, np.ndarray]] = {}

    def fit_normalisation_and_moments(self, score_norm: str, rows: np.ndarray | slice) -> tuple[Normalisation, Moments]:
        """Fit the normalisation `score_norm` to the segments in `rows`; return it and their normalised moments."""
        scores, labels = self.scores[rows], self.labels[rows]
        normalisation = fit_normalisation(score_norm, scores, labels, self.detectors, self.unregularised)
        scores = apply_normalisation(scores, normalisation)
        if self.unregularised:
            return normalisation, MaximumLikelihoodMoments(scores, labels)
        return normalisation, Moments(scores, labels, self.detectors)

    def compute_held_out_scores(self, options: BackendOptions, folds: np.ndarray) -> np.ndarray:
        """Return the log-likelihoods of the segments in `folds`, each from a backend fitted without its fold."""
        segment_folds = self.segment_folds[np.isin(self.segment_folds, folds)]
        log_likelihoods = np.empty((len(segment_folds), len(self.detectors.target_mask)))
        for fold in folds:
            if (options.score_norm, fold) not in self._fold_cache:
                training_rows = self.segment_folds != fold
                normalisation, moments = self.fit_normalisation_and_moments(options.score_norm, training_rows)
                held_out = apply_normalisation(self.scores[self.segment_folds == fold], normalisation)
                self._fold_cache[options.score_norm, fold] = moments, held_out
            moments, held_out = self._fold_cache[options.score_norm, fold]
            log_likelihoods[segment_folds == fold] = fit_model(moments, options).compute_log_likelihoods(held_out)
        return log_likelihoods - log_likelihoods.mean(axis=1, keepdims=True)

    def evaluate_options(self, options: BackendOptions) -> ValidationResult:
        """Return the calibrated held-out loss of `options` on `search_folds`."""
        if options not in self._results:
            rows = np.isin(self.segment_folds, self.search_folds)
            held_out = self.compute_held_out_scores(options, self.search_folds)
            losses = compute_calibrated_losses(held_out, self.labels[rows])
            speakers = np.unique(self.speakers[rows], return_inverse=True)[1]
            self._results[options] = ValidationResult(options, np.bincount(speakers, losses))
        return self._results[options]
