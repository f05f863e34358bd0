"""EM for a variability subspace, with a minimum-divergence step in every iteration. Dimensions are as in subspace.py.

The paper does not say how a branch's subspace is initialised. Ours starts at the TV matrix and has a Gaussian prior
centred on it, which counts as a fixed number of frames for each Gaussian and so weighs less as the branch's data grows.
The factors' covariance, which minimum divergence estimates, is shrunk toward TV's in the same way.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from pylbv.base.threads import run_on_slices
from pylbv.systems.ivector import packed
from pylbv.systems.ivector.subspace import COLUMNS_PER_THREAD, Subspace, WhitenedStatistics

_INITIAL_VARIANCE = 0.01  # of each supervector element under a random T, as a fraction of its Gaussian's variance
_UTTERANCES_PER_DIMENSION = 10  # needed to estimate a covariance
_RIDGE = 1e-3  # keeps the M step solvable for a Gaussian with zero occupancy


@dataclass(frozen=True, eq=False)
class SubspacePrior:
    """A prior under which T's rows are Gaussian around those of `mean`, and the factor covariance near `covariance`."""

    mean: np.ndarray  # (C, D, R)
    covariance: np.ndarray  # (R, R): I, until minimum divergence changes the coordinates
    relevance: float  # the observations per Gaussian that `mean` counts as
    utterance_count: float = field(metadata={"stored_as": "utterances"})  # that `covariance` counts as

    @classmethod
    def from_subspace(cls, subspace: Subspace, relevance: float) -> SubspacePrior:
        """Return a prior centred on `subspace` that counts as `relevance` observations per Gaussian."""
        return cls(
            subspace.loadings,
            np.eye(subspace.rank, dtype=np.float32),
            relevance,
            _UTTERANCES_PER_DIMENSION * subspace.rank,
        )

    @property
    def precision(self) -> np.ndarray:
        """The (R, R) prior precision of a row of T."""
        return self.relevance * self.covariance

    def compute_log_density(self, subspace: Subspace) -> float:
        """Return the log prior density of `subspace`, up to a constant."""
        deviations = (subspace.loadings - self.mean).reshape(-1, subspace.rank)
        covariance = self.covariance.astype(np.float64)
        divergence = np.trace(covariance) - np.linalg.slogdet(covariance).logabsdet - subspace.rank
        squared_distance = np.sum(deviations @ self.precision * deviations, dtype=np.float64)
        return float(-squared_distance - self.utterance_count * divergence) / 2


@dataclass(eq=False)
class SubspaceStatistics:
    """The E step's sums over utterances. The two large ones can be float32, because a whole batch is one term."""

    weighted_moments: np.ndarray  # (C, R(R+1)/2): N_c E[ww']
    cross_moments: np.ndarray  # (CD, R): F E[w]'
    moments: np.ndarray  # (R(R+1)/2,): E[ww']
    utterance_count: int = field(default=0, metadata={"stored_as": "utterances"})
    frame_count: float = field(default=0.0, metadata={"stored_as": "frames"})
    log_evidence: float = 0.0

    def __iadd__(self, other: SubspaceStatistics) -> SubspaceStatistics:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)
        return self


def create_random_subspace(gaussian_count: int, dimensions: int, rank: int, seed: int = 0) -> Subspace:
    """Return a subspace with (`gaussian_count`, `dimensions`, `rank`) loadings drawn with `seed`, to initialise EM."""
    loadings = np.random.default_rng(seed).standard_normal((gaussian_count, dimensions, rank), np.float32)
    return Subspace(loadings * np.float32(np.sqrt(_INITIAL_VARIANCE / rank)))


