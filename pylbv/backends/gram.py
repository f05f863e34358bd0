"""The Gram matrix and the weighted sums of n vectors, which are all that the dual of an SVM needs."""

from collections.abc import Iterator

import numpy as np

from pylbv.backends.linear import CentredVectors, ProjectedVectors
from pylbv.base.threads import run_on_slices

_BLOCK_ROWS = 256
_BLOCK_COLUMNS = 2048
_MIN_DENSITY_FOR_BLAS = 0.05  # above it, a sparse column is multiplied faster as a dense one


def compute_gram_matrix(vectors: CentredVectors | ProjectedVectors) -> np.ndarray:
    """Return the (n, n) inner products of the normalised vectors that `vectors` represents."""
    if isinstance(vectors, CentredVectors):
        gram = np.zeros((len(vectors.scales),) * 2, np.float32)
        blocks: Iterator[np.ndarray] = _iterate_centred_blocks(vectors)
    else:
        matrix = vectors.vectors.to_scipy().tocsc()
        is_dense = np.diff(matrix.indptr) > _MIN_DENSITY_FOR_BLAS * matrix.shape[0]
        sparse_part, dense_columns = matrix[:, ~is_dense].tocsr(), np.flatnonzero(is_dense)
        gram = np.outer(vectors.axis_components, -vectors.axis_components)
        for start in range(0, len(gram), _BLOCK_ROWS):
            stop = start + _BLOCK_ROWS
            gram[start:stop, :stop] += (sparse_part[:stop] @ sparse_part[start:stop].T).toarray().T
        column_blocks = np.split(dense_columns, range(_BLOCK_COLUMNS, len(dense_columns), _BLOCK_COLUMNS))
        blocks = (matrix[:, columns].toarray() for columns in column_blocks)
    for block in blocks:
        _add_lower_triangle(gram, block)
    for start in range(_BLOCK_ROWS, len(gram), _BLOCK_ROWS):
        gram[:start, start : start + _BLOCK_ROWS] = gram[start : start + _BLOCK_ROWS, :start].T
    gram *= vectors.scales
    gram *= vectors.scales[:, None]
    return gram


def compute_weighted_sums(vectors: CentredVectors | ProjectedVectors, coefficients: np.ndarray) -> np.ndarray:
    """Return the (d, K) sums of the normalised `vectors`, weighted by each column of `coefficients` (n, K)."""
    scaled = coefficients * vectors.scales[:, None]
    if isinstance(vectors, CentredVectors):
        return np.vstack([block.T @ scaled for block in _iterate_centred_blocks(vectors)])
    return vectors.vectors.to_scipy().T @ scaled - np.outer(vectors.axis, vectors.axis_components @ scaled)


def _iterate_centred_blocks(vectors: CentredVectors) -> Iterator[np.ndarray]:
    """Yield blocks of columns of the centred `vectors`, without their length normalisation."""
    for start in range(0, len(vectors.centre), _BLOCK_COLUMNS):
        yield vectors.vectors[:, start : start + _BLOCK_COLUMNS] - vectors.centre[start : start + _BLOCK_COLUMNS]


def _add_lower_triangle(gram: np.ndarray, block: np.ndarray) -> None:
    """Add `block` @ `block`.T to the blocks of `gram` on and below the diagonal, in parallel."""

    def add_rows(rows: slice) -> None:
        gram[rows, : rows.stop] += block[rows] @ block[: rows.stop].T

    run_on_slices(add_rows, len(gram), _BLOCK_ROWS)
