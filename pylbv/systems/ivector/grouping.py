"""Cluster languages into branches by their confusions. n utterances, K languages, C Gaussians of D dimensions."""

import logging
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from pylbv.base.threads import parallel_map
from pylbv.data.grouping.folds import NEVER_HELD_OUT, assign_speaker_folds, sample_evenly
from pylbv.errors import format_truncated_list
from pylbv.kaldi.archives import Archive
from pylbv.systems.gmm.mixture import BranchGmms, Gmm

log = logging.getLogger(__name__)

_RELEVANCE = 16.0
_RIDGE = 1.0  # for vectors of unit length
_FOLD_COUNT = 5
_MIN_AFFINITY = 1.3  # two clusters merge if they are confused this much more often than by chance
_MAX_UTTERANCES = 3000
_MAX_VALUES = 1 << 28  # of all the supervectors: 1 GB
_MAX_FRAMES = 3000  # of each utterance


def compute_map_supervector(gmms: BranchGmms, frames: np.ndarray) -> np.ndarray:
    """Return the (C D,) MAP offsets of the UBM's means for `frames`; `gmms` holds the UBM alone.

    They are scaled so that distances bound the KL divergence (Campbell et al., 2006).
    """
    (statistics,) = gmms.statistics(frames)
    shifts = statistics[:, 1:] / (statistics[:, :1] + _RELEVANCE)
    return (shifts * np.sqrt(gmms.ubm.weights[:, None] / gmms.ubm.variances)).ravel()


def compute_confusion_matrix(vectors: np.ndarray, labels: np.ndarray, speakers: np.ndarray) -> np.ndarray:
    """Return (K, K): the fraction of each language's `vectors` whose best-scoring wrong language is each other one.

    A ridge regression on `labels` is cross-validated by `speakers`. Counting the best wrong language, and not errors,
    gives a result even where it makes no errors.
    """
    languages, label_indices = np.unique(labels, return_inverse=True)
    is_target = label_indices[:, None] == np.arange(len(languages))
    gram = (vectors @ vectors.T).astype(np.float64)
    gram += gram.mean() - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True)
    norms = np.sqrt(np.maximum(gram.diagonal(), 1e-20))
    cosines = gram / np.outer(norms, norms)

    counts = np.zeros((len(languages), len(languages)))
    folds = assign_speaker_folds(speakers, labels, _FOLD_COUNT)
    for fold in set(folds.tolist()) - {NEVER_HELD_OUT}:
        is_held_out, is_training = folds == fold, folds != fold
        targets = is_target[is_training] - is_target[is_training].mean(axis=0)
        duals = np.linalg.solve(cosines[np.ix_(is_training, is_training)] + _RIDGE * np.eye(is_training.sum()), targets)
        scores = cosines[np.ix_(is_held_out, is_training)] @ duals
        competitors = np.where(is_target[is_held_out], -np.inf, scores).argmax(axis=1)
        np.add.at(counts, (label_indices[is_held_out], competitors), 1)
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def cluster_languages(
    languages: Sequence[str], confusion: np.ndarray, known_branches: Mapping[str, str]
) -> dict[str, str]:
    """Return the branch of each of `languages`, by average-linkage clustering of the (K, K) `confusion` matrix.

    The branches in `known_branches` (language to branch) may gain languages, but never merge with one another.
    """
    affinity = (confusion + confusion.T) / 2 * (len(languages) - 1)  # 1 is chance
    clusters: dict[str | int, list[int]] = {}  # by the branch's name or, for a new one, an index
    for index, language in enumerate(languages):
        clusters.setdefault(known_branches.get(language, index), []).append(index)
    while True:
        linkages = {
            (first, second): affinity[np.ix_(clusters[first], clusters[second])].mean()
            for first, second in combinations(sorted(clusters, key=lambda name: isinstance(name, int)), 2)
            if isinstance(second, int)
        }
        if max(linkages.values(), default=0) < _MIN_AFFINITY:
            break
        first, second = max(linkages, key=linkages.__getitem__)
        clusters[first] += clusters.pop(second)
    new_clusters = [name for name in clusters if isinstance(name, int)]
    return dict(known_branches) | {
        languages[member]: name if isinstance(name, str) else f"group{new_clusters.index(name) + 1}"
        for name, members in clusters.items()
        for member in members
    }


def infer_branches(
    ubm: Gmm,
    features: Archive,
    utt2lang: Mapping[str, str],
    utt2spk: Mapping[str, str],
    known_branches: Mapping[str, str],
) -> dict[str, str]:
    """Return `known_branches` plus a branch for each other language of `utt2lang` that has `features`.

    Languages are clustered by the confusions of their supervectors under `ubm`, with folds that follow `utt2spk`.
    """
    usable = {key: language for key, language in utt2lang.items() if key in features}
    languages = sorted(set(usable.values()))
    max_utterances = min(_MAX_UTTERANCES, _MAX_VALUES // ubm.means.size)
    sample = sample_evenly(usable, max(2, max_utterances // len(languages)))

    gmms = BranchGmms.of_ubm(ubm)
    rows = parallel_map(lambda key: compute_map_supervector(gmms, features[key][:_MAX_FRAMES]), sample)
    vectors = np.fromiter(rows, (np.float32, ubm.means.size), len(sample))
    labels, speakers = (np.array([table.get(key, key) for key in sample]) for table in (utt2lang, utt2spk))
    confusion = compute_confusion_matrix(vectors, labels, speakers)
    for language, fractions in zip(languages, confusion, strict=True):
        closest = np.argsort(-fractions)[:3]
        competitors = (f"{languages[index]} {fractions[index]:.0%}" for index in closest if fractions[index])
        log.info("Closest to %s: %s", language, format_truncated_list(competitors))
    return cluster_languages(languages, confusion, known_branches)
