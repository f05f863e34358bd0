"""Train a classifier, and score its training vectors by cross-validation. n vectors, K detectors.

This module also has the two methods that accept any dense vectors: SVMs, and Gaussians with a tied covariance.
"""

import logging
import math
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from pylbv.backends.cross_validation import compute_calibrated_losses
from pylbv.backends.detectors import build_detector_signs
from pylbv.backends.gaussian import fit_gaussian
from pylbv.backends.linear import CentredVectors, LinearClassifier, normalise_length
from pylbv.backends.maximum_likelihood import MaximumLikelihoodMoments, warn_if_singular
from pylbv.backends.moments import Moments, Shrinkage
from pylbv.base.threads import parallel_map
from pylbv.data.grouping.folds import assign_speaker_folds, compute_held_out_scores
from pylbv.errors import InputError, format_truncated_list
from pylbv.systems.interfaces import Classifier, Examples, TrainingMethod, score_in_batches
from pylbv.systems.options import ClassifierOptions
from pylbv.systems.registry import CLASSIFIERS

log = logging.getLogger(__name__)

_MIN_RELATIVE_IMPROVEMENT = 0.01  # in cross-entropy, to justify weaker regularisation
_MIN_SEARCH_EXAMPLES = 1000  # sufficient to compare two hyperparameter values
SVM_COSTS = (0.3, 1.0, 3.0, 10.0)
_SHRINKAGES = (0.99, 0.95, 0.85, 0.65, 0.4, 0.2, 0.05)


class DevVectors(NamedTuple):
    """Development vectors from the training speakers, which are scored but not trained on."""

    vectors: np.ndarray  # (m, d)
    speakers: Sequence[str]


def train_classifier(
    kind: str, examples: Examples, options: ClassifierOptions, dev: DevVectors | None = None
) -> tuple[Classifier, np.ndarray]:
    """Train a classifier of `kind` on `examples`, selecting its hyperparameter by cross-validation.

    Return it and the (n + m, K) held-out scores of `examples` and `dev`, each from a classifier trained without that
    vector's speaker.
    """
    if kind not in CLASSIFIERS:
        raise InputError(f"there is no classifier '{kind}'; choose from {', '.join(CLASSIFIERS)}")
    check_labels(examples.labels)
    method: TrainingMethod = resolve_name(CLASSIFIERS[kind])(examples, options)
    folds = assign_speaker_folds(examples.speakers, examples.labels, options.classifier_folds, options.seed)

    chosen, fold_scores = _search_hyperparameter(method, examples, folds)
    log.info("Chose %s=%g", method.flag, chosen)

    def score_training_fold(fold: int) -> np.ndarray:
        return fold_scores[fold] if fold in fold_scores else _score_held_out_fold(method, chosen, examples, folds, fold)

    held_out = compute_held_out_scores(score_training_fold, folds)
    if dev:
        speaker_fold = dict(zip(examples.speakers, folds, strict=True))
        dev_folds = np.array([speaker_fold[speaker] for speaker in dev.speakers])

        def score_dev_fold(fold: int) -> np.ndarray:
            rows = np.flatnonzero(dev_folds == fold)
            return score_in_batches(method.fit(folds != fold, chosen), rows, dev.vectors.__getitem__)

        held_out = np.vstack([held_out, compute_held_out_scores(score_dev_fold, dev_folds)])
    return method.fit(np.ones(len(folds), bool), chosen), held_out


def check_labels(labels: np.ndarray) -> None:
    """Raise InputError unless `labels` has at least two languages, each with at least two utterances."""
    languages, counts = np.unique(labels, return_counts=True)
    if len(languages) < 2:
        raise InputError(
            f"a classifier needs two languages, but only {format_truncated_list(languages)} has vectors; add another"
        )
    if (counts < 2).any():
        raise InputError(
            f"only one utterance of {format_truncated_list(languages[counts < 2])} is usable; "
            "add more, or remove the language"
        )


def compute_cross_validated_cmxe(
    method: TrainingMethod, hyperparameter: float, examples: Examples, folds: np.ndarray, search_folds: np.ndarray
) -> tuple[float, dict[int, np.ndarray]]:
    """Return the calibrated Cmxe of `method` with `hyperparameter` on `search_folds`, and each such fold's scores."""
    scores = list(
        parallel_map(lambda fold: _score_held_out_fold(method, hyperparameter, examples, folds, fold), search_folds)
    )
    languages, label_indices = np.unique(examples.labels, return_inverse=True)
    labels = np.concatenate([label_indices[folds == fold] for fold in search_folds])
    cmxe = compute_calibrated_losses(np.vstack(scores)[:, : len(languages)], labels).sum()
    log.info("Cross-validated Cmxe %.3f bits with %s=%g", cmxe, method.flag, hyperparameter)
    return cmxe, dict(zip(search_folds, scores, strict=True))


