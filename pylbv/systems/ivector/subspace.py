"""One variability subspace, M = m + T w, and the posterior of its factor w (eq. 6 of the LBV paper).

U utterances, C Gaussians (1024), D dimensions (56), rank R (400). T and F are kept whitened, that is divided by the
Gaussians' standard deviations, so that S drops out:  w = P^-1 T'F,  where P = I + sum_c N_c T_c'T_c.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from pylbv.backends.linear import normalise_length
from pylbv.base.threads import parallel_map, run_on_slices
from pylbv.systems.gmm.mixture import BranchGmms
from pylbv.systems.ivector import packed

if TYPE_CHECKING:
    from pylbv.systems.ivector.quantised_solver import QuantisedSolver

BATCH_SIZE = 256  # utterances whose posterior precisions are computed at a time
_MAX_UTTERANCES_WITHOUT_TABLE = 4  # up to here, computing each precision directly is cheaper than the Gram table
_MIN_QUANTISED_TABLE_SIZE = 1 << 21  # entries; a smaller Gram table gains nothing from quantisation
_MAX_LOADING_CODE = np.iinfo(np.int16).max
COLUMNS_PER_THREAD = 2048  # of a large matrix product

type UtteranceStatistics = np.ndarray | Sequence[np.ndarray]  # one array for each utterance, stacked or not


class WhitenedStatistics(NamedTuple):
    """The zeroth-order and the centred, whitened first-order Baum-Welch statistics of U utterances."""

    counts: np.ndarray  # (U, C): N
    first_order: np.ndarray  # (U, CD): F, whitened

    @classmethod
    def from_baum_welch(cls, statistics: UtteranceStatistics, variances: np.ndarray, scale: float = 1.0) -> Self:
        """Whiten U (C, 1 + D) `statistics` by (C, D) `variances`, counting each frame as `scale` observations."""
        counts = np.empty((len(statistics), len(variances)), np.float32)
        first_order = np.empty((len(statistics), *variances.shape), np.float32)
        weights = np.float32(scale / np.sqrt(variances))
        for row, matrix in enumerate(statistics):
            counts[row] = scale * matrix[:, 0]
            np.multiply(matrix[:, 1:], weights, out=first_order[row])
        return cls(counts, first_order.reshape(len(first_order), -1))

    def select_utterances(self, utterances: slice | np.ndarray) -> WhitenedStatistics:
        """Return the rows that `utterances` (a slice, mask or index array) selects."""
        return WhitenedStatistics(self.counts[utterances], self.first_order[utterances])


class FactorPosteriors(NamedTuple):
    """The Gaussian posteriors of the factors of U utterances."""

    means: np.ndarray  # (U, R): the factors
    cholesky: np.ndarray  # (U, R(R+1)/2): packed Cholesky factors of the precisions P
    projected: np.ndarray  # (U, R): T'F

    @property
    def log_evidence(self) -> float:
        """The part of log p(F | N, T) that depends on T, summed over the utterances."""
        diagonals = self.cholesky[:, packed.find_diagonal_indices(self.means.shape[1])]
        quadratic_term = np.sum(self.means * self.projected, dtype=np.float64)
        return float(quadratic_term / 2 - np.log(diagonals).sum(dtype=np.float64))


@dataclass(frozen=True, eq=False)
class Subspace:
    """A total variability or branch variability subspace of the mean supervector."""

    loadings: np.ndarray  # (C, D, R): T, whitened
    # (R,), if rotated to its eigenbasis: what an average observation adds to the diagonal of P
    eigenvalues: np.ndarray | None = field(default=None, metadata={"stored_as": "growth"})
    # (R,), if `loadings` holds 16-bit codes: T is their product. Only `compute_factors` works on codes.
    loading_scales: np.ndarray | None = None

    @property
    def rank(self) -> int:
        return self.loadings.shape[2]

    def compute_factors(self, statistics: WhitenedStatistics) -> np.ndarray:
        """Return the (U, R) posterior means (i-vectors) for the `statistics` of any number of utterances."""
        if self.eigenvalues is None:
            batches = (slice(start, start + BATCH_SIZE) for start in range(0, len(statistics.counts), BATCH_SIZE))
            return np.vstack([self.compute_posteriors(statistics.select_utterances(rows)).means for rows in batches])
        solver = self._quantised_solver
        factors = solver.solve(statistics.counts, solver.project(statistics.first_order))
        unsolved = np.isnan(factors[:, 0])
        if unsolved.any():
            factors[unsolved] = self.to_exact().compute_factors(statistics.select_utterances(unsolved))
        return factors

    def rotate_to_eigenbasis(self, weights: np.ndarray) -> Subspace:
        """Return an equivalent subspace, rotated so that P is diagonal if N is proportional to the (C,) `weights`."""
        average_gram = packed.unpack_matrix(packed.sum_weighted_gram_matrices(self.loadings, weights))
        eigenvalues, rotation = np.linalg.eigh(average_gram.astype(float))
        loadings = self.loadings.reshape(-1, self.rank) @ rotation.astype(np.float32)
        return Subspace(loadings.reshape(self.loadings.shape), eigenvalues.clip(0).astype(np.float32))

    def quantise_loadings(self) -> Subspace:
        """Return this subspace with T rounded to 16 bits, which halves a model's file and memory."""
        scales = np.abs(self.loadings).max(axis=(0, 1), initial=1e-20) / np.float32(_MAX_LOADING_CODE)
        return Subspace(np.rint(self.loadings / scales).astype(np.int16), self.eigenvalues, scales)

    def to_exact(self) -> Subspace:
        """Return the same T in floats and without cached tables, as EM and the direct solver need it."""
        return Subspace(self.loadings if self.loading_scales is None else self.loadings * self.loading_scales)

    def project_statistics(self, statistics: WhitenedStatistics) -> np.ndarray:
        """Return T'F, of shape (U, R), for the first-order `statistics` F."""
        assert self.loading_scales is None, "call to_exact first"
        projected = np.empty((len(statistics.first_order), self.rank), np.float32)
        loadings = self.loadings.reshape(-1, self.rank)
        run_on_slices(
            lambda rows: np.matmul(statistics.first_order[rows], loadings, out=projected[rows]), len(projected), 128
        )
        return projected

    def compute_posteriors(self, statistics: WhitenedStatistics) -> FactorPosteriors:
        """Return the exact factor posteriors for one batch of `statistics`."""
        precisions, projected = self._compute_data_precisions(statistics.counts), self.project_statistics(statistics)
        means = projected.copy()

        def solve_utterances(rows: slice) -> None:
            for precision, mean in zip(precisions[rows], means[rows], strict=True):
                precision[packed.find_diagonal_indices(self.rank)] += 1
                packed.factorise_cholesky(precision)
                packed.solve_cholesky(precision, mean[None])

        run_on_slices(solve_utterances, len(means), 16)
        return FactorPosteriors(means, precisions, projected)

    def _compute_data_precisions(self, counts: np.ndarray) -> np.ndarray:
        """Return each utterance's packed P - I = sum_c N_c T_c'T_c, for (U, C) `counts` N."""
        if len(counts) <= _MAX_UTTERANCES_WITHOUT_TABLE and "_gram_table" not in vars(self):
            return np.stack([packed.sum_weighted_gram_matrices(self.loadings, row) for row in counts])
        table = self._gram_table
        precisions = np.empty((len(counts), table.shape[1]), np.float32)

        def multiply_columns(columns: slice) -> None:
            np.matmul(counts, table[:, columns], out=precisions[:, columns])

        run_on_slices(multiply_columns, table.shape[1], COLUMNS_PER_THREAD)
        return precisions

    @cached_property
    def _quantised_solver(self) -> QuantisedSolver:
        from pylbv.systems.ivector.quantised_solver import QuantisedSolver

        assert self.eigenvalues is not None
        scales = np.ones(self.rank, np.float32) if self.loading_scales is None else self.loading_scales
        return QuantisedSolver(self.loadings, scales, self.eigenvalues)

    @cached_property
    def _gram_table(self) -> np.ndarray:
        """(C, R(R+1)/2) packed T_c'T_c: 330 MB at the papers' sizes."""
        table = np.empty((len(self.loadings), packed.get_row_length(self.rank)), np.float32)

        def fill_rows(gaussians: slice) -> None:
            for row, loadings in zip(table[gaussians], self.loadings[gaussians], strict=True):
                packed.add_outer_products(row, loadings, row_scale=0.0)

        run_on_slices(fill_rows, len(table), 32)
        return table


