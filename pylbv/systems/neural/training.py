"""Train the `parts` classifier. n vectors, K languages.

Logistic regression on cross-validated scores weights each stage's components. Within one corpus it overweights the
heads, which have also learnt that corpus's microphones and texts. So Whisper's logits always get a fixed fraction.

Accents and dialects that Whisper takes for one language form a group. The logits cannot separate its members, so they
have additional heads, which keep their full weight.
"""

import logging
from dataclasses import replace
from functools import cache
from itertools import chain
from threading import Lock

import numpy as np

from pylbv.backends.calibration import fit_calibration
from pylbv.data.grouping.folds import assign_speaker_folds, compute_held_out_scores
from pylbv.errors import InputError
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.systems.interfaces import Examples, TrainingMethod
from pylbv.systems.neural.cascade import list_encoder_spans
from pylbv.systems.neural.classifier import CascadeClassifier, TrainedStage
from pylbv.systems.neural.heads import DEFAULT_SHRINKAGE, LdaHead, fit_head
from pylbv.systems.neural.logits import Logits, assign_one_hot_posteriors, compute_mean_posteriors, find_logit_indices
from pylbv.systems.neural.pooling import LOGITS
from pylbv.systems.options import ClassifierOptions

log = logging.getLogger(__name__)

_DIALECT_SHRINKAGES = [0.85, DEFAULT_SHRINKAGE]  # voices differ more than accents do, so few speakers need more
_CONFIDENCE_THRESHOLD = 0.99
_LOGIT_FRACTION, _SINGLE_SPEAKER_INCREMENT = 0.25, 0.5  # the increment is divided by the speakers per language
_MIN_GROUP_POSTERIOR = 0.6  # Whisper's mean posterior for a language, from which a label counts as a dialect of it


def build_parts_method(examples: Examples, options: ClassifierOptions) -> TrainingMethod:
    """Return the method that trains the classifier on any rows of `examples`, with the folds of `options`."""
    vectors, encoders = examples.vectors, list_encoder_spans(examples.extractor)
    if not encoders:
        raise InputError("the parts classifier needs the neural system's extractor; give it as --extractor")
    languages, targets = np.unique(examples.labels, return_inverse=True)
    logit_indices = [find_logit_indices(languages.tolist(), pooling.codes) for pooling, _ in encoders]
    folds = assign_speaker_folds(examples.speakers, examples.labels, options.classifier_folds, options.seed)
    lock = Lock()
    speaker_count = np.median([len(set(examples.speakers[targets == index])) for index in range(len(languages))])
    logit_fraction = _LOGIT_FRACTION + _SINGLE_SPEAKER_INCREMENT / speaker_count

    def fit_logits(index: int, rows: np.ndarray) -> Logits | None:
        pooling, spans = encoders[index]
        if LOGITS not in spans:
            return None
        log_probabilities = compute_log_posteriors(vectors[rows, spans[LOGITS]])
        means = compute_mean_posteriors(log_probabilities, examples.labels[rows], languages.tolist())
        return Logits(spans[LOGITS].start, pooling.codes, assign_one_hot_posteriors(means, logit_indices[index]))

    averaging = _build_group_averaging(languages, fit_logits(0, np.ones(len(vectors), bool)))
    has_two_levels = 1 < np.linalg.matrix_rank(averaging) < len(languages)

    @cache  # by the mask's bytes: the caller requests the same folds again
    def fit_unweighted_stages(mask: bytes, shrinkage: float) -> list[TrainedStage]:
        rows, stages = np.frombuffer(mask, bool), []
        for index, (_, spans) in enumerate(encoders):
            head_spans = [span for name, span in spans.items() if name != LOGITS]
            heads = tuple(fit_head(vectors[rows, span], targets[rows], span.start, shrinkage) for span in head_spans)
            if has_two_levels:
                heads = tuple(chain.from_iterable(_split_head(head, averaging) for head in heads))
            logits = fit_logits(index, rows)
            logits = logits and _share_group_logits(logits, averaging)
            stop = max(span.stop for span in spans.values())
            stages.append(TrainedStage(stop, heads, logits, np.empty(0), np.empty(0)))
        return stages

    @cache
    def cross_validate_stage(index: int, shrinkage: float) -> np.ndarray:
        """Return the cross-validated scores of stage `index`: (heads and logits, n, K)."""

        def score_fold(fold: int) -> np.ndarray:
            stage = fit_unweighted_stages((folds != fold).tobytes(), shrinkage)[index]
            return np.stack(stage.compute_component_scores(vectors[folds == fold]), 1)

        return compute_held_out_scores(score_fold, folds).swapaxes(0, 1)

    def fit_classifier(rows: np.ndarray, shrinkage: float) -> CascadeClassifier:
        with lock:
            held_out = [cross_validate_stage(index, shrinkage)[:, rows] for index in range(len(encoders))]
        stages, previous = [], np.zeros(held_out[0].shape[1:])
        for index, unweighted in enumerate(fit_unweighted_stages(rows.tobytes(), shrinkage)):
            inputs = np.concatenate([previous[None], held_out[index]])
            stage = _fit_stage_weights(unweighted, inputs, targets[rows], logit_fraction, averaging)
            stages.append(stage)
            previous = np.tensordot(stage.weights, inputs, 1) + stage.offsets
            if rows.all():
                suffixes = ["", " within groups"][: 1 + has_two_levels]
                names = [name + suffix for name in encoders[index][1] if name != LOGITS for suffix in suffixes]
                names = ["previous", *names, *[LOGITS] * bool(stage.logits)]
                nats = stage.weights * inputs.std(axis=2).mean(axis=1)
                contributions = ", ".join(f"{name} {value:.2f}" for name, value in zip(names, nats, strict=True))
                log.info("Contribution in nats of each part of encoder %d: %s", index + 1, contributions)
        return CascadeClassifier(tuple(languages.tolist()), tuple(stages), (_CONFIDENCE_THRESHOLD,) * (len(stages) - 1))

    requested, defaults = options.classifier_shrinkage, _DIALECT_SHRINKAGES if averaging.all() else [DEFAULT_SHRINKAGE]
    return TrainingMethod(fit_classifier, "--classifier-shrinkage", defaults if requested is None else [requested])