def _search_hyperparameter(
    method: TrainingMethod, examples: Examples, folds: np.ndarray
) -> tuple[float, dict[int, np.ndarray]]:
    """Return the best hyperparameter of `method`, and its held-out scores by search fold. Stop once Cmxe rises."""
    search_folds = (
        _select_search_folds(folds, examples.labels) if len(method.regularisation_grid) > 1 else np.unique(folds)
    )
    best_cmxe = previous_cmxe = np.inf
    chosen, fold_scores = method.regularisation_grid[0], {}
    for hyperparameter in method.regularisation_grid:
        cmxe, scores = compute_cross_validated_cmxe(method, hyperparameter, examples, folds, search_folds)
        if cmxe > previous_cmxe:
            break
        previous_cmxe = cmxe
        if cmxe < best_cmxe * (1 - _MIN_RELATIVE_IMPROVEMENT):
            best_cmxe, chosen, fold_scores = cmxe, hyperparameter, scores
    return chosen, fold_scores


def _select_search_folds(folds: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the fewest leading `folds` that hold about `_MIN_SEARCH_EXAMPLES` and every language in `labels`."""
    all_folds = np.unique(folds)
    sufficient = all_folds[: math.ceil(len(all_folds) * _MIN_SEARCH_EXAMPLES / len(folds))]
    first_folds = [folds[labels == language].min() for language in np.unique(labels)]
    return all_folds[all_folds <= max(sufficient[-1], *first_folds)]


def _score_held_out_fold(
    method: TrainingMethod, hyperparameter: float, examples: Examples, folds: np.ndarray, fold: int
) -> np.ndarray:
    """Return the scores of the `examples` in `fold`, from `method` trained on the other `folds`."""
    scores = method.score_held_out(folds != fold, hyperparameter)
    if scores is not None:
        return scores
    rows = np.flatnonzero(folds == fold)
    return score_in_batches(method.fit(folds != fold, hyperparameter), rows, examples.vectors.__getitem__)


def build_svm_method(examples: Examples, options: ClassifierOptions) -> TrainingMethod:
    """Return the method that trains one-versus-rest and within-branch linear SVMs on `examples`.

    With `options.plain_classifier`, a language's two SVMs are fused by adding their scores: the published backend is
    not regularised, and would overfit a weight for each.
    """
    from pylbv.backends.svm import BALANCED_LIBLINEAR_LOSS, L2_LOSS, SvmTrainer

    centred, unregularised = CentredVectors.from_vectors(examples.vectors), options.plain_classifier
    detectors = build_detector_signs(examples.labels, examples.branches)
    trainer = SvmTrainer(
        centred, np.column_stack(list(detectors.values())), BALANCED_LIBLINEAR_LOSS if unregularised else L2_LOSS
    )

    outputs = [name.removeprefix("within:") if unregularised else name for name in detectors]
    columns = tuple(dict.fromkeys(outputs))
    summation = np.equal.outer(outputs, columns).astype(np.float32)  # (SVMs, columns)

    def fit_classifier(rows: np.ndarray, cost: float) -> LinearClassifier:
        weights, biases = trainer.fit(rows, cost)
        return LinearClassifier(columns, centred.centre, weights @ summation, biases @ summation, unregularised)

    def score_held_out(rows: np.ndarray, cost: float) -> np.ndarray | None:
        scores = trainer.compute_held_out_scores(rows, cost)
        return None if scores is None else scores @ summation

    costs = SVM_COSTS if options.svm_cost is None else [options.svm_cost]
    return TrainingMethod(fit_classifier, "--svm-cost", costs, score_held_out)


def build_gaussian_method(examples: Examples, options: ClassifierOptions) -> TrainingMethod:
    """Return the method that trains one Gaussian per language, with a tied covariance, on `examples`."""
    centre = CentredVectors.from_vectors(examples.vectors).centre
    languages, label_indices = np.unique(examples.labels, return_inverse=True)
    unregularised, fixed_shrinkage = options.plain_classifier, options.classifier_shrinkage
    points = examples.vectors - centre if unregularised else normalise_length(examples.vectors, centre)
    if unregularised and not fixed_shrinkage:
        fixed_shrinkage = 0.0
        warn_if_singular(points.shape, len(languages), "--plain-classifier")

    def fit_classifier(rows: np.ndarray, shrinkage: float) -> LinearClassifier:
        moments = (MaximumLikelihoodMoments if unregularised else Moments)(points[rows], label_indices[rows])
        model = fit_gaussian(moments, Shrinkage(covariance=shrinkage))
        # Subtract the mean over the languages, so that the scores of different folds have the same origin.
        weights = model.weights - model.weights.mean(axis=-1, keepdims=True)
        bias = model.bias - model.bias.mean()
        return LinearClassifier(tuple(languages.tolist()), centre, weights.astype("f"), bias.astype("f"), unregularised)

    shrinkages = _SHRINKAGES if fixed_shrinkage is None else [fixed_shrinkage]
    return TrainingMethod(fit_classifier, "--classifier-shrinkage", shrinkages)
