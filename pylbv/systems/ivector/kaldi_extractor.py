"""Kaldi's i-vectors, from its full-covariance UBM and its extractor.

C Gaussians (2048), D dimensions (60), rank R (600), T frames, n Gaussians selected for each frame (20).
Kaldi models a frame of Gaussian c as N(M_c v, S_c), with v ~ N(o e_1, I), and outputs w = v - o e_1. With means
m_c = o M_c e_1, and F and M whitened by the Cholesky factor of S_c^-1, that is the model of subspace.py.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from pylbv.errors import InputError
from pylbv.systems.gmm.mixture import BranchGmms, Gmm, compute_moments
from pylbv.systems.ivector.subspace import IvectorExtractor, Subspace, WhitenedStatistics

NUM_GSELECT, MIN_POST = 20, 0.025  # as in Kaldi's recipes
_SELECTION_BLOCK_FRAMES = 128  # scored against all Gaussians at a time, so that the scores stay in the cache
_ALIGNMENT_BLOCK_FRAMES = 8192  # grouped by Gaussian at a time; each group is one matrix product


@dataclass(frozen=True, eq=False)
class FullGmm:
    """A full-covariance GMM: the contents of final.ubm."""

    weights: np.ndarray  # (C,)
    means: np.ndarray  # (C, D)
    precisions: np.ndarray  # (C, D, D): inverse covariances

    @classmethod
    def from_diagonal(cls, gmm: Gmm) -> Self:
        """Return the diagonal `gmm` with full precision matrices."""
        return cls(gmm.weights, gmm.means, np.eye(gmm.means.shape[1]) / gmm.variances[:, None])

    def to_diagonal(self) -> Gmm:
        """Return this GMM without its off-diagonal covariances, as fgmm-global-to-gmm does."""
        variances = np.linalg.inv(self.precisions).diagonal(axis1=1, axis2=2)
        return Gmm(self.weights.astype(np.float32), self.means.astype(np.float32), variances.astype(np.float32))


@dataclass(frozen=True, eq=False)
class KaldiSubspace:
    """The contents of final.ie."""

    projections: np.ndarray  # (C, D, R): M
    precisions: np.ndarray  # (C, D, D): S^-1
    prior_offset: float  # o


@dataclass(frozen=True, eq=False)
class KaldiAligner:
    """Computes frame posteriors as gmm-gselect piped into fgmm-global-gselect-to-post does."""

    diagonal_ubm: Gmm = field(metadata={"stored_as": "selector"})  # for Gaussian selection
    whiteners: np.ndarray  # (C, D, D): lower Cholesky factors of the UBM's precisions
    num_gselect: int
    min_post: float

    def compute_posteriors(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (T, n) selected Gaussians of `frames`, and their (T, n) posteriors, which are zero if pruned."""
        starts = range(0, len(frames), _SELECTION_BLOCK_FRAMES)
        blocks = (frames[start : start + _SELECTION_BLOCK_FRAMES] for start in starts)
        selected = np.vstack([self._select_gaussians(block) for block in blocks])
        scores = self._gconsts[selected] - 0.5 * self._compute_distances(frames, selected)
        posteriors = np.exp(scores - scores.max(axis=1, keepdims=True))
        floors = np.minimum(self.min_post * posteriors.sum(axis=1, keepdims=True), 1)  # the best is 1, and stays
        posteriors[posteriors < floors] = 0
        return selected, posteriors / posteriors.sum(axis=1, keepdims=True)

    def _select_gaussians(self, frames: np.ndarray) -> np.ndarray:
        """Return the (T, n) indices of the likeliest Gaussians for `frames` under the diagonal UBM."""
        count = min(self.num_gselect, len(self.whiteners))
        log_likelihoods = compute_moments(frames) @ self.diagonal_ubm.projection
        return np.argpartition(log_likelihoods, -count)[:, -count:].astype(np.int32)

    def _compute_distances(self, frames: np.ndarray, selected: np.ndarray) -> np.ndarray:
        """Return the (T, n) squared Mahalanobis distances of `frames` from their `selected` Gaussians."""
        order = np.argsort(selected, axis=None)
        gaussians, starts = np.unique(selected.flat[order], return_index=True)
        distances = np.empty(selected.size, np.float32)
        for gaussian, pairs in zip(gaussians, np.split(order, starts[1:]), strict=True):
            centred = frames[pairs // selected.shape[1]] - self.diagonal_ubm.means[gaussian]
            whitened = centred @ self.whiteners[gaussian]
            distances[pairs] = np.vecdot(whitened, whitened)
        return distances.reshape(selected.shape)

    @cached_property
    def _gconsts(self) -> np.ndarray:
        """(C,) log(weight * density at the mean), without the term that is common to all Gaussians."""
        diagonals = self.whiteners.diagonal(axis1=1, axis2=2)
        return np.log(self.diagonal_ubm.weights) + np.log(diagonals).sum(axis=1, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class KaldiExtractor:
    """An i-vector extractor imported from Kaldi, which gives the i-vectors of ivector-extract."""

    aligner: KaldiAligner
    means: np.ndarray  # (C, D): m
    whiteners: np.ndarray  # (C, D, D): lower Cholesky factors of S^-1
    subspace: Subspace = field(metadata={"stored_as": "space"})

    @classmethod
    def from_kaldi_models(cls, ubm: Gmm | FullGmm, subspace: KaldiSubspace, num_gselect: int, min_post: float) -> Self:
        """Combine `ubm` and `subspace`, with Kaldi's --n (`num_gselect`) and --min-post (`min_post`) settings."""
        if ubm.means.shape != subspace.projections.shape[:2]:
            raise InputError(
                "the UBM has {} Gaussians of {} dimensions, but the extractor has {} of {}; "
                "give the UBM that it was trained with".format(*ubm.means.shape, *subspace.projections.shape)
            )
        full_ubm = FullGmm.from_diagonal(ubm) if isinstance(ubm, Gmm) else ubm
        aligner = KaldiAligner(full_ubm.to_diagonal(), _compute_whiteners(full_ubm.precisions), num_gselect, min_post)
        whiteners = _compute_whiteners(subspace.precisions)
        loadings = np.matmul(whiteners.mT, subspace.projections, dtype=np.float32)
        return cls(aligner, subspace.prior_offset * subspace.projections[..., 0], whiteners, Subspace(loadings))

    def to_diagonal(self) -> IvectorExtractor:
        """Return the closest pylbv extractor, on the diagonalised UBM. LBV's subspaces are adapted from it."""
        ubm = self.aligner.diagonal_ubm
        projections = np.linalg.inv(self.whiteners.mT) @ self.subspace.loadings
        subspace = Subspace(projections / np.sqrt(ubm.variances[..., None]))
        return IvectorExtractor(BranchGmms.of_ubm(ubm), (subspace,), 1.0)

    def summarise(self, features: np.ndarray) -> np.ndarray:
        """Return the (C, 1 + D) statistics of (T, D) `features`: N in column 0, then F, centred and whitened."""
        from scipy.sparse import csr_array

        gaussian_count, dimensions = self.means.shape
        if features.ndim != 2 or (len(features) and features.shape[1] != dimensions):
            raise InputError(
                f"the extractor takes frames of {dimensions} dimensions, but the features have shape {features.shape}; "
                "give the features that Kaldi trained it on, after deltas, normalisation and voiced-frame selection"
            )
        if not np.isfinite(features).all():
            raise InputError("the features hold NaN or infinity; compute them again")
        statistics = np.zeros((gaussian_count, 1 + dimensions))
        for start in range(0, len(features), _ALIGNMENT_BLOCK_FRAMES):
            frames = features[start : start + _ALIGNMENT_BLOCK_FRAMES].astype(np.float32, copy=False)
            selected, posteriors = self.aligner.compute_posteriors(frames)
            kept = posteriors.nonzero()
            occupancies = csr_array((posteriors[kept], (selected[kept], kept[0])), (gaussian_count, len(frames)))
            statistics += occupancies @ np.hstack([np.ones((len(frames), 1)), frames])
        first_order = (statistics[:, 1:] - statistics[:, :1] * self.means).astype(np.float32)
        return np.hstack([statistics[:, :1], (first_order[:, None] @ self.whiteners)[:, 0]], dtype=np.float32)

    def vectors(self, statistics: np.ndarray) -> np.ndarray:
        """Return the (U, R) i-vectors for (U, C, 1 + D) `statistics`."""
        return self.subspace.compute_factors(WhitenedStatistics.from_baum_welch(statistics, np.ones_like(self.means)))


def _compute_whiteners(precisions: np.ndarray) -> np.ndarray:
    """Return the float32 lower Cholesky factors of the (C, D, D) `precisions`."""
    return np.linalg.cholesky(precisions).astype(np.float32)
