"""From n-gram counts to a sparse vector over a vocabulary of d n-grams.

With p the n-gram's frequency among those of its order in the utterance, and q the same in all the training data,

    tfllr:  p / sqrt(q)    (Campbell et al., 2004)          sqrt:  sqrt(p)          sqrt-tfllr:  sqrt(p / sqrt(q))

where 1 / sqrt(q) is at most 400. The vector is then scaled to unit length, except under `plain`, the published tfllr.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pylbv.backends.sparse import pack_sparse_vector
from pylbv.systems.phones.counts import create_empty_counts, get_ngram_orders, unpack_counts

WEIGHTINGS = {"sqrt": (0.5, 0.0), "sqrt-tfllr": (0.5, 0.5), "tfllr": (1.0, 1.0)}  # powers of p and of 1 / sqrt(q)
MAX_NONZERO_ENTRIES = 30_000  # a vector keeps its largest, so 40,000 vectors never take more than 9.6 GB
_MAX_WEIGHT = 400
_MAX_PENDING_ROWS = 1 << 22


@dataclass(frozen=True, eq=False)
class NgramExtractor:
    """An extractor of sparse vectors of weighted n-gram frequencies."""

    codes: np.ndarray  # (d,) sorted
    weights: np.ndarray  # (d,)
    power: float  # of the relative frequencies
    is_plain: bool = False  # the `plain` weighting: no length normalisation, and no limit on the entries

    @classmethod
    def from_counts(cls, codes: np.ndarray, counts: np.ndarray, weighting: str) -> Self:
        """Return the extractor with `weighting` for the vocabulary `codes`, whose training totals are `counts`."""
        tfllr_weights = np.minimum(_compute_relative_frequencies(codes, counts) ** -0.5, _MAX_WEIGHT).astype(np.float32)
        frequency_power, weight_power = WEIGHTINGS["tfllr" if weighting == "plain" else weighting]
        return cls(codes, tfllr_weights**weight_power, frequency_power, weighting == "plain")

    def summarise(self, features: np.ndarray) -> np.ndarray:
        """Return the (d,) counts in the count matrix `features`. N-grams outside the vocabulary are dropped."""
        codes, counts = unpack_counts(features)
        columns = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
        totals = np.zeros(len(self.codes), np.float32)
        np.add.at(totals, columns, counts * (self.codes[columns] == codes))
        return totals

    def vectors(self, statistics: np.ndarray) -> list[np.ndarray]:
        """Return a packed sparse vector for each row of counts in the (U, d) `statistics`."""
        return list(map(self._compute_vector, statistics))

    def _compute_vector(self, counts: np.ndarray) -> np.ndarray:
        """Return the packed, weighted vector of one utterance's (d,) `counts`."""
        columns = np.flatnonzero(counts > 0)
        frequencies = _compute_relative_frequencies(self.codes[columns], counts[columns])
        values = frequencies**self.power * self.weights[columns]
        if self.is_plain:
            return pack_sparse_vector(columns, values, len(self.codes))
        if len(columns) > MAX_NONZERO_ENTRIES:
            largest = np.sort(np.argpartition(values, -MAX_NONZERO_ENTRIES)[-MAX_NONZERO_ENTRIES:])
            columns, values = columns[largest], values[largest]
        return pack_sparse_vector(columns, values / np.linalg.norm(values), len(self.codes))


def build_vocabulary(matrices: Iterable[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted codes of the `size` most frequent n-grams in the count `matrices`, and their total counts."""
    pending = [unpack_counts(create_empty_counts())]
    pending_rows = 0
    for matrix in matrices:
        pending.append(unpack_counts(matrix))
        pending_rows += len(matrix)
        if pending_rows > max(_MAX_PENDING_ROWS, len(pending[0][0])):
            pending, pending_rows = [_merge_counts(pending)], 0
    codes, counts = _merge_counts(pending)
    kept = np.sort(np.argsort(-counts, kind="stable")[:size])
    kept = kept[counts[kept] > 0]
    return codes[kept], counts[kept]


def _merge_counts(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Merge `parts`, each (codes, counts), into the distinct codes and their summed counts."""
    codes, counts = map(np.concatenate, zip(*parts, strict=True))
    distinct, inverse = np.unique(codes, return_inverse=True)
    return distinct, np.bincount(inverse, counts)


def _compute_relative_frequencies(codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each of `counts` divided by the total of the `codes` of the same order."""
    orders = get_ngram_orders(codes)
    return counts / np.bincount(orders, counts)[orders]