def run_approximate_em_iteration(
    subspace: Subspace, weights: np.ndarray, batches: Iterable[WhitenedStatistics]
) -> Subspace:
    """Return `subspace` after an approximate EM iteration over `batches`, at a tenth of the exact cost.

    It assumes that every utterance's N is proportional to the GMM's `weights`, so that all posterior precisions are
    diagonal in the rotated subspace. From a random start this does as well as an exact iteration.
    """
    subspace = subspace.rotate_to_eigenbasis(weights)
    cross_moments = np.zeros((subspace.loadings.size // subspace.rank, subspace.rank), np.float32)
    # Sums of E[ww'], unweighted and weighted by the frame count.
    moments, weighted_moments = np.zeros((2, subspace.rank, subspace.rank))
    counts, utterance_count = np.full(len(weights), _RIDGE), 0
    for statistics in batches:
        frame_counts = statistics.counts.sum(axis=1, keepdims=True)
        variances = 1 / (1 + frame_counts * subspace.eigenvalues)
        means = subspace.project_statistics(statistics) * variances
        moments += means.T @ means + np.diag(variances.sum(axis=0))
        weighted_moments += (frame_counts * means).T @ means + np.diag((frame_counts * variances).sum(axis=0))
        _accumulate_cross_moments(cross_moments, statistics, means)
        counts, utterance_count = counts + statistics.counts.sum(axis=0), utterance_count + len(means)
    rescaling = np.linalg.cholesky(moments / utterance_count)
    solution = np.linalg.solve(weighted_moments + _RIDGE * np.eye(subspace.rank), rescaling)
    loadings = (cross_moments @ solution.astype(np.float32)).reshape(subspace.loadings.shape)
    return Subspace(loadings / (counts / counts.sum()).astype(np.float32)[:, None, None])


def accumulate_subspace_statistics(subspace: Subspace, batches: Iterable[WhitenedStatistics]) -> SubspaceStatistics:
    """Return the sums of factor moments under `subspace` over `batches` of utterance statistics (the E step)."""
    subspace = subspace.to_exact()
    gaussian_count, dimensions, rank = subspace.loadings.shape
    accumulated = SubspaceStatistics(
        np.zeros((gaussian_count, packed.get_row_length(rank)), np.float32),
        np.zeros((gaussian_count * dimensions, rank), np.float32),
        np.zeros(packed.get_row_length(rank)),
    )
    for statistics in batches:
        _accumulate_batch(accumulated, subspace, statistics)
    return accumulated


def _accumulate_batch(accumulated: SubspaceStatistics, subspace: Subspace, statistics: WhitenedStatistics) -> None:
    """Add the factor moments under `subspace` of one batch of `statistics` to `accumulated`."""
    posteriors = subspace.compute_posteriors(statistics)
    accumulated.log_evidence += posteriors.log_evidence
    means, moments = posteriors.means, posteriors.cholesky

    def convert_to_moments(rows: slice) -> None:
        for moment, mean in zip(moments[rows], means[rows], strict=True):
            packed.invert_cholesky(moment)
            packed.add_outer_products(moment, mean[None])

    def add_weighted_moments(columns: slice) -> None:
        accumulated.weighted_moments[:, columns] += statistics.counts.T @ moments[:, columns]
        accumulated.moments[columns] += moments[:, columns].sum(axis=0)

    run_on_slices(convert_to_moments, len(means), 16)
    run_on_slices(add_weighted_moments, moments.shape[1], COLUMNS_PER_THREAD)
    _accumulate_cross_moments(accumulated.cross_moments, statistics, means)
    accumulated.utterance_count += len(means)
    accumulated.frame_count += float(statistics.counts.sum(dtype=np.float64))


def _accumulate_cross_moments(cross_moments: np.ndarray, statistics: WhitenedStatistics, means: np.ndarray) -> None:
    """Add F E[w]' to the (CD, R) `cross_moments`, for `statistics` and their (U, R) posterior `means`."""

    def add_rows(rows: slice) -> None:
        cross_moments[rows] += statistics.first_order[:, rows].T @ means

    run_on_slices(add_rows, len(cross_moments), COLUMNS_PER_THREAD)


def update_subspace(
    accumulated: SubspaceStatistics, prior: SubspacePrior | None = None
) -> tuple[Subspace, SubspacePrior | None]:
    """Return the subspace re-estimated from `accumulated` (the M step), and `prior` in its coordinates.

    T_c = (cross_c + mean_c precision) (weighted_c + precision)^-1. Minimum divergence then changes coordinates so that
    the factors' second moment is I. The returned prior is equivalent to `prior`, so the objective cannot fall.
    """
    gaussian_count, rank = len(accumulated.weighted_moments), accumulated.cross_moments.shape[1]
    precision = prior.precision if prior else _RIDGE * np.eye(rank, dtype=np.float32)
    packed_precision = packed.pack_matrix(precision)
    prior_weight, prior_covariance = (prior.utterance_count, prior.covariance) if prior else (0, 0)
    second_moment = packed.unpack_matrix(accumulated.moments).astype(np.float64)
    covariance = (second_moment + prior_weight * prior_covariance) / (accumulated.utterance_count + prior_weight)
    rescaling = np.linalg.cholesky(covariance).astype(np.float32)
    loadings = accumulated.cross_moments.reshape(gaussian_count, -1, rank).copy()

    def solve_gaussians(gaussians: slice) -> None:
        if prior:
            loadings[gaussians] += prior.mean[gaussians] @ precision
        regularised = accumulated.weighted_moments[gaussians] + packed_precision
        for moment, rows in zip(regularised, loadings[gaussians], strict=True):
            packed.factorise_cholesky(moment)
            packed.solve_cholesky(moment, rows)
        loadings[gaussians] = loadings[gaussians] @ rescaling

    run_on_slices(solve_gaussians, gaussian_count, 16)
    if prior:
        inverse = np.linalg.inv(rescaling)
        prior = replace(prior, mean=prior.mean @ rescaling, covariance=inverse @ prior.covariance @ inverse.T)
    return Subspace(loadings), prior