def _build_group_averaging(languages: np.ndarray, logits: Logits | None) -> np.ndarray:
    """Return the (K, K) matrix that averages over each group of `languages` that share one of the `logits`."""
    is_same_group = np.eye(len(languages), dtype=bool)
    if logits:
        is_dominant = logits.mean_posteriors > _MIN_GROUP_POSTERIOR
        is_dominant[[" " in name for name in languages]] = False  # an enrolled variety is a channel, and no dialect
        is_same_group |= is_dominant @ is_dominant.T
    return is_same_group / is_same_group.sum(axis=1, keepdims=True)


def _share_group_logits(logits: Logits, averaging: np.ndarray) -> Logits:
    """Return `logits` with one logit for each group in `averaging`, so that no spelling of a label is favoured."""
    means = logits.mean_posteriors
    one_hot = np.eye(means.shape[1])[(averaging @ means).argmax(axis=1)]
    return replace(logits, mean_posteriors=np.where(averaging.diagonal()[:, None] < 1, one_hot, means))


def _split_head(head: LdaHead, averaging: np.ndarray) -> tuple[LdaHead, LdaHead]:
    """Return `head` as one that separates the groups in `averaging`, and an orthogonal one for their members."""
    group_centroids = averaging @ head.centroids
    deviations = head.centroids - group_centroids
    deviations -= deviations @ np.linalg.pinv(group_centroids, rtol=1e-4) @ group_centroids
    return replace(head, centroids=group_centroids), replace(head, centroids=deviations)


def _fit_stage_weights(
    stage: TrainedStage, inputs: np.ndarray, targets: np.ndarray, logit_fraction: float, averaging: np.ndarray
) -> TrainedStage:
    """Return `stage` calibrated on `inputs` (components, n, K), with up to `logit_fraction` moved to its logits.

    Only what separates the groups in `averaging` loses weight.
    """
    calibration = fit_calibration(inputs, targets)
    weights, offsets = calibration.weights[:, 0].copy(), calibration.offsets
    if stage.logits is None or averaging.all():
        return replace(stage, weights=weights, offsets=offsets)
    fraction = logit_fraction * stage.logits.is_known.mean()  # the logits say little of languages that Whisper lacks
    is_between_groups = np.ones(len(weights), bool)
    if averaging.diagonal().min() < 1:
        is_between_groups[2:-1:2] = False  # the second of each pair from `_split_head`
    weights[is_between_groups] *= 1 - fraction
    weights[-1] += fraction
    return replace(stage, weights=weights, offsets=offsets - fraction * averaging @ offsets)