@dataclass(frozen=True, eq=False)
class IvectorExtractor:
    """An extractor of one i-vector per branch, concatenated. With the UBM as the only branch, it is the TV system."""

    gmms: BranchGmms
    subspaces: tuple[Subspace, ...] = field(metadata={"stored_as": "spaces"})  # one for each branch
    posterior_scale: float  # multiplies N and F; 1 gives eq. 6 as the paper has it
    is_length_normalised: bool = False  # each branch's factor is scaled to unit length
    accepts_lists: ClassVar = True  # stacking would double the memory of LBV's statistics

    def whiten_statistics(self, statistics: UtteranceStatistics, branch_index: int = 0) -> WhitenedStatistics:
        """Whiten and scale U (C, 1 + D) `statistics` that were accumulated under the GMM at `branch_index`."""
        variances = self.gmms.mixtures[branch_index].variances
        return WhitenedStatistics.from_baum_welch(statistics, variances, self.posterior_scale)

    def summarise(self, features: np.ndarray) -> np.ndarray:
        """Return the (L, C, 1 + D) Baum-Welch statistics of the (T, D) `features`."""
        return self.gmms.statistics(features)

    def vectors(self, statistics: UtteranceStatistics, exact: bool = False) -> np.ndarray:
        """Return the (U, L R) concatenated factors for U (L, C, 1 + D) `statistics`; if `exact`, solved directly."""
        factors = []
        for branch_index, subspace in enumerate(self.subspaces):
            whitened = self.whiten_statistics([utterance[branch_index] for utterance in statistics], branch_index)
            # A subspace caches its Gram table. With several unquantised ones, temporary copies hold one at a time.
            needs_copy = exact or (len(self.subspaces) > 1 and subspace.eigenvalues is None)
            factors.append((subspace.to_exact() if needs_copy else subspace).compute_factors(whitened))
        if self.is_length_normalised:
            factors = [normalise_length(factor, np.zeros_like(factor[0])) for factor in factors]
        return np.hstack(factors)

    def rotate_for_quantisation(self) -> IvectorExtractor:
        """Return a copy with rotated 16-bit subspaces, for the quantised solver; or self, if small or exact."""
        gaussian_count, _, rank = self.subspaces[0].loadings.shape
        if self.gmms.ubm.is_exact or gaussian_count * packed.get_row_length(rank) < _MIN_QUANTISED_TABLE_SIZE:
            return self
        pairs = zip(self.subspaces, self.gmms.weights, strict=True)
        rotated = parallel_map(lambda pair: Subspace.rotate_to_eigenbasis(*pair).quantise_loadings(), pairs)
        return replace(self, subspaces=tuple(rotated))

    def without_precomputed_tables(self) -> SmallBatchExtractor:
        """Return a view of this extractor that builds its tables only when a batch is large enough to repay them."""
        return SmallBatchExtractor(self)


@dataclass(frozen=True)
class SmallBatchExtractor:
    """Wraps `extractor` where there may be only one clip to score, which would not repay the quantised tables."""

    extractor: IvectorExtractor
    accepts_lists: ClassVar = True

    def summarise(self, features: np.ndarray) -> np.ndarray:
        """Return the (L, C, 1 + D) Baum-Welch statistics of the (T, D) `features`."""
        return self.extractor.summarise(features)

    def vectors(self, statistics: UtteranceStatistics) -> np.ndarray:
        """Return the (U, L R) factors for `statistics`, solved directly if U is small and no table exists yet."""
        has_tables = "_quantised_solver" in vars(self.extractor.subspaces[0])
        is_small = len(statistics) <= _MAX_UTTERANCES_WITHOUT_TABLE
        return self.extractor.vectors(statistics, exact=is_small and not has_tables)
