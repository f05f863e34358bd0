"""The examples that a model stores for enrollment: sampling them from an experiment, and detecting duplicates."""

from collections import ChainMap
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from pylbv.data.grouping.folds import sample_evenly
from pylbv.data.languages.targets import ANCHOR
from pylbv.data.readers.scores import ScoreTable
from pylbv.kaldi.archives import Archive
from pylbv.recogniser.model.structure import EnrollmentExamples, Model, QuantisedVectors, get_variety_language

_MAX_TRAINING_EXAMPLES = 2000
_MAX_DEVELOPMENT_EXAMPLES = 4000
_MIN_EXAMPLES_PER_TARGET = 10
_MAX_VECTOR_BYTES = 1 << 26
_MAX_ALWAYS_STORED_DIMENSION = 1 << 15  # covers the neural system, which needs vectors to add or reject languages


class NewExample(NamedTuple):
    """One segment of enrolled speech."""

    target: str
    speaker: int
    frame_count: int  # voiced
    vectors: Mapping[str, np.ndarray]  # by system name


class Enrollment(NamedTuple):
    """The changes to make to a model."""

    examples: list[NewExample]
    dropped: Set[str]  # languages
    replaced: Set[str]  # languages whose earlier speech is discarded
    branches: Mapping[str, str]  # of each language of the new model that has one, sorted


def sample_examples(
    training: Mapping[str, str],
    development: Mapping[str, str],
    utt2lang: Mapping[str, str],
    utt2spk: Mapping[str, str],
    utt2num_frames: Mapping[str, str],
    table: ScoreTable,
    archives: Sequence[Archive],
    classifier: str,
) -> EnrollmentExamples:
    """Sample utterances of `training` and `development`, which map ids to targets, for a model to store.

    Their scores come from `table` and their vectors from `archives`; `classifier` is the kind to retrain on them. The
    sample depends only on the labels, so it is the same for every system.
    """
    development_keys = set(_sample_utterances(development, utt2num_frames, _MAX_DEVELOPMENT_EXAMPLES))
    sample = sorted(development_keys.union(_sample_utterances(training, utt2num_frames, _MAX_TRAINING_EXAMPLES)))
    vectors: Mapping[str, np.ndarray] = ChainMap[str, Any](*archives)  # type: ignore[arg-type]
    indices = [index for index, key in enumerate(sample) if key in vectors]
    keys = [sample[index] for index in indices]

    scores = np.full((len(keys), len(table.languages)), np.nan, np.float32)
    scored_keys = [key for key in keys if key in development_keys]
    scores[[key in development_keys for key in keys]] = table.select(scored_keys).values
    max_dimension, quantised = max(_MAX_ALWAYS_STORED_DIMENSION, _MAX_VECTOR_BYTES // len(keys)), None
    if vectors[keys[0]].ndim == 1 and vectors[keys[0]].size <= max_dimension:
        quantised = QuantisedVectors.from_vectors(np.array([vectors[key] for key in keys], np.float32))
    targets = {key: development.get(key) or training[key] for key in keys}
    return EnrollmentExamples(
        utterance_indices=np.array(indices),
        targets=tuple(targets.values()),
        speakers=np.unique([utt2spk[key] for key in keys], return_inverse=True)[1],
        frames=np.array([int(utt2num_frames[key]) for key in keys]),
        scores=scores,
        vectors=quantised,
        classifier=classifier,
        languages=tuple(utt2lang.get(key, target) for key, target in targets.items()),
    )


def _sample_utterances(targets: Mapping[str, str], utt2num_frames: Mapping[str, str], max_count: int) -> list[str]:
    """Return about `max_count` ids of `targets` that are in `utt2num_frames`, balanced by target, without anchors."""
    usable = {key: target for key, target in targets.items() if key in utt2num_frames and target != ANCHOR}
    return sample_evenly(usable, max(_MIN_EXAMPLES_PER_TARGET, max_count // max(len(set(usable.values())), 1)))


def is_stored(model: Model, example: NewExample) -> bool:
    """Return whether `model` stores `example`: the same target, length and, up to quantisation, vector."""
    for name, system in model.systems.items():
        stored = system.examples
        if stored and stored.vectors:
            rows = np.flatnonzero(stored.frames == example.frame_count)
            candidates = stored.vectors.select_rows(
                rows[[get_variety_language(stored.targets[row]) == example.target for row in rows]]
            )
            errors = (candidates.to_vectors() - example.vectors[name]).std(axis=1) / candidates.scales[:, 0]
            if (errors < np.minimum(2, 0.1 * candidates.codes.std(axis=1))).any():
                return True
    return False
