"""Detect speech in none of a model's languages, trained without out-of-set examples. n vectors, K languages.

Three things are evidence for the model's languages: the probability that Whisper gives them, Whisper posteriors that
resemble those of a language that it lacks or confuses, and a high classifier score.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pylbv.metrics.identification import compute_log_posteriors
from pylbv.systems.neural.cascade import list_encoder_spans
from pylbv.systems.neural.logits import Logits, compute_mean_posteriors, find_logit_indices
from pylbv.systems.neural.pooling import LOGITS

_REJECTED_PERCENT = 2  # of the development speech
_SCORE_WEIGHT, _NEUTRAL_SCORE = 2.0, 0.8  # nats for the mean top score; the fraction of that score that adds 0 nats
_MARGIN_EXPONENT = 1.5  # the power of an utterance's length by which the margin shrinks


@dataclass(frozen=True, eq=False)
class EncoderDetector:
    """One encoder's evidence that speech is in one of the model's languages."""

    logits: Logits = field(metadata={"stored_as": "answers"})  # with no posteriors made one-hot
    logit_indices: np.ndarray = field(metadata={"stored_as": "places"})  # (K,) of each language's logit, or -1
    score_thresholds: np.ndarray = field(metadata={"stored_as": "floors"})  # (K,) infinite where the logit suffices
    margin: float = 0.0  # the log-odds, never positive, below which an utterance of median length is rejected

    def compute_log_odds(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (n,) log-odds, in nats, that `vectors` are in one of the model's languages."""
        probabilities = np.exp(self.logits.compute_log_posteriors(vectors))
        indices = np.unique(self.logit_indices[self.logit_indices >= 0])
        mass = probabilities[:, indices].sum(axis=1).clip(1e-12, 1 - 1e-12)
        similarities = self.logits.compute_scores(vectors) - self.score_thresholds
        return np.maximum(np.log(mass / (1 - mass)), similarities.max(axis=1))


@dataclass(frozen=True, eq=False)
class OutOfSetDetector:
    detectors: tuple[EncoderDetector, ...] = field(metadata={"stored_as": "acceptances"})  # cheapest encoder first
    mean_top_score: float = field(metadata={"stored_as": "usual_score"})  # the classifier's, on held-out speakers
    median_frame_count: float = field(metadata={"stored_as": "usual_frames"})

    def is_out_of_set(self, vectors: np.ndarray, scores: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Return whether each of `vectors`, with classifier `scores` and a count of `frames`, is out of set.

        Whisper errs most on short utterances, so longer ones get a smaller margin.
        """
        log_odds, margins = self._compute_last_log_odds(vectors)
        margin_scales = np.minimum(1, self.median_frame_count / frames) ** _MARGIN_EXPONENT
        return log_odds + self.compute_score_log_odds(scores) < margins * margin_scales

    def is_uncertain(self, vectors: np.ndarray) -> np.ndarray:
        """Return, for each of `vectors`, whether Whisper alone finds it more likely out of set than not."""
        return self._compute_last_log_odds(vectors)[0] < 0

    def compute_score_log_odds(self, scores: np.ndarray) -> np.ndarray:
        """Return the (n,) log-odds that the highest of each row of classifier `scores` adds."""
        return _SCORE_WEIGHT * (np.clip(scores.max(axis=1) / self.mean_top_score, 0, 2) - _NEUTRAL_SCORE)

    def _compute_last_log_odds(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-odds and the margin of the last encoder that has run on each of `vectors`."""
        log_odds, margins = np.full(len(vectors), np.inf), np.zeros(len(vectors))
        for detector in self.detectors:
            rows = ~np.isnan(vectors[:, detector.logits.start])
            log_odds[rows], margins[rows] = detector.compute_log_odds(vectors[rows]), detector.margin
        return log_odds, margins


def train_out_of_set_detector(
    extractor: object,
    vectors: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
    frames: np.ndarray,
    languages: Sequence[str] = (),
) -> OutOfSetDetector | None:
    """Train on in-set `vectors`, their `labels`, held-out `scores` and `frames`; None if `extractor` has no logits.

    The model's `languages` are by default those of `labels`.
    """
    languages = languages or np.unique(labels).tolist()
    combined = OutOfSetDetector((), float(scores.max(axis=1).mean()), float(np.median(frames)))
    detectors = []
    for pooling, spans in list_encoder_spans(extractor):
        if pooling.codes:
            detector = train_encoder_detector(spans[LOGITS].start, pooling.codes, vectors, labels, languages)
            threshold = np.percentile(
                detector.compute_log_odds(vectors) + combined.compute_score_log_odds(scores), _REJECTED_PERCENT
            )
            allowance = 100 / _REJECTED_PERCENT / len(labels)  # a small sample cannot show a rare case
            detectors.append(replace(detector, margin=min(float(threshold) - allowance, -0.5)))
    return replace(combined, detectors=tuple(detectors)) if detectors else None


def train_encoder_detector(
    start: int, codes: tuple[str, ...], vectors: np.ndarray, labels: np.ndarray, languages: Sequence[str]
) -> EncoderDetector:
    """Train a detector of `languages` on `vectors` with `labels`, whose logits for `codes` begin at index `start`."""
    log_probabilities = compute_log_posteriors(vectors[:, start : start + len(codes)])
    logits = Logits(start, codes, compute_mean_posteriors(log_probabilities, labels, languages))
    indices, scores = find_logit_indices(languages, codes), logits.compute_scores(vectors)
    target_scores = [column[labels == language] for language, column in zip(languages, scores.T, strict=True)]
    thresholds = np.array([values.mean() - values.std() if len(values) else np.inf for values in target_scores])
    thresholds[logits.mean_posteriors.argmax(axis=1) == indices] = np.inf
    return EncoderDetector(logits, indices, thresholds)
