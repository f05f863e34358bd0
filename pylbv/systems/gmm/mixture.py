"""A diagonal GMM, and the branch GMMs that are adapted from it.

C Gaussians (1024), D dimensions (56), L branches (10), T frames. A Gaussian's log-likelihood is linear in the moments
[1, x, x^2], so one matrix product scores a block of frames against them all.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pylbv.errors import InputError
from pylbv.systems.gmm.options import EXACT_BEAM

if TYPE_CHECKING:
    from pylbv.systems.gmm.kernels import CellScorer

_MAX_FEATURE_MAGNITUDE = 1e9
_BLOCK_SCORES = 1 << 21  # per block of frames; bounds the memory of the selected pairs
_BLOCK_FRAMES = 4096
_WEIGHT_DIVISOR = 1e6  # so that the squared norm of the largest frame's weighted moments fits in float32
_MAX_QUANTISED_TERMS = 400  # nats: the terms of a log-likelihood, whose rounding error is 1e-5 of their total size


@dataclass(frozen=True, eq=False)
class Shortlists:
    """Two-level Gaussian selection: a frame is assigned one of K cells, and scored against that cell's S Gaussians."""

    projection: np.ndarray  # (1 + 2D, K), of the small GMM whose likeliest Gaussian is a frame's cell
    gaussian_indices: np.ndarray = field(metadata={"stored_as": "members"})  # (K, S)

    def assign_cells(self, moments: np.ndarray) -> np.ndarray:
        """Return the (T,) cell index of each row of the (T, 1 + 2D) `moments`."""
        return (moments @ self.projection).argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Gmm:
    """A diagonal-covariance GMM, with the settings of its posterior scaling and pruning."""

    weights: np.ndarray  # (C,)
    means: np.ndarray  # (C, D)
    variances: np.ndarray  # (C, D)
    acoustic_scale: float = 1.0  # multiplies the log-likelihoods; below 1, posteriors spread over more Gaussians
    # (C, D): the mean of the frames that each Gaussian gets under that scale, minus the Gaussian's mean
    mean_correction: np.ndarray | float = field(default=0.0, metadata={"stored_as": "drift"})
    beam: float = 5.0  # nats; a Gaussian under 0.7% of a frame's best is pruned; Kaldi's recipes prune at 2.5%
    shortlists: Shortlists | None = None  # if None, every frame is scored against every Gaussian

    @cached_property
    def projection(self) -> np.ndarray:
        """(1 + 2D, C): moments @ projection is log(weight * density), times the acoustic scale."""
        means, variances = self.means.astype(np.float64), self.variances.astype(np.float64)
        constant = np.log(self.weights) - 0.5 * (np.log(2 * np.pi * variances) + means**2 / variances).sum(axis=1)
        projection = np.vstack([constant, (means / variances).T, -0.5 / variances.T])
        return (self.acoustic_scale * projection).astype(np.float32, order="C")

    @property
    def is_exact(self) -> bool:
        """Whether the beam is so wide that shortlists, quantised precisions and approximate EM are all disabled."""
        return self.beam >= EXACT_BEAM

    @property
    def unscaled(self) -> Gmm:
        """This GMM with an acoustic scale of 1 and no mean correction, as EM and MAP need."""
        return replace(self, acoustic_scale=1.0, mean_correction=0.0)

    def accumulate_frames(self, frames: np.ndarray, statistics: np.ndarray, shifts: np.ndarray | None = None) -> float:
        """Add the first W moments of the (T, D) `frames` to the (L, C, W) `statistics`, weighted by the posteriors.

        Without `shifts`, L is 1 and the result is the frames' total log-likelihood. `shifts`, the panels of (C, 1 + D,
        L), defines L mean-adapted GMMs that share this one's Gaussian selection.
        """
        from pylbv.base.simd import quantise_rows
        from pylbv.systems.gmm import kernels

        gaussian_count, dimensions = self.means.shape
        if frames.ndim != 2 or frames.shape[1] != dimensions:
            raise InputError(
                f"the model takes frames of {dimensions} dimensions, but the features have shape {frames.shape}; "
                "compute them with the settings that it was trained with"
            )
        if not np.abs(frames).max(initial=0) < _MAX_FEATURE_MAGNITUDE:
            raise InputError("the features hold NaN, infinite or out-of-range values; compute them again")
        scorer = self._cell_scorer
        block_size = min(_BLOCK_FRAMES, _BLOCK_SCORES // scorer.shortlists.shape[1])
        log_likelihood = 0.0
        for start in range(0, len(frames), block_size):
            block = kernels.compute_padded_moments(np.ascontiguousarray(frames[start : start + block_size], np.float32))
            codes, scales = block, np.ones(len(block), np.float32)
            if len(scorer.moment_weights):
                codes, scales = quantise_rows(block, 0, scorer.moment_weights)
            pairs, maxima_sum = kernels.select_gaussians(codes, scales, scorer, gaussian_count, float(self.beam))
            if shifts is None:
                scores = pairs.log_likelihoods[:, None]
            else:
                scores = kernels.compute_branch_log_likelihoods(pairs, block, shifts)
            likelihoods = np.exp(scores, out=scores)
            frame_sums = kernels.sum_by_frame(pairs, likelihoods, len(block))
            log_likelihood += maxima_sum + np.log(frame_sums[:, 0]).sum(dtype=np.float64)
            kernels.accumulate_moments(pairs, likelihoods, 1 / frame_sums, block, statistics)
        return log_likelihood

    @cached_property
    def _cell_scorer(self) -> CellScorer:
        """The projections on the cells and their shortlists, in 16-bit integers if these are precise enough."""
        from pylbv.base.simd import pack_panels, quantise_panels
        from pylbv.systems.gmm.kernels import CellScorer

        shortlists = self.shortlists.gaussian_indices if self.shortlists else np.arange(len(self.weights))[None]
        cell_count, width = shortlists.shape
        projections = np.zeros((cell_count + 1, len(self.projection), max(cell_count, width)), np.float32)
        projections[:-1, :, :width] = self.projection[:, shortlists].transpose(1, 0, 2)
        projections[-1, :, :cell_count] = self.shortlists.projection if self.shortlists else 0
        # Rounding errors are smallest if each moment and its row of the projection have the same magnitude.
        moment_sizes = np.sqrt(self.weights @ compute_moments(np.sqrt(self.means**2 + self.variances)) ** 2)
        projection_sizes = np.abs(self.projection) @ self.weights
        if self.is_exact or not self.shortlists or moment_sizes @ projection_sizes > _MAX_QUANTISED_TERMS:
            panels = pack_panels(projections)
            scales = np.ones((len(panels), panels[0, :, 0].size), np.float32)
            return CellScorer(shortlists, panels, scales, np.empty(0, np.float32))
        weights = np.sqrt(projection_sizes / moment_sizes, dtype=np.float32).clip(1e-3) / _WEIGHT_DIVISOR
        quantised = [quantise_panels(matrix / weights[:, None]) for matrix in projections]
        panels, scales = map(np.stack, zip(*quantised, strict=True))
        return CellScorer(shortlists, panels, scales, weights)


def compute_moments(frames: np.ndarray) -> np.ndarray:
    """Return the (T, 1 + 2D) rows [1, x, x^2] of the (T, D) `frames`."""
    return np.hstack([np.ones((len(frames), 1), np.float32), frames, frames * frames], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class BranchGmms:
    """One GMM per language branch. If `variances` is None, they share the UBM's variances and Gaussian selection."""

    ubm: Gmm
    branches: tuple[str, ...]
    weights: np.ndarray  # (L, C)
    means: np.ndarray  # (L, C, D)
    variances: np.ndarray | None = None  # (L, C, D)

    @classmethod
    def of_ubm(cls, ubm: Gmm) -> BranchGmms:
        """Return `ubm` as the only branch, as the total variability model uses it."""
        return cls(ubm, ("all",), ubm.weights[None], ubm.means[None])

    def select_branch(self, branch: str) -> BranchGmms:
        """Return a copy that holds only the GMM of `branch`."""
        index = self.branches.index(branch)
        variances = None if self.variances is None else self.variances[index, None]
        return BranchGmms(self.ubm, (branch,), self.weights[index, None], self.means[index, None], variances)

    @cached_property
    def mixtures(self) -> tuple[Gmm, ...]:
        """Each branch's parameters as a separate `Gmm`."""
        variances = [self.ubm.variances] * len(self.branches) if self.variances is None else self.variances
        return tuple(
            replace(self.ubm, weights=weights, means=means, variances=branch_variances)
            for weights, means, branch_variances in zip(self.weights, self.means, variances, strict=True)
        )

    def statistics(self, frames: np.ndarray) -> np.ndarray:
        """Return the (L, C, 1 + D) Baum-Welch statistics of (T, D) `frames`: N (eq. 7), then the centred F (eq. 8)."""
        from pylbv.systems.gmm import kernels

        branch_count, gaussian_count, dimensions = self.means.shape
        statistics = np.zeros((branch_count, gaussian_count, 1 + dimensions), np.float32)
        if self.variances is None:
            self.ubm.accumulate_frames(frames, statistics, self._projection_shifts)
        else:
            for gmm, branch_statistics in zip(self.mixtures, statistics, strict=True):
                gmm.accumulate_frames(frames, branch_statistics[None])
        kernels.centre_statistics(statistics, self._corrected_means)
        return statistics

    @cached_property
    def _corrected_means(self) -> np.ndarray:
        """(L, C, D): the means that the first-order statistics are centred on."""
        return np.add(self.means, self.ubm.mean_correction, dtype=np.float32)

    @cached_property
    def _projection_shifts(self) -> np.ndarray | None:
        """The panels of each branch's projection minus the UBM's (the x^2 terms cancel); None for the UBM alone."""
        from pylbv.base.simd import pack_panels

        linear = slice(1 + self.means.shape[2])
        shifts = np.stack([(gmm.projection - self.ubm.projection)[linear].T for gmm in self.mixtures], axis=2)
        return pack_panels(shifts) if shifts.any() or len(self.branches) > 1 else None
