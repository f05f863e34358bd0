"""Cluster utterances without named speakers by their voiceprints. n utterances, d dimensions.

This is not speaker recognition. It errs toward merging, since a cluster only has to keep a voice in one fold.
"""

from collections.abc import Sequence

import numpy as np

_MERGE_COSINE = 0.2  # the mean cosine at which two clusters merge, in a language with many speakers
_MERGE_COSINE_SLOPE = 0.7  # its decrease per unit of the mean cosine within the language
_MAX_CLUSTERED = 1000  # per language; the others are assigned to the nearest cluster


def cluster_voices(voiceprints: np.ndarray, labels: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return (n,) the index of the first member of each utterance's cluster. No cluster mixes `labels`.

    `voiceprints` (n, d) are centred on the mean of all languages, so pass those of two languages or more.
    """
    languages = [np.flatnonzero(np.asarray(labels) == label) for label in np.unique(labels)]
    centre = np.mean([voiceprints[rows].mean(axis=0) for rows in languages], axis=0)
    directions = _normalise_rows((voiceprints - centre) / (voiceprints.std(axis=0) + 1e-6))
    groups = np.empty(len(voiceprints), int)
    for rows in languages:
        _, first_rows, cluster_indices = np.unique(
            _cluster_directions(directions[rows]), return_index=True, return_inverse=True
        )
        groups[rows] = rows[first_rows[cluster_indices]]
    return groups


def _cluster_directions(directions: np.ndarray) -> np.ndarray:
    """Return (n,) the average-linkage cluster of each of the unit vectors `directions` (n, d)."""
    from scipy.cluster.hierarchy import fcluster, linkage

    sample = directions[:: -(-len(directions) // _MAX_CLUSTERED)]
    if len(sample) < 2:
        return np.zeros(len(directions), int)
    cosines = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    min_cosine = _MERGE_COSINE - _MERGE_COSINE_SLOPE * max(cosines.mean(), 0)
    clusters = fcluster(linkage(np.maximum(1 - cosines, 0), "average"), 1 - min_cosine, "distance")
    if len(sample) == len(directions):
        return clusters
    centres = _normalise_rows(np.array([sample[clusters == cluster].mean(axis=0) for cluster in np.unique(clusters)]))
    return (directions @ centres.T).argmax(axis=1)


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
