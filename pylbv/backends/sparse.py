"""Sparse vectors of d dimensions.

A single vector, as in an archive, is packed as a matrix that Kaldi's programs can read: one row of column indices and
one of values, with (d, 0) as the last entry. A collection stores all indices in one array and all values in another.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


def pack_sparse_vector(columns: np.ndarray, values: np.ndarray, dimensions: int) -> np.ndarray:
    """Return the packed matrix of the vector of `dimensions` that has `values` at the indices `columns`."""
    return np.array([np.append(columns, dimensions), np.append(values, 0)], np.float32)


def is_packed(matrix: np.ndarray, dimensions: int) -> bool:
    """Return whether `matrix` is a valid packed vector of `dimensions`: finite, with increasing column indices."""
    if matrix.ndim != 2 or len(matrix) != 2 or not matrix.size or not np.isfinite(matrix).all():
        return False
    return bool(matrix[:, -1].tolist() == [dimensions, 0] and (np.diff(matrix[0], prepend=-1) >= 1).all())


@dataclass(frozen=True, eq=False)
class SparseVectors:
    """U sparse vectors. Unlike in SciPy's matrices, a row selection is a view, so cross-validation copies nothing."""

    dimensions: int
    spans: np.ndarray  # (U, 2) each vector's start and end index in `columns` and `values`
    columns: np.ndarray  # uint32
    values: np.ndarray  # float32

    @classmethod
    def from_packed(cls, matrices: Iterable[np.ndarray], widths: Sequence[int]) -> Self:
        """Collect packed `matrices`, which have `widths` columns each, reading one at a time."""
        bounds = np.cumsum([0, *(width - 1 for width in widths)])
        spans = np.column_stack([bounds[:-1], bounds[1:]])
        columns, values, dimensions = np.empty(bounds[-1], np.uint32), np.empty(bounds[-1], np.float32), 0
        for (start, end), matrix in zip(spans, matrices, strict=True):
            columns[start:end], values[start:end] = matrix[:, :-1]
            dimensions = int(matrix[0, -1])
        return cls(dimensions, spans, columns, values)

    @property
    def shape(self) -> tuple[int, int]:
        """(U, d), as for a dense matrix."""
        return len(self), self.dimensions

    @property
    def size(self) -> int:
        """The number of stored entries."""
        return int(np.diff(self.spans).sum())

    def to_scipy(self) -> Any:
        """Return a CSR array, which is a view of the entries if these are all the vectors, in order."""
        from scipy.sparse import csr_array

        columns, values = self.columns, self.values
        bounds = np.append(0, np.cumsum(np.diff(self.spans))).astype(np.int32)
        if (bounds[:-1] != self.spans[:, 0]).any():
            columns, values = map(np.concatenate, zip(*self._iterate_entries(), strict=True))
        return csr_array((values, columns.view(np.int32), bounds), self.shape)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, spans=self.spans[rows])

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        products = [values @ weights.take(columns, axis=0) for columns, values in self._iterate_entries()]
        return np.array(products, np.float32).reshape(len(self), *weights.shape[1:])

    def compute_squared_lengths(self) -> np.ndarray:
        """Return the (U,) squared Euclidean norms of the vectors."""
        return np.array([values @ values for _, values in self._iterate_entries()], np.float32)

    def compute_sum(self) -> np.ndarray:
        """Return the (d,) dense sum of the vectors."""
        total = np.zeros(self.dimensions)
        for columns, values in self._iterate_entries():
            total[columns] += values
        return total

    def _iterate_entries(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Return an iterator over each vector's column indices and values."""
        return ((self.columns[start:end], self.values[start:end]) for start, end in self.spans)
