"""Cluster the speakers of enrolled speech, and smooth the scores of languages that have few speakers."""

from collections.abc import Collection

import numpy as np

from pylbv.backends.calibration_shrinkage import SpeakerWeighting
from pylbv.data.grouping.voice_clusters import cluster_voices
from pylbv.fusion.development import DevelopmentSet
from pylbv.metrics.identification import compute_balanced_weights, compute_log_posteriors
from pylbv.recogniser.enroll.examples import NewExample
from pylbv.recogniser.model.structure import Model, get_variety_language
from pylbv.systems.ivector.subspace import IvectorExtractor

MIN_RECOMMENDED_SPEAKERS = 5
_MIN_IVECTOR_RANK = 50  # below it, i-vectors of different speakers are often similar by chance


def merge_similar_speakers(model: Model, examples: list[NewExample], unnamed: Collection[int]) -> list[NewExample]:
    """Return `examples` with the `unnamed` speakers, which are only files, merged into speaker clusters.

    The clustering uses i-vectors, with those that `model` stores as a reference for between-speaker variation. Without
    i-vectors nothing is merged: an encoder's vectors carry too little speaker information to cluster, or to overfit.
    """
    file_examples = {example.speaker: example for example in examples if example.speaker in unnamed}  # one per file
    for name, system in model.systems.items():
        has_ivectors = (
            isinstance(system.extractor, IvectorExtractor) and system.extractor.subspaces[0].rank >= _MIN_IVECTOR_RANK
        )
        stored = system.examples
        if file_examples and has_ivectors and stored and stored.vectors:
            new_ivectors = [example.vectors[name] for example in file_examples.values()]
            ivectors = np.vstack([new_ivectors, stored.vectors.to_vectors()])
            labels = [f"new {example.target}" for example in file_examples.values()] + list(stored.targets)
            files = list(file_examples)
            clusters = {
                file: files[first] for file, first in zip(files, cluster_voices(ivectors, labels), strict=False)
            }
            return [example._replace(speaker=clusters.get(example.speaker, example.speaker)) for example in examples]
    return examples


def compute_smoothing_weights(
    development: DevelopmentSet, held_out: np.ndarray, languages: Collection[str]
) -> dict[str, float]:
    """Return, for each of `languages` with few speakers, the probability that a new speaker resembles none of them.

    Cross-validation cannot estimate it, so it is set to the expected error rate of the `held_out` log-likelihoods of
    `development`, divided by the squared effective number of speakers.
    """
    labels = development.labels
    error_rate = (
        1 - compute_balanced_weights(labels) @ np.exp(compute_log_posteriors(held_out))[np.arange(len(labels)), labels]
    )
    names, label_indices = np.unique(
        list(map(get_variety_language, development.utt2target.values())), return_inverse=True
    )
    weighting = SpeakerWeighting.from_speakers(label_indices, np.array(list(development.utt2spk.values())))
    speaker_counts = 1 + weighting.degrees_of_freedom
    counts = zip(names.tolist(), speaker_counts, strict=True)
    return {
        name: float(error_rate / count**2)
        for name, count in counts
        if name in languages and count < MIN_RECOMMENDED_SPEAKERS
    }
