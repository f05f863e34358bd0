"""Calibration shrinkage for development sets with few speakers. S systems, n segments, K languages.

The errors on one speaker's segments are correlated, so the effective sample size is counted in speakers.
"""

from dataclasses import dataclass, replace

import numpy as np

from pylbv.backends.calibration import Calibration, CrossEntropy, fit_calibration
from pylbv.metrics.identification import compute_log_posteriors

_WITHIN_SPEAKER_CORRELATION = 0.3  # between the errors on one speaker's segments
_MAX_LABEL_SMOOTHING = 0.96  # below 1, so that the scores still determine the most likely language
_SPEAKERS_AT_HALF_SMOOTHING = 3.5
_STANDARD_ERRORS = 2.0  # a scale that is this many standard errors from 0 is halved
_FALLBACK_SPREAD_NATS = 0.01


@dataclass(frozen=True)
class SpeakerWeighting:
    """Sample weights of segments that account for their correlation within speakers."""

    labels: np.ndarray  # (n,) from 0 to K - 1
    speakers: np.ndarray  # (n,) from 0
    sample_weights: np.ndarray  # (n,) relative to an independent segment

    @classmethod
    def from_speakers(cls, labels: np.ndarray, speakers: np.ndarray) -> SpeakerWeighting:
        """Down-weight the segments of speakers who have many, given `labels` and `speakers`, both (n,)."""
        _, indices, segment_counts = np.unique(speakers, return_inverse=True, return_counts=True)
        design_effects = 1 + _WITHIN_SPEAKER_CORRELATION * (segment_counts[indices] - 1)  # Kish's formula
        return cls(labels, indices, 1 / design_effects)

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        """(K,) each language's effective number of speakers, minus the one that is needed to train on."""
        masks = [self.labels == label for label in np.unique(self.labels)]
        totals = [np.bincount(self.speakers[mask], self.sample_weights[mask]) for mask in masks]
        return np.array([total.sum() ** 2 / (total**2).sum() - 1 for total in totals])

    @property
    def label_smoothing(self) -> float:
        """The fraction of each label to make uniform. With one speaker, language and speaker are confounded."""
        few_speaker_term = 1 / (1 + (self.degrees_of_freedom.sum() / _SPEAKERS_AT_HALF_SMOOTHING) ** 3)
        single_speaker_term = np.maximum(1 - self.degrees_of_freedom, 0).mean() ** 2
        return _MAX_LABEL_SMOOTHING * float(max(few_speaker_term, single_speaker_term))


def fit_shrunk_calibration(
    scores: np.ndarray, labels: np.ndarray, frame_counts: np.ndarray | None, speakers: np.ndarray
) -> Calibration:
    """Run `fit_calibration` with weights and label smoothing from `speakers`, and shrink an uncertain scale."""
    weighting = SpeakerWeighting.from_speakers(labels, speakers)
    loss = CrossEntropy(
        labels, scores.shape[2], sample_weights=weighting.sample_weights, label_smoothing=weighting.label_smoothing
    )
    fitted = fit_calibration(scores, labels, frame_counts, loss=loss)
    error = _estimate_scale_error(fitted.compute_log_likelihoods(scores, frame_counts), loss, weighting.speakers)
    factor = 1 / (1 + (_STANDARD_ERRORS * error) ** 2)
    return replace(fitted, weights=factor * fitted.weights, offsets=factor * fitted.offsets)


def ensure_nonzero_weights(calibration: Calibration, scores: np.ndarray) -> Calibration:
    """Return `calibration` or, if its weights are all 0, one that only ranks `scores`, at nearly equal posteriors."""
    if calibration.weights.any():
        return calibration
    spreads = scores.std(axis=2).mean(axis=1)
    weights = np.divide(_FALLBACK_SPREAD_NATS, spreads, out=np.zeros(len(spreads)), where=spreads > 1e-9)
    return Calibration(np.column_stack([weights, weights]), np.zeros_like(calibration.offsets), None)


def _estimate_scale_error(log_likelihoods: np.ndarray, loss: CrossEntropy, speakers: np.ndarray) -> float:
    """Return the relative standard error of the scale of `log_likelihoods`: a sandwich estimate by `speakers`."""
    posteriors = np.exp(compute_log_posteriors(log_likelihoods))
    gradients = np.bincount(speakers, (loss.compute_gradient(posteriors.T).T * log_likelihoods).sum(axis=1))
    means = (posteriors * log_likelihoods).sum(axis=1, keepdims=True)
    curvature = loss.weights @ (posteriors * (log_likelihoods - means) ** 2).sum(axis=1)
    degrees_of_freedom = max(len(gradients) - log_likelihoods.shape[1], 1)
    return float(gradients.std() * len(gradients) / np.sqrt(degrees_of_freedom) / max(curvature, 1e-12))
