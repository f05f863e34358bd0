"""A linear classifier on one part of an encoder's vector. n vectors, K languages."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pylbv.backends.linear import CentredVectors, normalise_length
from pylbv.backends.moments import Moments, Shrinkage

DEFAULT_SHRINKAGE = 0.15  # of the covariance; the optimum is flat, and each trial is expensive


@dataclass(frozen=True, eq=False)
class LdaHead:
    """Linear discriminant analysis of d dimensions of a vector, to r < K."""

    start: int
    centre: np.ndarray  # (d,)
    projection: np.ndarray  # (d, r), after which the within-language covariance is the identity
    origin: np.ndarray  # (r,) the mean of the languages
    centroids: np.ndarray  # (K, r) relative to the origin

    @cached_property
    def _float32_projection(self) -> np.ndarray:
        return self.projection.astype(np.float32, copy=False)  # it may be stored in half precision

    @cached_property
    def _directions(self) -> np.ndarray:
        return self.centroids / np.maximum(np.linalg.norm(self.centroids, axis=1, keepdims=True), 1e-6)

    def project_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (n, r) projections of this head's part of `vectors`."""
        part = vectors[:, self.start : self.start + len(self.centre)]
        return normalise_length(part, self.centre) @ self._float32_projection - self.origin

    def compute_scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (n, K) components of the projected `vectors` along each centroid.

        A Gaussian would also count a centroid's norm, and so penalise the languages that have few examples.
        """
        return self.project_vectors(vectors) @ self._directions.T

    def compute_scores_and_cosines(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores of `vectors`, and the (n, K) cosines between their projections and each centroid."""
        projected = self.project_vectors(vectors)
        scores = projected @ self._directions.T
        return scores, scores / np.maximum(np.linalg.norm(projected, axis=1, keepdims=True), 1e-6)


def fit_head(part: np.ndarray, targets: np.ndarray, start: int, shrinkage: float) -> LdaHead:
    """Fit an LDA to the language indices `targets` on `part`, the columns of the vectors from index `start`."""
    centre = CentredVectors.from_vectors(part).centre
    moments = Moments(normalise_length(part, centre), targets)
    origin = moments.means.mean(axis=0)
    means = moments.means - origin
    weights = moments.solve_covariance(means.T, Shrinkage(covariance=shrinkage))
    eigenvalues, eigenvectors = np.linalg.eigh(means @ weights)
    kept = eigenvalues > max(1e-8 * eigenvalues[-1], 0)
    projection = (weights @ (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept]))).astype(np.float32)
    return LdaHead(start, centre, projection, origin @ projection, means @ projection)
