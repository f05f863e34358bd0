"""Train the n-gram extractor, choosing its weighting by cross-validation, and the classifier of its vectors.

The classifier is the backends paper's: L2-regularised L1-loss SVMs, one language against the rest.
"""

import logging
from collections.abc import Mapping
from math import ceil
from typing import Any

import numpy as np

from pylbv.backends.detectors import build_detector_signs
from pylbv.backends.linear import ProjectedVectors, SparseClassifier
from pylbv.backends.svm import L1_LOSS, LIBLINEAR_LOSS, SvmTrainer
from pylbv.data.grouping.folds import assign_speaker_folds
from pylbv.errors import InputError
from pylbv.systems.classifiers import SVM_COSTS, check_labels, compute_cross_validated_cmxe
from pylbv.systems.interfaces import Examples, TrainingMethod, extract_in_batches, stack_vectors
from pylbv.systems.options import ClassifierOptions
from pylbv.systems.phones.counts import get_ngram_orders
from pylbv.systems.phones.extractor import WEIGHTINGS, NgramExtractor, build_vocabulary
from pylbv.systems.phones.options import NgramOptions

log = logging.getLogger(__name__)

_MAX_VOCABULARY_UTTERANCES = 10_000  # enough to identify the frequent n-grams
_MAX_COMPARISON_UTTERANCES = 2000
_COMPARISON_COST, _COMPARISON_FOLDS = 0.5, 3
_COSTS = (0.1, 0.3, 1.0)  # for vectors of unit length, 1 is nearly a hard margin
_SPEAKER_COUNT_OFFSET = 10  # added to a speaker's utterance count, so that small counts weigh about the same


def train_ngram_extractor(
    counts: Mapping[str, np.ndarray], utt2lang: Mapping[str, str], utt2spk: Mapping[str, str], options: NgramOptions
) -> NgramExtractor:
    """Train an extractor on `counts`, each utterance's count matrix, with the vocabulary size in `options`.

    The weighting "auto" is chosen by cross-validating SVMs on `utt2lang`, with folds that follow `utt2spk`.
    """
    vocabulary_utterances = _subsample_evenly(sorted(counts), _MAX_VOCABULARY_UTTERANCES)
    matrices = (counts[utterance] for utterance in vocabulary_utterances)
    codes, totals = build_vocabulary(matrices, options.ngram_vocabulary)
    if not len(codes):
        raise InputError("the training data has no phones; check the decoder's output, and its utterance ids")
    log.info("Kept these n-grams of each order: %s", ", ".join(map(str, np.bincount(get_ngram_orders(codes))[1:])))
    if options.ngram_weighting != "auto":
        return NgramExtractor.from_counts(codes, totals, options.ngram_weighting)

    by_language: dict[str, list[str]] = {}
    for utterance in sorted(utt2lang.keys() & counts.keys()):
        by_language.setdefault(utt2lang[utterance], []).append(utterance)
    max_per_language = max(_MAX_COMPARISON_UTTERANCES // max(len(by_language), 1), 4)
    compared = sorted(key for keys in by_language.values() for key in _subsample_evenly(keys, max_per_language))
    if not compared:
        raise InputError("none of the labelled utterances has phones; give tables with the same ids")
    labels = np.array([utt2lang[utterance] for utterance in compared])
    speakers = np.array([utt2spk.get(utterance, utterance) for utterance in compared])
    check_labels(labels)
    folds = assign_speaker_folds(speakers, labels, _COMPARISON_FOLDS)

    def cross_validate_weighting(weighting: str) -> float:
        extractor = NgramExtractor.from_counts(codes, totals, weighting)
        statistics = ((utterance, extractor.summarise(counts[utterance])) for utterance in compared)
        examples = Examples(
            stack_vectors([vector for _, vector in extract_in_batches(extractor, statistics)]), labels, speakers, {}
        )
        log.info("Trying --ngram-weighting=%s", weighting)
        svms = build_ngram_svm_method(examples, ClassifierOptions())
        return compute_cross_validated_cmxe(svms, _COMPARISON_COST, examples, folds, np.unique(folds))[0]

    best_weighting = min(WEIGHTINGS, key=cross_validate_weighting)
    log.info("Chose --ngram-weighting=%s", best_weighting)
    return NgramExtractor.from_counts(codes, totals, best_weighting)


def _subsample_evenly(utterances: list[str], max_count: int) -> list[str]:
    """Return at most `max_count` evenly spaced `utterances`."""
    return utterances[:: max(ceil(len(utterances) / max_count), 1)]


def build_ngram_svm_method(examples: Examples, options: ClassifierOptions) -> TrainingMethod:
    """Return the function that fits SVMs to the sparse vectors of `examples`, with the costs that `options` allows."""
    vectors: Any = examples.vectors  # SparseVectors
    unregularised = options.plain_classifier
    total = np.zeros(vectors.dimensions) if unregularised else vectors.compute_sum()
    projected = ProjectedVectors.from_vectors(vectors, (total / max(np.linalg.norm(total), 1e-20)).astype(np.float32))
    detectors = build_detector_signs(examples.labels, examples.branches)
    signs = np.column_stack(list(detectors.values()))
    sample_weights = _compute_sample_weights(np.diff(vectors.spans).ravel(), examples.labels, examples.speakers)
    svms = SvmTrainer(projected, signs, LIBLINEAR_LOSS if unregularised else L1_LOSS, sample_weights[:, None])

    def fit_classifier(rows: np.ndarray, cost: float) -> SparseClassifier:
        weights, biases = svms.fit(rows, cost)
        return SparseClassifier(tuple(detectors), projected.axis, np.ascontiguousarray(weights), biases, unregularised)

    default_costs = SVM_COSTS if unregularised else _COSTS
    costs = default_costs if options.svm_cost is None else [options.svm_cost]
    return TrainingMethod(fit_classifier, "--svm-cost", costs, svms.compute_held_out_scores)


def _compute_sample_weights(nonzero_counts: np.ndarray, labels: np.ndarray, speakers: np.ndarray) -> np.ndarray:
    """Return (n,) sample weights that average 1 in each language of `labels`.

    Unlike in the paper, short utterances (low `nonzero_counts`) and `speakers` with many utterances weigh less.
    """
    language_indices, speaker_indices = (np.unique(names, return_inverse=True)[1] for names in (labels, speakers))
    pair_codes = speaker_indices * len(labels) + language_indices
    _, group, sizes = np.unique(pair_codes, return_inverse=True, return_counts=True)
    length_weights = (nonzero_counts + 1) / (nonzero_counts + 1 + np.median(nonzero_counts))
    sample_weights = length_weights / np.sqrt(sizes[group] + _SPEAKER_COUNT_OFFSET)
    language_scales = np.bincount(language_indices) / np.bincount(language_indices, sample_weights)
    return sample_weights * language_scales[language_indices]
