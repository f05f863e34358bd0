"""The shrunk class means and shared covariance from which every backend is fitted.

n examples, d dimensions, K classes numbered from 0, each with at least one example.

K x d free means overfit a small development set. So each mean is shrunk toward a structured prior mean (high on the
class's detectors, low on the others), and the covariance toward one variance for each group of detectors. With full
shrinkage of both, a Gaussian backend only scales each group's scores.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pylbv.backends.detectors import Detectors

_MIN_COVARIANCE_SHRINKAGE = 1e-6  # keeps a singular covariance invertible
_MIN_TARGET_MARGIN = 0.05  # of a detector's target scores over its non-target scores, in standard deviations
_BLOCK_SIZE = 4096  # examples whose residuals are in memory at once


class Shrinkage(NamedTuple):
    """The shrinkage of the means and covariance, each from 0 (maximum likelihood) to 1 (only the prior structure)."""

    means: float = 0.0
    covariance: float = 0.0


class Moments:
    """First- and second-order statistics of `scores` (n, d) by class in `labels` (n,).

    Without `detectors`, the columns are generic features, such as an i-vector's.
    """

    def __init__(self, scores: np.ndarray, labels: np.ndarray, detectors: Detectors | None = None) -> None:
        self.scores, self.labels, self.detectors = scores, labels, detectors
        self.counts = np.bincount(labels)
        self.means = np.array([scores[labels == k].mean(axis=0, dtype=float) for k in range(len(self.counts))])
        self.centre = self.counts @ self.means / len(labels)
        shifts = np.zeros_like(self.means) if detectors is None else self._fit_prior_shifts(detectors)
        self.prior_means = self.centre + shifts

    def iterate_residuals(self) -> Iterator[np.ndarray]:
        """Yield blocks of the examples minus their class means."""
        for start in range(0, len(self.labels), _BLOCK_SIZE):
            yield self.scores[start : start + _BLOCK_SIZE] - self.means[self.labels[start : start + _BLOCK_SIZE]]

    @cached_property
    def scatter(self) -> np.ndarray:
        """(d, d) the within-class scatter matrix."""
        return np.asarray(sum(block.T @ block for block in self.iterate_residuals()))

    def compute_mean_weights(self, shrinkage: Shrinkage) -> np.ndarray:
        """Return the (K,) weights n_k / (n_k + r) of the sample means against the prior means, under `shrinkage`."""
        effective_counts = self.counts * (1 - shrinkage.means)
        prior_count = shrinkage.means * np.median(self.counts)
        return np.maximum(effective_counts / (effective_counts + prior_count), self._min_mean_weights)

    def compute_shrunk_means(self, shrinkage: Shrinkage) -> np.ndarray:
        """Return the (K, d) class means, interpolated toward the prior means by `shrinkage`."""
        return self.prior_means + self.compute_mean_weights(shrinkage)[:, None] * (self.means - self.prior_means)

    def _compute_mean_residuals(self, shrinkage: Shrinkage) -> np.ndarray:
        """Return (K, d) weighted residuals of the class means under `shrinkage`, whose scatter joins the covariance."""
        weights = np.sqrt(self.counts * (1 - self.compute_mean_weights(shrinkage)))
        return weights[:, None] * (self.means - self.prior_means)

    def compute_covariance(self, shrinkage: Shrinkage, explained: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the (d, d) positive definite within-class covariance under `shrinkage`.

        `explained` is scatter to subtract, because a richer model of the classes accounts for it.
        """
        rows = self._compute_mean_residuals(shrinkage)
        full = (self.scatter - explained + rows.T @ rows) / len(self.labels)
        intensity = max(shrinkage.covariance, _MIN_COVARIANCE_SHRINKAGE)
        return (1 - intensity) * full + intensity * self._compute_structured_covariance(full)

    def compute_whitener(self, shrinkage: Shrinkage, explained: np.ndarray | float = 0.0) -> np.ndarray:
        """Return W (d, d) such that `scores @ W` is whitened under `compute_covariance(shrinkage, explained)`."""
        return np.linalg.inv(np.linalg.cholesky(self.compute_covariance(shrinkage, explained))).T

    def solve_covariance(self, vectors: np.ndarray, shrinkage: Shrinkage) -> np.ndarray:
        """Return S^-1 `vectors` (d, m), where S is the covariance under `shrinkage`.

        With fewer examples than dimensions, Woodbury's identity avoids forming any d x d matrix.
        """
        count, dimension = self.scores.shape
        if self.detectors is not None or count + len(self.counts) >= dimension:
            return np.linalg.solve(self.compute_covariance(shrinkage), vectors)
        rows = np.vstack([*self.iterate_residuals(), self._compute_mean_residuals(shrinkage)]) / np.sqrt(count)
        intensity = max(shrinkage.covariance, _MIN_COVARIANCE_SHRINKAGE)
        ridge = intensity * self._compute_floored_variance(np.einsum("nd,nd->d", rows, rows), slice(None))
        inner = (1 - intensity) * rows @ rows.T + ridge * np.eye(len(rows))
        return (vectors - (1 - intensity) * rows.T @ np.linalg.solve(inner, rows @ vectors)) / ridge

    def _fit_prior_shifts(self, detectors: Detectors) -> np.ndarray:
        """Return the (K, d) least-squares fit to the centred means, with one target margin per group of `detectors`.

        The margin is always positive: a negative one is an artefact of too few speakers.
        """
        shifts = np.zeros_like(self.means)
        for group in detectors.group_masks:
            target_mask = detectors.target_mask & group
            design = target_mask / np.maximum(target_mask.sum(axis=1, keepdims=True), 1)  # split evenly among dialects
            design -= np.average(design, axis=0, weights=self.counts)
            weighted = self.counts[:, None] * design
            margin = np.vdot(weighted, self.means) / (np.vdot(weighted, design) or 1.0)
            shifts += design * max(margin, _MIN_TARGET_MARGIN * self.scores[:, group].std(axis=0).mean())
        return shifts

    @cached_property
    def _min_mean_weights(self) -> np.ndarray | float:
        """(K,) the James-Stein weight for a target with no column or several, whose prior mean is poor; else 0."""
        if self.detectors is None:
            return 0.0
        is_irregular = (self.detectors.target_mask @ self.detectors.group_masks.T.astype(int)).max(axis=1) != 1
        variances = np.diag(self.scatter) / max(len(self.labels) - len(self.counts), 1)
        scale = np.diag(self._compute_structured_covariance(np.diag(variances)))
        noise = (variances / scale).sum() / self.counts
        distance = ((self.means - self.prior_means) ** 2 / scale).sum(axis=1)
        return is_irregular * (1 - noise / np.maximum(distance, noise + 1e-12))

    def _compute_structured_covariance(self, covariance: np.ndarray) -> np.ndarray:
        """Return the shrinkage target of `covariance` (d, d).

        It has one variance per group and, for each pair of groups, one correlation between a language's detectors.
        """
        variances = np.diag(covariance)
        if self.detectors is None:
            return self._compute_floored_variance(variances, slice(None)) * np.eye(len(variances))
        groups, languages, group_masks = self.detectors.groups, self.detectors.languages, self.detectors.group_masks
        same_language = languages[:, None] == languages
        covariance_sums = group_masks @ (same_language * covariance) @ group_masks.T
        upper_bounds = group_masks @ (same_language * np.sqrt(np.abs(np.outer(variances, variances)))) @ group_masks.T
        correlations = np.divide(covariance_sums, upper_bounds, out=np.eye(len(group_masks)), where=upper_bounds > 0)
        # Floor the eigenvalues: groups may be duplicates, and estimates from different languages may be inconsistent.
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        correlations = eigenvectors * np.maximum(eigenvalues, 0.01) @ eigenvectors.T
        deviations = np.sqrt([self._compute_floored_variance(variances, group) for group in group_masks])
        return same_language * (correlations * np.outer(deviations, deviations))[np.ix_(groups, groups)]

    def _compute_floored_variance(self, variances: np.ndarray, columns: np.ndarray | slice) -> float:
        """Return the mean of `variances` over `columns`, floored at 1 / n of the between-class variance."""
        between_class = self.counts @ (self.means - self.centre)[:, columns] ** 2 / len(self.labels)
        rounding_floor = 1e-12 * np.mean(self.centre[columns] ** 2)
        return float(max(variances[columns].mean(), between_class.mean() / len(self.labels), rounding_floor) or 1.0)
