"""The Gaussian mixture backend (GMB): M Gaussians for each of K targets, with a tied covariance. Scores are (n, d)."""

from dataclasses import dataclass

import numpy as np

from pylbv.backends.gaussian import Affine, build_centred_affine
from pylbv.backends.moments import Moments, Shrinkage

_EM_ITERATIONS = 15


@dataclass(frozen=True)
class Mixtures:
    """One Gaussian mixture for each target."""

    components: Affine  # to the weighted log-likelihoods of M x K Gaussians
    size: int  # M

    def compute_log_likelihoods(self, scores: np.ndarray) -> np.ndarray:
        """Return the (n, K) log density of `scores` under each target's mixture."""
        terms = np.hsplit(self.components.compute_log_likelihoods(scores), self.size)
        return np.logaddexp.reduce(terms)


def fit_mixtures(moments: Moments, shrinkage: Shrinkage, size: int = 2, means_only: bool = False) -> Mixtures:
    """Fit `size` Gaussians per target to `moments` by EM, with `shrinkage`.

    EM updates the means, weights and covariance; the paper's form is `means_only`. With one Gaussian per target, or
    full mean shrinkage, this is GB: a component's shift from its target's mean is shrunk as that mean is.
    """
    residuals = np.vstack([*moments.iterate_residuals()])
    class_residuals = [residuals[moments.labels == k] for k in range(len(moments.counts))]
    mean_weights = moments.compute_mean_weights(shrinkage)[:, None]
    whitener = moments.compute_whitener(shrinkage)
    shifts = np.array([_initialise_shifts(examples, size) for examples in class_residuals])  # (K, M, d)
    log_weights = np.full(shifts.shape[:2], -np.log(size))

    for _ in range(_EM_ITERATIONS):
        linear_terms = shifts @ whitener @ whitener.T
        biases = log_weights - 0.5 * (linear_terms * shifts).sum(axis=2)
        posteriors = _compute_responsibilities(class_residuals, linear_terms, biases)
        counts = np.array([posterior.sum(axis=1) for posterior in posteriors]) + 1e-6
        sums = np.array([posterior @ examples for posterior, examples in zip(posteriors, class_residuals, strict=True)])
        scales = mean_weights / (mean_weights * counts + (1 - mean_weights) * moments.counts[:, None])
        shifts = sums * scales[:, :, None]
        if not means_only:
            log_weights = np.log(counts / counts.sum(axis=1, keepdims=True))
            whitener = moments.compute_whitener(shrinkage, explained=np.tensordot(sums, shifts, ((0, 1), (0, 1))))

    means = np.vstack(moments.compute_shrunk_means(shrinkage) - moments.centre + shifts.swapaxes(0, 1)) @ whitener
    biases = log_weights.T.ravel() - 0.5 * (means**2).sum(axis=1)
    return Mixtures(build_centred_affine(moments.centre, whitener @ means.T, biases), size)


def _initialise_shifts(residuals: np.ndarray, size: int) -> np.ndarray:
    """Return `size` mean shifts (M, d), evenly spaced over +-0.5 deviations along the main axis of `residuals`."""
    axis = residuals[np.argmax((residuals**2).sum(axis=1))]
    for _ in range(10):  # power iteration: an approximate eigenvector is sufficient
        axis = residuals.T @ (residuals @ axis)
        axis /= np.linalg.norm(axis) or 1.0
    return np.outer(np.linspace(-0.5, 0.5, size), (residuals @ axis).std() * axis)


def _compute_responsibilities(
    class_residuals: list[np.ndarray], linear_terms: np.ndarray, biases: np.ndarray
) -> list[np.ndarray]:
    """Return, for each class, the (M, n_k) posteriors of its components given its `class_residuals` (the E step)."""
    terms = np.hstack([linear_terms[k] @ examples.T + biases[k, :, None] for k, examples in enumerate(class_residuals)])
    terms = np.exp(terms - terms.max(axis=0))
    return np.split(terms / terms.sum(axis=0), np.cumsum([len(examples) for examples in class_residuals])[:-1], axis=1)
