"""Speaker-disjoint cross-validation folds, and evenly spaced samples of labelled utterances."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pylbv.base.threads import parallel_map

NEVER_HELD_OUT = -1


def assign_speaker_folds(
    speakers: Sequence[str] | np.ndarray, labels: Sequence[str] | np.ndarray, fold_count: int, seed: int = 0
) -> np.ndarray:
    """Return each utterance's fold, from 0 to `fold_count` - 1, stratified by `labels`. A fold may be empty.

    None of `speakers` is split, and the order of the utterances does not matter, with one exception that keeps every
    language trainable whichever fold is held out. A language that would lie in a single fold (it has one speaker) is
    split into runs of consecutive utterances, so its held-out scores are optimistic; pass the utterances sorted by id.
    If it has only one utterance, that one's fold is NEVER_HELD_OUT. A nonzero `seed` perturbs the speakers' order.
    """
    speaker_names, speaker = np.unique(speakers, return_inverse=True)
    language_names, language = np.unique(labels, return_inverse=True)
    fractions = np.zeros((len(speaker_names), len(language_names)))  # of each language, by speaker
    np.add.at(fractions, (speaker, language), 1)
    fractions /= fractions.sum(axis=0)

    fold_fractions = np.zeros((fold_count, len(language_names)))
    fold_of_speaker = np.zeros(len(speaker_names), int)
    jitter = np.random.default_rng(seed).uniform(0.5, 1, len(speaker_names)) if seed else 1
    for index in np.argsort(-jitter * fractions.max(axis=1, initial=0), kind="stable"):  # small speakers last
        overlap, size = fold_fractions @ fractions[index], fold_fractions.sum(axis=1)
        fold_of_speaker[index] = fold = np.lexsort((size.round(12), overlap.round(12)))[0]
        fold_fractions[fold] += fractions[index]

    folds = fold_of_speaker[speaker]
    for confined in np.flatnonzero(np.count_nonzero(fold_fractions, axis=0) == 1):
        members = np.flatnonzero(language == confined)
        runs = np.arange(len(members)) * fold_count // len(members)
        folds[members] = (folds[members] + runs) % fold_count if len(members) > 1 else NEVER_HELD_OUT
    return folds


def compute_held_out_scores(score_fold: Callable[[int], np.ndarray], folds: np.ndarray) -> np.ndarray:
    """Return the rows that `score_fold` computes for each fold's members, in the order of `folds`."""
    by_fold = np.concatenate(list(parallel_map(score_fold, np.unique(folds))))
    return by_fold[np.argsort(np.argsort(folds, kind="stable"))]


def sample_evenly[Key: (str, Path)](labels: Mapping[Key, str], max_per_label: int) -> list[Key]:
    """Return up to `max_per_label` keys of `labels` for each label, sorted and evenly spaced to cover its speakers."""
    by_label: dict[str, list[Key]] = {}
    for key in sorted(labels):
        by_label.setdefault(labels[key], []).append(key)
    counts = {label: min(max_per_label, len(keys)) for label, keys in by_label.items()}
    return sorted(
        keys[step * len(keys) // counts[label]] for label, keys in by_label.items() for step in range(counts[label])
    )
