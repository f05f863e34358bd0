"""Train and apply a classifier on an archive of vectors."""

import logging
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from pylbv.backends.linear import SparseClassifier
from pylbv.backends.sparse import SparseVectors, is_packed
from pylbv.data.readers.scores import ScoreTable
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive, stack_vectors
from pylbv.systems.classifiers import DevVectors, train_classifier
from pylbv.systems.interfaces import Classifier, Examples, Extractor, score_in_batches
from pylbv.systems.options import ClassifierOptions

log = logging.getLogger(__name__)


def read_sparse_vectors(archive: Archive, keys: Sequence[str], rspecifier: str) -> SparseVectors:
    """Read the packed sparse vectors of `keys` from `archive`. `rspecifier` names the archive in errors."""
    first = archive[keys[0]] if keys else np.empty(0)
    dimensions = first[0, -1] if first.ndim == 2 and first.size else 0

    def read_checked(key: str) -> np.ndarray:
        matrix = archive[key]
        if not is_packed(matrix, dimensions):
            raise InputError(
                f"{rspecifier}: '{key}' is not a sparse vector, or not of the others' size; "
                "make them all with one n-gram extractor, and never compress them"
            )
        return matrix

    return SparseVectors.from_packed(map(read_checked, keys), [max(archive.shape(key)[-1], 1) for key in keys])


def train_classifier_on_archive(
    kind: str,
    rspecifier: str,
    utt2lang: Mapping[str, str],
    utt2spk: Mapping[str, str],
    branches: Mapping[str, str],
    extractor: Extractor | None,
    options: ClassifierOptions,
    dev_rspecifier: str | None = None,
) -> tuple[Classifier, ScoreTable]:
    """Train a classifier of `kind` on the vectors at `rspecifier` that `utt2lang` labels; return it and all scores.

    The labelled vectors' scores are cross-validated. So are those of the vectors at `dev_rspecifier` to which `utt2spk`
    gives a training speaker; they are appended to the table.
    """
    archive = Archive(rspecifier)
    is_labelled = np.array([key in utt2lang for key in archive], bool)
    train_keys = [key for key in archive if key in utt2lang]
    if not train_keys:
        raise InputError(f"none of the labelled utterances has a vector in {rspecifier}; give tables with the same ids")
    read_rows = read_sparse_vectors if kind == "ngram" else stack_vectors
    vectors = read_rows(archive, train_keys, rspecifier)
    log.info("Training on %d of %d vectors of %d dimensions", len(train_keys), len(archive), vectors.shape[1])
    examples = Examples(
        cast(np.ndarray, vectors),
        np.array([utt2lang[key] for key in train_keys]),
        np.array([utt2spk.get(key, key) for key in train_keys]),
        branches,
        extractor,
    )
    dev_keys, dev = [], None
    if dev_rspecifier:
        dev_archive, train_speakers = Archive(dev_rspecifier), set(examples.speakers.tolist())
        dev_keys = [key for key in dev_archive if utt2spk.get(key) in train_speakers]
        if dev_keys:
            log.info("Cross-validating %d development vectors whose speakers are trained on", len(dev_keys))
            dev_vectors = cast(np.ndarray, read_rows(dev_archive, dev_keys, dev_rspecifier))
            dev = DevVectors(dev_vectors, [utt2spk[key] for key in dev_keys])
    classifier, held_out_scores = train_classifier(kind, examples, options, dev)
    scores = np.empty((len(archive), len(classifier.columns)), np.float32)
    scores[is_labelled] = held_out_scores[: len(train_keys)]
    unlabelled_keys = [key for key in archive if key not in utt2lang]
    scores[~is_labelled] = score_utterances(classifier, archive, unlabelled_keys, rspecifier)
    all_scores = np.vstack([scores, held_out_scores[len(train_keys) :]])
    return classifier, ScoreTable([*archive, *dev_keys], list(classifier.columns), all_scores)


def score_utterances(classifier: Classifier, archive: Archive, keys: Sequence[str], rspecifier: str) -> np.ndarray:
    """Return the (len(keys), K) scores that `classifier` gives the vectors of `keys` in `archive`."""
    read_rows = read_sparse_vectors if isinstance(classifier, SparseClassifier) else stack_vectors
    return score_in_batches(classifier, keys, lambda batch: read_rows(archive, batch, rspecifier))
