"""Linear classifiers, applied with numpy only, and length normalisation. U vectors of d dimensions, K detectors."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pylbv.backends.sparse import SparseVectors
from pylbv.errors import InputError


@dataclass(frozen=True, eq=False)
class LinearClassifier:
    """A linear classifier of dense vectors, which it centres and length-normalises."""

    columns: tuple[str, ...]  # `language`, or `within:language` for a detector within its branch
    centre: np.ndarray  # (d,)
    weights: np.ndarray  # (d, K)
    bias: np.ndarray = field(metadata={"stored_as": "offsets"})  # (K,)
    is_plain: bool = False  # --plain-classifier: vectors are not length-normalised

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (U, K) detector scores of `vectors` (U, d)."""
        if not len(vectors):
            return np.empty((0, len(self.columns)), np.float32)
        _check_dimensions(vectors.shape[1], len(self.centre))
        points = vectors - self.centre if self.is_plain else normalise_length(vectors, self.centre)
        return points @ self.weights + self.bias


@dataclass(frozen=True, eq=False)
class SparseClassifier:
    """A linear classifier of sparse vectors. Centring would make them dense, so `axis` is projected out instead."""

    columns: tuple[str, ...]
    axis: np.ndarray  # (d,) the direction of the training vectors' mean
    weights: np.ndarray  # (d, K), orthogonal to `axis`
    bias: np.ndarray = field(metadata={"stored_as": "offsets"})  # (K,)
    is_plain: bool = False  # --plain-classifier: vectors are not length-normalised

    def scores(self, vectors: Any) -> np.ndarray:
        """Return the (U, K) detector scores of `vectors`, which are SparseVectors."""
        if not len(vectors):
            return np.empty((0, len(self.columns)), np.float32)
        _check_dimensions(vectors.dimensions, len(self.axis))
        scales = 1 if self.is_plain else ProjectedVectors.from_vectors(vectors, self.axis).scales[:, None]
        return scales * (vectors @ self.weights) + self.bias


class CentredVectors(NamedTuple):
    """An implicit representation of the unit-length vectors `scale * (x - centre)`."""

    vectors: np.ndarray
    centre: np.ndarray  # (d,) their mean
    scales: np.ndarray  # (U,)

    @classmethod
    def from_vectors(cls, vectors: np.ndarray) -> CentredVectors:
        """Compute the mean of `vectors` (U, d) and their inverse distances from it."""
        centre = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        lengths = np.array([np.linalg.norm(vector - centre) for vector in vectors], np.float32)
        return cls(vectors.astype(np.float32, copy=False), centre, 1 / np.maximum(lengths, 1e-15))


class ProjectedVectors(NamedTuple):
    """An implicit representation of the unit-length vectors `scale * (x - axis_component * axis)`."""

    vectors: SparseVectors
    axis: np.ndarray  # (d,) of unit length
    axis_components: np.ndarray  # (U,)
    scales: np.ndarray  # (U,)

    @classmethod
    def from_vectors(cls, vectors: SparseVectors, axis: np.ndarray) -> ProjectedVectors:
        """Compute the components of `vectors` along `axis`, and the inverse lengths of their remainders."""
        axis_components = vectors @ axis
        scales = np.maximum(vectors.compute_squared_lengths() - axis_components**2, 1e-3) ** -0.5
        return cls(vectors, axis, axis_components, scales)


def normalise_length(vectors: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return `vectors` minus `centre`, scaled to unit length. Their length mostly reflects the utterance's duration."""
    directions = np.subtract(vectors, centre, dtype=np.float32)
    directions /= np.maximum(np.sqrt(np.einsum("ud,ud->u", directions, directions)), 1e-20)[:, None]
    return directions


def _check_dimensions(actual: int, expected: int) -> None:
    """Raise InputError unless the `actual` dimension of the vectors is the `expected` one."""
    if actual != expected:
        raise InputError(
            f"the classifier takes vectors of {expected} dimensions, not {actual}; "
            "extract them with the extractor that it was trained on"
        )
