"""Backends with one Gaussian for each target. Scores are (n, d), and log-likelihoods (n, K), up to a row constant."""

from dataclasses import dataclass, field

import numpy as np

from pylbv.backends.moments import Moments, Shrinkage

_VARIANCE_PRIOR_COUNT = 100  # examples at which a target's variances and the shared ones have equal weight


@dataclass(frozen=True)
class Affine:
    """An affine map of the scores: a linear model, or a projection."""

    weights: np.ndarray  # (d, K)
    bias: np.ndarray = field(metadata={"stored_as": "offsets"})  # (K,)

    def compute_log_likelihoods(self, scores: np.ndarray) -> np.ndarray:
        """Return the (n, K) affine map of `scores`."""
        return scores @ self.weights + self.bias


@dataclass(frozen=True)
class DiagonalGaussians:
    """A projection, followed by one diagonal Gaussian for each target."""

    projection: Affine  # to r < K dimensions
    means: np.ndarray  # (K, r)
    variances: np.ndarray  # (K, r)

    def compute_log_likelihoods(self, scores: np.ndarray) -> np.ndarray:
        """Return the (n, K) Gaussian log densities of the projected `scores`."""
        points = scores @ self.projection.weights + self.projection.bias
        precisions = 1 / self.variances
        constants = (self.means**2 * precisions + np.log(self.variances)).sum(axis=1)
        return points @ (self.means * precisions).T - 0.5 * (points**2 @ precisions.T + constants)


@dataclass(frozen=True)
class StudentDensities:
    """One multivariate Student's t density for each target."""

    whitening: Affine
    means: np.ndarray  # (K, d), whitened
    widths: np.ndarray  # (K,) c_k: the factor by which a mean's uncertainty widens its density
    count: float  # a*: the number of real and prior examples in the covariance

    def compute_log_likelihoods(self, scores: np.ndarray) -> np.ndarray:
        """Return the (n, K) Student's t log densities of the whitened `scores`."""
        points = scores @ self.whitening.weights + self.whitening.bias
        squared_norms = (points**2).sum(axis=1, keepdims=True)
        squared_distances = squared_norms - 2 * points @ self.means.T + (self.means**2).sum(axis=1)
        tails = (self.count + 1) * np.log1p(np.maximum(squared_distances, 0) / (self.count * self.widths))
        return -0.5 * (tails + points.shape[1] * np.log(self.widths))


def build_centred_affine(centre: np.ndarray, weights: np.ndarray, bias: np.ndarray | float = 0.0) -> Affine:
    """Return the affine map (x - `centre`) @ `weights` + `bias`."""
    return Affine(weights, bias - centre @ weights)


def fit_gaussian(moments: Moments, shrinkage: Shrinkage) -> Affine:
    """Fit the Gaussian backend (GB, the backends paper's eq. 1) to `moments`, with `shrinkage`.

    l_k = mu_k' S^-1 x - mu_k' S^-1 mu_k / 2. It is also the Gaussian classifier of i-vectors.
    """
    means = moments.compute_shrunk_means(shrinkage) - moments.centre
    weights = moments.solve_covariance(means.T, shrinkage)
    return build_centred_affine(moments.centre, weights, -0.5 * np.einsum("kd,dk->k", means, weights))


def fit_lda(moments: Moments, shrinkage: Shrinkage) -> DiagonalGaussians:
    """Fit the LBV paper's backend to `moments`, with `shrinkage`: LDA, then a diagonal Gaussian for each target.

    Each target's variances are shrunk toward the shared ones, so with full covariance shrinkage this is GB.
    """
    whitener = moments.compute_whitener(shrinkage)
    means = (moments.compute_shrunk_means(shrinkage) - moments.centre) @ whitener
    centred_means = means - means.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(centred_means, full_matrices=False)
    axes = axes[singular_values > 1e-6 * singular_values[0]].T
    projection = whitener @ axes

    squares = (np.vstack([*moments.iterate_residuals()]) @ projection) ** 2
    class_variances = np.array([squares[moments.labels == k].mean(axis=0) for k in range(len(means))])
    ratios = (class_variances + 1e-6) / (squares.mean(axis=0) + 1e-6)
    variance_weights = (1 - shrinkage.covariance) * moments.counts / (moments.counts + _VARIANCE_PRIOR_COUNT)
    variances = 1 + variance_weights[:, None] * (ratios - 1)
    return DiagonalGaussians(build_centred_affine(moments.centre, projection), means @ axes, variances)


def fit_bayesian(moments: Moments, shrinkage: Shrinkage) -> StudentDensities:
    """Fit the fully Bayesian Gaussian backend (FBGB) to `moments`, with a normal-Wishart prior set by `shrinkage`.

    The prior is centred on the shrinkage targets, and counts as r examples of each mean and a of the covariance, where
    the mean's weight is n_k / (n_k + r) and the covariance shrinkage is a / (a + n). Integrating both out gives

        l_k = -(d/2) log c_k - ((a + n + 1)/2) log(1 + (x - mu_k)' S^-1 (x - mu_k) / ((a + n) c_k))

    with c_k = 1 + 1 / (n_k + r).
    """
    whitener = moments.compute_whitener(shrinkage)
    return StudentDensities(
        whitening=build_centred_affine(moments.centre, whitener),
        means=(moments.compute_shrunk_means(shrinkage) - moments.centre) @ whitener,
        widths=1 + moments.compute_mean_weights(shrinkage) / moments.counts,
        count=len(moments.labels) / max(1 - shrinkage.covariance, 1e-6),
    )
